"""Reads `TARGET:KIND=P[@SECONDS],...`."""

import re
import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from backtrail.errors import BacktrailError

SPOILERS = ("empty", "cut", "malformed")
"""The kinds that let the call happen, and damage its result."""
KINDS = ("timeout", "429", "5xx", "slow", *SPOILERS)

_NUMBER = r"\d+\.?\d*|\.\d+"
_ITEM = re.compile(
    rf"(?P<kind>\w+) *= *(?P<rate>{_NUMBER}) *(?P<percent>%)?(?: *@ *(?P<time>{_NUMBER}) *(?P<unit>m?s)?)?"
)
_FORMS = (
    "A fault is TARGET:KIND=P,..., such as map.route:timeout=0.5,429=0.2 or llm:slow=0.1@5s. "
    f"TARGET is a tool's name, a glob or llm. KIND is {', '.join(KINDS)} or another HTTP status from "
    "400 to 599. P is a rate from 0 to 1."
)


class Fault(NamedTuple):
    target: str
    kind: str
    rate: float
    seconds: float | None = None
    """How long a `timeout` or a `slow` call takes, or an HTTP error's `Retry-After`."""

    def hits(self, call_kind: str, name: str) -> bool:
        if self.target == "llm":
            return call_kind == "llm"
        if call_kind == "tool":
            return name == self.target or fnmatchcase(name, self.target)
        return call_kind == "llm" and name == self.target


def parse_faults(specs: Iterable[str]) -> list[Fault]:
    faults = [fault for spec in specs for fault in _parse(spec)]
    for target in {fault.target for fault in faults}:
        if (total := sum(fault.rate for fault in faults if fault.target == target)) > 1 + 1e-9:
            raise BacktrailError(
                f"The fault rates of {target} add up to {total:g}. An attempt meets one fault at most, "
                "so they may add up to 1."
            )
    return faults


def is_kind(kind: str) -> bool:
    return kind in KINDS or bool(re.fullmatch(r"[45]\d\d", kind))


def _parse(spec: str) -> list[Fault]:
    # A Chinese keyboard types the colon and the comma full width.
    target, _, items = spec.replace("：", ":").rpartition(":")
    if not (target := target.strip()):
        raise BacktrailError(f"The fault {spec!r} names no target. {_FORMS}")
    faults = []
    for item in unicodedata.normalize("NFKC", items).lower().strip(", ").split(","):
        if not (found := _ITEM.fullmatch(item.strip())):
            raise BacktrailError(f"Cannot read {item.strip()!r} in the fault {spec!r}. {_FORMS}")
        kind, rate = found["kind"], float(found["rate"]) / (100 if found["percent"] else 1)
        if not is_kind(kind):
            raise BacktrailError(f"There is no kind of fault called {kind!r}. {_FORMS}")
        if rate > 1:
            raise BacktrailError(f"The rate of {kind} in the fault {spec!r} is above 1. {_FORMS}")
        seconds = float(found["time"]) / (1000 if found["unit"] == "ms" else 1) if found["time"] else None
        faults.append(Fault("llm" if target.lower() == "llm" else target, kind, rate, seconds))
    return faults
