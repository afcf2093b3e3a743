"""How a step stands, in the words that a reader is given."""

from backtrail.model.run import Run


def shown_status(run: Run, status: str, *, inferred: bool = False) -> str:
    """A step that its run outlived is not running, and an inferred call with no answer may well have run."""
    if status == "running" and run.status != "running":
        return "never finished"
    return "no result" if inferred and status == "cancelled" else status
