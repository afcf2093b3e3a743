"""How one run differs from another."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal

import msgspec

from backtrail.analysis.diff.align import Pair, align
from backtrail.analysis.diff.setup import Setting, setup_changes
from backtrail.analysis.diff.steps import StepComparer
from backtrail.analysis.diff.words import Change, diff_values
from backtrail.analysis.periods import PATTERN, period_of
from backtrail.analysis.timeline import retries, time_split, tool_totals
from backtrail.analysis.waterfall import error_line
from backtrail.model.events import CallKind
from backtrail.model.findings import Finding
from backtrail.model.run import Run

Unit = Literal["ms", "tokens", "usd", "count", "rate"]
State = Literal["same", "incidental", "changed", "moved", "removed", "added"]
"""`incidental` steps differ only in random UUIDs, or in the times at which their runs took place."""

_UUID = r"\b[0-9a-f]{8}-[0-9a-f]{4}-[47][0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}\b"
_VOLATILE = re.compile(f"({_UUID}|{PATTERN})")


class StepDiff(msgspec.Struct, kw_only=True):
    state: State
    a: int | None
    """The step's number in the first run, if it is there."""
    b: int | None
    kind: CallKind
    name: str
    changes: list[Change] = []

    @property
    def is_real(self) -> bool:
        return self.state not in ("same", "incidental")


class Figure(msgspec.Struct):
    name: str
    unit: Unit
    a: float | None
    b: float | None
    change: float | None


class ToolFigures(msgspec.Struct):
    name: str
    figures: list[Figure]
    """Calls, retries, errors and time."""


class FindingCount(msgspec.Struct):
    kind: str
    a: int
    b: int


class RunDiff(msgspec.Struct, kw_only=True):
    a: str
    b: str
    whole_content: bool
    """If not, a run kept only previews or no content, and differences in what was left out are not seen."""
    setup: list[Setting]
    input: list[Change]
    first_difference: StepDiff | None
    steps: list[StepDiff]
    """Every step of both runs, aligned."""
    outcome: list[Change]
    """In the status, the error and the answer."""
    totals: list[Figure]
    tools: list[ToolFigures]
    findings: list[FindingCount]


def diff_runs(a: Run, b: Run, findings: tuple[Sequence[Finding], Sequence[Finding]] = ((), ())) -> RunDiff:
    """What changed from `a` to `b`. `findings` are those of `a` and of `b`."""
    steps = list(_step_diffs(a, b))
    kinds_a, kinds_b = (Counter(finding.kind for finding in side) for side in findings)
    totals_a, totals_b = _totals(a), _totals(b)
    return RunDiff(
        a=a.id,
        b=b.id,
        whole_content=all(run.attrs.get("content", "full") == "full" for run in (a, b)),
        setup=setup_changes(a, b),
        input=diff_values(a.input, b.input, "input"),
        first_difference=next((step for step in steps if step.is_real), None),
        steps=steps,
        outcome=diff_values(_outcome(a), _outcome(b)),
        totals=[_figure(*measure, value, totals_b[measure]) for measure, value in totals_a.items()],
        tools=_tools(a, b),
        findings=[FindingCount(kind, kinds_a[kind], kinds_b[kind]) for kind in kinds_a | kinds_b],
    )


def _step_diffs(a: Run, b: Run) -> Iterator[StepDiff]:
    comparer, volatile, same_so_far = StepComparer(a, b), _Volatile(a, b), True
    for pair in align(a.steps, b.steps):
        step = pair.a or pair.b
        assert step is not None
        changes = comparer.changes(pair.a, pair.b, same_so_far=same_so_far) if pair.a and pair.b else []
        found = StepDiff(
            state=_state(pair, changes, volatile),
            a=pair.a.number if pair.a else None,
            b=pair.b.number if pair.b else None,
            kind=step.kind,
            name=step.name,
            changes=changes,
        )
        same_so_far = same_so_far and not found.is_real
        yield found


