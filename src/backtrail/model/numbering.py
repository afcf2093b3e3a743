"""Steps by the number that a user types."""

from backtrail.errors import BacktrailError
from backtrail.model.formatting import count, short_id
from backtrail.model.run import Run, Step


def numbered_step(run: Run, number: int) -> Step:
    if not 1 <= number <= len(run.steps):
        has = f"steps 1 to {len(run.steps)}" if len(run.steps) > 1 else count(len(run.steps), "step")
        raise BacktrailError(f"There is no step {number}: run {short_id(run.id)} has {has}.")
    return run.steps[number - 1]
