"""What a rerun is to do. The command that starts it writes this, and each of its processes reads it."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Raw, UnsetType

from backtrail.replay.ledger import Ledger
from backtrail.replay.tape import Tape

CLAIMS_FOLDER = "claims"
"""Beside the plan. Its processes mark there which takes they have used."""
VALUES_VARIABLE = "BACKTRAIL_PLAN_VALUES"
"""The values that the user gave for stand-ins, as JSON. They travel in the environment, never in a file."""


REQUEST_FIELDS = ("system", "model", "temperature", "seed")
"""The fields of an `Edit` that change model requests."""


class Edit(msgspec.Struct, kw_only=True, omit_defaults=True):
    """What a fork changes. With nothing set, the change is in the user's code."""

    result: Any | UnsetType = UNSET
    """Of the tool or the `@llm` function at the fork's point, as an encoded value."""
    error: str | None = None
    """Raised by that tool, as `Type: message` or only a message."""
    arguments: dict[str, Any] | None = None
    """Given to that tool in place of those of the same names."""
    reply: dict[str, Any] | None = None
    """Of the model at the fork's point, as a `Message`."""
    system: str | None = None
    model: str | None = None
    temperature: float | None = None
    seed: int | None = None

    @property
    def answers(self) -> bool:
        """Whether the call at the point is answered by the edit, and so is not made."""
        return self.result is not UNSET or self.error is not None or self.reply is not None

    @property
    def request_changes(self) -> dict[str, Any]:
        """These hold for every model call from the point on."""
        return {name: value for name in REQUEST_FIELDS if (value := getattr(self, name)) is not None}


class Fork(msgspec.Struct, kw_only=True):
    at: int
    """The number of the first step that is not simply served."""
    edit: Edit = msgspec.field(default_factory=Edit)


class Breakage(msgspec.Struct):
    """What a chaos trial breaks. With no step, nothing is broken."""

    step_id: str | None = None
    fault: str = ""


class Plan(msgspec.Struct, kw_only=True):
    live_tools: tuple[str, ...] = ()
    """Names or globs of the tools that may run for real."""
    served_tools: tuple[str, ...] = ()
    """Names of tools that are served all the same."""
    allowed_hosts: tuple[str, ...] = ()
    to: int | None = None
    """Stop after this step."""
    fork: Fork | None = None
    ledger: Ledger | None = None
    """Shared by the forks that have caps in common."""
    trial: Breakage | None = None

    @property
    def origin(self) -> Literal["fork", "chaos", "replay"]:
        return "fork" if self.fork else "chaos" if self.trial else "replay"


def is_named(tool: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(tool, pattern) for pattern in patterns)


class Entry(msgspec.Struct, kw_only=True):
    """An agent function, and the arguments that it was recorded with."""

    module: str
    function: str
    file: str | None = None
    arguments: Raw = Raw(b"{}")


class Orders(msgspec.Struct, kw_only=True):
    """The file that a rerun's processes read."""

    plan: Plan
    tape: Tape
    entry: Entry | None = None
    sealed: bool = False
    """The kernel refuses connections, even those of a tool that has been made live since the recording."""
