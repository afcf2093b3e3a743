import click

from backtrail.cli.common import open_workspace
from backtrail.demo.tours import TOURS, tour

_MAIN = "calculator"


@click.command("demo")
@click.argument("example", type=click.Choice(list(TOURS)), metavar="[EXAMPLE]", required=False)
@click.option(
    "--model",
    metavar="NAME",
    help="A real model, such as deepseek-chat. Needs DEEPSEEK_API_KEY, or OPENAI_API_KEY.",
)
def command(example: str | None, model: str | None) -> None:
    """See the whole loop on the bundled examples, with no key and no network.

    For one example's own tour, name it: calculator, data_analyst, coding_agent or trip_planner.
    The runs are kept, so `backtrail show last` goes on from there.
    """
    from backtrail.demo.player import Player

    if model:
        from backtrail.examples.support.options import SCRIPTED, available_model

        model = None if available_model(model) == SCRIPTED else model
    player = Player(scripted=model is None)
    player.say("Backtrail: record, explain, replay, change one thing, prove it.", "heading")
    player.say(f"The model is {model}." if model else "The model is scripted: no key, no network.", "muted")
    for number, scene in enumerate(tour(example or _MAIN, model), 1):
        player.play(scene, number)

    for other in [] if example else [name for name in TOURS if name != _MAIN]:
        player.play(tour(other, model)[0])
        workspace = open_workspace()
        for finding in workspace.diagnose(workspace.load("last")).findings[:1]:
            player.say(f"`why` says: {finding.summary}", "warn")
    # The other tours end on a fork whose fix is not in the code, which cannot be pinned.
    can_pin = example in (None, "trip_planner")
    player.suggest(
        {
            "show last": "each step, attempt and wait",
            "serve": "the same in a browser",
            "chaos last": "break each step in turn",
            **({"pin last": "make it an offline pytest test"} if can_pin else {}),
            f"demo {'calculator' if example == 'trip_planner' else 'trip_planner'}": "another example's tour",
            "run -- python your_agent.py": "record your own",
        }
    )
