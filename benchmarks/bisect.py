"""How often `bisect` names the right turn of a simulated agent, and how often a wrong one."""

import argparse
import random
import statistics
from collections.abc import Callable, Iterator
from typing import NamedTuple

from backtrail.replay.bisecting import Searched, search
from backtrail.replay.grading import Grade
from benchmarks.harness import Row, report

TURNS = 16
MAX_CALLS = 700


class Trials(NamedTuple):
    right: float
    wrong: float
    median_calls: float
    most_calls: int


def simulate(rate_at: Callable[[int], float], generator: random.Random, stopping: float = 0.0) -> Searched:
    """One bisect. A fork pays for every turn from its own to the last, even if it stops."""

    def draw(batch: list[int]) -> Iterator[tuple[Grade, int]]:
        for turn in batch:
            grade: Grade = "passed" if generator.random() < rate_at(turn) else "failed"
            yield "stopped" if generator.random() < stopping else grade, TURNS - turn

    return search(TURNS, draw, max_calls=MAX_CALLS)


def trials(before: float, after: float, count: int, seed: int, stopping: float = 0.0) -> Trials:
    generator, right, wrong, calls = random.Random(seed), 0, 0, []
    for _ in range(count):
        bad = generator.randrange(TURNS)
        found = simulate(lambda turn, bad=bad: before if turn <= bad else after, generator, stopping)
        right += found.turn == bad
        wrong += found.turn not in (bad, None)
        calls.append(found.calls)
    return Trials(right / count, wrong / count, statistics.median(calls), max(calls))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()

    def row(measure: str, result: Trials, target: str, met: bool) -> Row:
        figures = (
            f"{result.right:.1%} right, {result.wrong:.1%} wrong, {result.median_calls:.0f} calls (median)"
        )
        return Row(
            f"Bisect of {TURNS} turns, {measure}", figures, "", target, met and result.most_calls <= MAX_CALLS
        )

    clear = trials(0.8, 0.05, given.trials, given.seed)
    report(row("passing 80% then 5%", clear, f"95% right within {MAX_CALLS} calls", clear.right >= 0.95))
    for measure, result in (
        ("50% then 10%", trials(0.5, 0.1, given.trials, given.seed)),
        ("80% then 5%, half the samples stop", trials(0.8, 0.05, given.trials, given.seed, 0.5)),
        ("50% then 10%, half the samples stop", trials(0.5, 0.1, given.trials, given.seed, 0.5)),
    ):
        report(row(measure, result, "at most 5% wrong", result.wrong <= 0.05))


if __name__ == "__main__":
    main()
