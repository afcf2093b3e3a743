"""Decides which attempts meet a fault.

A draw is a hash of the seed, the target, the arguments, how many equal calls came before, and the
attempt. Nothing else goes in, so neither scheduling nor other calls can move a fault.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from xxhash import xxh3_64_intdigest, xxh3_128_digest

from backtrail.jsontext import canonical, loads
from backtrail.model.pieces import TAG
from backtrail.model.run import Run
from backtrail.policies.fault_specs import Fault, parse_faults
from backtrail.policies.injection import inject
from backtrail.policies.meter import is_inner_model_call
from backtrail.record.seam import Call, Directive, Director

__all__ = ["Fault", "FaultDirector", "parse_faults", "unmatched_targets", "unmatched_warning"]

_PER_REQUEST_FIELDS = ("prompt_cache_key",)
"""Filled at random by a framework, for each run."""


class FaultDirector(Director):
    """One per run. It goes before any director that serves a recording, so that a fault uses none up."""

    def __init__(self, faults: Sequence[Fault], seed: int) -> None:
        self._faults = faults
        self._seed = seed
        self._occurrences: dict[bytes, Iterator[int]] = defaultdict(itertools.count)
        self._identities: dict[str, bytes] = {}

    def direct(self, call: Call) -> Directive | None:
        if is_inner_model_call(call):
            return None
        faults = [fault for fault in self._faults if fault.hits(call.kind, call.name)]
        for target, same_target in _by_target(faults).items():
            key = f"{self._seed}:{target}:{call.attempt}:".encode() + self._identity(call)
            draw = xxh3_64_intdigest(key) / 2**64
            for fault in same_target:
                if (draw := draw - fault.rate) < 0:
                    return inject(call, fault.kind, fault.seconds)
        return None

    def observe(self, call: Call, attrs: dict[str, Any], metrics: dict[str, Any]) -> None:
        if "status" not in attrs:
            self._identities.pop(call.scope.span_id, None)

    def _identity(self, call: Call) -> bytes:
        """The same for each attempt of a step, and for the same step in another run."""
        if (identity := self._identities.get(call.scope.span_id)) is None:
            arguments = _stable(loads(call.payload))
            content = xxh3_128_digest(canonical([call.name, arguments]))
            identity = self._identities[call.scope.span_id] = b"%s%d" % (
                content,
                next(self._occurrences[content]),
            )
        return identity


def unmatched_targets(run: Run, specs: Iterable[str] | None = None) -> list[str]:
    """The targets, of `specs` or else of the run's own faults, that no step of `run` could have met."""
    calls = {(step.kind, step.name) for step in run.steps if not step.inferred}
    faults = parse_faults(run.attrs.get("faults", ()) if specs is None else specs)
    return list(
        dict.fromkeys(fault.target for fault in faults if not any(fault.hits(*call) for call in calls))
    )


def unmatched_warning(run: Run) -> str | None:
    if not (targets := unmatched_targets(run)):
        return None
    seen = {"llm" if step.kind == "llm" else step.name for step in run.steps if not step.inferred}
    inferred = {step.name for step in run.steps if step.inferred} - seen
    warning = f"the fault target {' and '.join(targets)} never matched a call."
    if seen:
        warning += f" This run's targets are: {', '.join(sorted(seen))}."
    if inferred:
        warning += f" To inject into {', '.join(sorted(inferred))}, put @backtrail.tool on the function."
    return warning


def _by_target(faults: list[Fault]) -> dict[str, list[Fault]]:
    groups = defaultdict(list)
    for fault in faults:
        groups[fault.target].append(fault)
    return groups


def _stable(value: Any) -> Any:
    """Without what differs between two equal runs: a live object's address, and the order of a set."""
    if isinstance(value, list):
        return [_stable(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get(TAG) == "opaque":
        return value.get("type")
    if value.get(TAG) == "items" and str(value.get("type")).endswith("set"):
        return sorted(canonical(_stable(item)) for item in value["value"])
    return {key: _stable(item) for key, item in value.items() if key not in _PER_REQUEST_FIELDS}
