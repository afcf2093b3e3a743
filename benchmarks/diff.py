"""How long `diff` and `show` take on long runs, from the start of the command to its end."""

import argparse
import random
import tempfile

from backtrail.settings import Settings
from backtrail.workspace import Workspace
from benchmarks.harness import median_ms, prose, python, report, under
from tests.support.stories import Story


def long_run(run_id: str, steps: int, changed: float) -> Story:
    """One conversation. A share of its turns is reworded, and a tenth as many are left out."""
    words, edits = random.Random(0), random.Random(1)
    story = Story(id=run_id).say("system", prose(words, 2000)).say("user", prose(words, 200))
    for turn in range(steps // 2):
        thought, page, chance = prose(words, 100), prose(words, 400), edits.random()
        if chance < changed / 10:
            continue
        arguments = {"query": f"page {turn}" + " again" * (chance < changed)}
        story.model(thought, calls=[(f"tool_{turn % 7}", arguments)])
        story.tool(f"tool_{turn % 7}", arguments, {"text": page + " and more" * (chance < changed)})
    return story.end()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--diff-steps", type=int, default=5_000)
    parser.add_argument("--show-steps", type=int, default=50_000)
    sizes = parser.parse_args()
    runs = {
        "a": (sizes.diff_steps, 0),
        "b": (sizes.diff_steps, 0.05),
        "c": (sizes.diff_steps, 1),
        "d": (sizes.show_steps, 0),
    }
    with tempfile.TemporaryDirectory() as home:
        with Workspace(Settings(home=home)) as workspace:
            for letter, (steps, changed) in runs.items():
                workspace.add(long_run(letter * 16, steps, changed).events)
            workspace.sync()

        def seconds(*args: str, repeat: int) -> float:
            return (
                median_ms(lambda: python("-m", "backtrail", *args, env={"BACKTRAIL_HOME": home}), repeat)
                / 1000
            )

        pair = f"two runs of {sizes.diff_steps:,} steps"
        report(
            under(f"`diff` of {pair}, 5% changed", seconds("diff", "aaaa", "bbbb", repeat=3), 2, "s"),
            under(f"`diff` of {pair}, all changed", seconds("diff", "aaaa", "cccc", repeat=3), 2, "s"),
            under(f"`show` of {sizes.show_steps:,} steps", seconds("show", "dddd", repeat=1), 10, "s"),
        )


if __name__ == "__main__":
    main()