class _Volatile:
    """What each of two runs made up for itself: a time during the run, and a fresh UUID."""

    def __init__(self, a: Run, b: Run) -> None:
        self._runs = a, b
        self._periods = [
            period_of(run) if run.started_at is not None and run.events else None for run in (a, b)
        ]
        self._partners: dict[str, str] = {}

    def explains(self, change: Change) -> bool:
        # Fixed text is at the even places, and what looks volatile at the odd ones.
        before, after = _VOLATILE.split(change.before), _VOLATILE.split(change.after)
        return before[::2] == after[::2] and all(map(self._match, before[1::2], after[1::2]))

    def _match(self, was: str, now: str) -> bool:
        if was == now:
            return True
        if not (re.fullmatch(_UUID, was) or re.fullmatch(_UUID, now)):
            return all(
                period and period.owns(time) for period, time in zip(self._periods, (was, now), strict=True)
            )
        # Choosing another record is a real difference, so a fresh UUID keeps to its first partner.
        if not self._lasting_uuids.isdisjoint((was, now)):
            return False
        partners = self._partners.setdefault(was, now), self._partners.setdefault(now, was)
        return partners == (now, was)

    @cached_property
    def _lasting_uuids(self) -> set[str]:
        """Those that a run was given, or that both came upon."""
        first, second = (
            _uuids(b"".join(event.body for event in run.events).decode(errors="ignore")) for run in self._runs
        )
        return (first & second) | _uuids(str([run.input for run in self._runs]))


def _uuids(text: str) -> set[str]:
    return set(re.findall(_UUID, text))


def _state(pair: Pair, changes: list[Change], volatile: _Volatile) -> State:
    if not (pair.a and pair.b):
        return "removed" if pair.a else "added"
    # Each change is looked at, since one that is real must not hide the partners in another.
    if not all(list(map(volatile.explains, changes))):
        return "changed"
    return "moved" if pair.moved else "incidental" if changes else "same"


def _outcome(run: Run) -> dict[str, object]:
    parts = {"status": run.status, "error": error_line(run.error) or None, "answer": run.answer}
    return {name: part for name, part in parts.items() if part is not None}


def _totals(run: Run) -> dict[tuple[str, Unit], float | None]:
    split = time_split(run)
    return {
        ("time", "ms"): split.total_ms,
        ("model time", "ms"): split.model_ms,
        ("tool time", "ms"): split.tool_ms,
        ("model calls", "count"): len(run.llm_steps),
        ("tool calls", "count"): len(run.tool_steps),
        ("retries", "count"): retries(run.steps),
        ("failed steps", "count"): sum(step.status in ("error", "timeout") for step in run.steps),
        ("fallbacks", "count"): sum(step.estimated for step in run.steps),
        ("input tokens", "tokens"): run.input_tokens,
        ("output tokens", "tokens"): run.output_tokens,
        # The cost of some of the calls would compare as if it were the whole.
        ("cost", "usd"): None if run.unpriced_steps else run.cost_usd,
    }


def _tools(a: Run, b: Run) -> list[ToolFigures]:
    measures: list[tuple[str, Unit]] = [
        ("calls", "count"),
        ("retries", "count"),
        ("errors", "count"),
        ("time", "ms"),
    ]
    before, after = (
        {
            tool.name: (tool.calls, tool.retries, sum(tool.errors.values()), tool.total_ms)
            for tool in tool_totals(run)
        }
        for run in (a, b)
    )
    unused = (0, 0, 0, 0)
    sides = {
        name: zip(measures, before.get(name, unused), after.get(name, unused), strict=True)
        for name in before | after
    }
    return [
        ToolFigures(name, [_figure(*measure, old, new) for measure, old, new in side])
        for name, side in sides.items()
    ]


def _figure(name: str, unit: Unit, a: float | None, b: float | None) -> Figure:
    return Figure(name, unit, a, b, None if a is None or b is None else round(b - a, 9))
