"""What `backtrail why` says of a failed test's run, and the settings by which it is judged."""

from backtrail.model.run import Run
from backtrail.record import process
from backtrail.settings import Settings, load_settings

last_pinned: list[tuple[Run, Settings]] = []
"""The recording that a pinned test replayed last, if the pytest plugin has not yet taken it."""

_WIDTH = 100
_MOST_STEPS = 40


def current_settings() -> Settings:
    """With what the program gave to `init()`, such as its own patterns to redact."""
    return process.active.settings if process.active else load_settings()


def explain(run: Run, settings: Settings) -> str:
    from backtrail.analysis.diagnosis import diagnose
    from backtrail.terminal.why import why_lines

    if not run.steps:
        return ""
    # The last line suggests a command, for which the run would have to be stored.
    lines = list(why_lines(run, diagnose(run, settings), _WIDTH))[:-1]
    steps = ", ".join(f"{step.number} {step.name}" for step in run.steps[:_MOST_STEPS])
    return "\n".join([*("".join(text for text, _ in line) for line in lines), f"Steps: {steps}"])
