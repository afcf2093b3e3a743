"""How a rerun is stopped, and why."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from backtrail.errors import Halt
from backtrail.replay.difference import Difference

STOP_EVENT = "replay.stop"
"""The event, in the rerun, whose body is a `Stop`. Only the first counts."""

StopKind = Literal[
    "miss", "limit", "end", "unrestorable", "unheld", "stand-in", "ambiguous", "cap", "failure"
]


class Stop(msgspec.Struct, kw_only=True):
    kind: StopKind
    """`limit` is `--to`, and `end` the point where the recorded run crashed."""
    message: str
    step: int | None = None
    """The number of the recorded step concerned."""
    tool: str | None = None
    """The tool that would have had to run for real."""
    difference: Difference | None = None


def cannot_hold_back(tools: Sequence[str]) -> str:
    them = "it" if len(tools) == 1 else "each"
    return (
        f"The model asks for {', '.join(tools)}. With no decorator, {them} would run for real. Put "
        f"@backtrail.tool on {them} and record again or, to let {them} run, "
        f"add --live-tools={','.join(tools)}"
    )


class Stopped(Halt):
    """Backtrail stopped the rerun. The reason is in its record, so catching this hides nothing."""
