"""What the demo says and types for each example."""

import shlex
from typing import NamedTuple

PYTHON = "python"
"""As a command is shown. The demo runs its own interpreter in this word's place."""


class Scene(NamedTuple):
    caption: str
    command: list[str]
    """The words after `backtrail`."""


def tour(example: str, model: str | None = None) -> list[Scene]:
    """The first scene records the example going wrong. `model` is a real one, in place of the scripted."""
    program = f"-- {PYTHON} -m backtrail.examples.{example}" + (
        f" --model {shlex.quote(model)}" if model else ""
    )
    return [
        Scene(caption, shlex.split(command.format(program=program))) for caption, command in TOURS[example]
    ]


_FLAKY_MAP = "--fault map.route:timeout=0.6,429=0.1 --seed 19"

TOURS = {
    "calculator": [
        ("Record an agent. It is asked for 135 * 28, which is 3780.", "run {program}"),
        ("No error was raised. Ask what went wrong.", "why last"),
        ("Run it again from the recording: no model, no tools, no network.", "replay last"),
        (
            "Try a fix: fork the run with a better prompt.",
            "fork last --at 1 --system 'You are a calculator. Keep every operator.' "
            "--live-tools=calculate --expect 3780",
        ),
        ("See what the fix changed.", "diff last~1 last"),
    ],
    "data_analyst": [
        ("A data analyst answers without running its query.", "run {program}"),
        ("Ask where its figures came from.", "why last"),
        (
            "Fork the run with a stricter prompt.",
            "fork last --at 1 --system 'Take every figure from a query.' --live-tools=query --expect 80150",
        ),
        ("See what the fix changed.", "diff last~1 last"),
    ],
    "coding_agent": [
        ("A coding agent guesses until it runs out of turns.", "run {program}"),
        ("Ask what went wrong.", "why last"),
        (
            "Fork the run with a better prompt.",
            "fork last --at 1 --system 'Read the spec before you edit.' --live-tools=read_spec --expect pass",
        ),
    ],
    "trip_planner": [
        (
            "A trip planner meets a flaky map, and retries, gives up and estimates.",
            f"run {_FLAKY_MAP} {{program}}",
        ),
        ("See each attempt and each wait, the circuit and the fallback.", "show last"),
        ("Ask why it was slow.", "why last"),
        (
            "Meet the same faults with shorter timeouts and fewer retries.",
            f"run {_FLAKY_MAP} {{program}} --tuned",
        ),
        ("See what the new settings changed.", "diff last~1 last"),
    ],
}
