"""What a fork is graded by, and the report on its samples."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from backtrail.analysis.intervals import wilson
from backtrail.errors import BacktrailError
from backtrail.jsontext import as_text
from backtrail.model.run import Run, total
from backtrail.redact.redactor import Redactor
from backtrail.replay.aftermath import Effects
from backtrail.replay.rerun import Rerun

Grade = Literal["passed", "failed", "finished", "stopped"]
"""`finished`: nothing was expected of it. `stopped`: neither a pass nor a failure."""

_EXIT_CODES = {"passed": 0, "finished": 0, "failed": 1, "stopped": 3}


class Goal(NamedTuple):
    expected: str | None = None
    check: Callable[[Run], object] | None = None

    @property
    def is_set(self) -> bool:
        return self.expected is not None or self.check is not None

    def is_met(self, rerun: Rerun, redactor: Redactor) -> bool:
        if (expected := self.expected) is not None:
            answer = "" if rerun.run.answer is None else as_text(rerun.run.answer)
            if (
                expected not in rerun.stdout
                and expected not in answer
                and redactor.text(expected) not in answer
            ):
                return False
        try:
            return self.check is None or bool(self.check(rerun.run))
        except AssertionError:
            return False
        except Exception as error:
            raise BacktrailError(f"The check failed on run {rerun.run.id}: {error!r}") from None


class Sample(msgspec.Struct, kw_only=True):
    run: str | None
    """`None` if a cap was reached before it could start."""
    at: int
    grade: Grade
    message: str = ""
    step: int | None = None
    """The fork's own step at which it stopped."""
    tool: str | None = None
    """The tool that would have had to run for real."""
    answer: Any = None
    served: int = 0
    live_calls: int = 0
    cost_usd: float | None = None
    """Of the live calls alone."""
    effects: Effects = msgspec.field(default_factory=Effects)


class ForkReport(msgspec.Struct, kw_only=True):
    verdict: Grade
    step: int
    runs: list[str]
    passed: int
    failed: int
    stopped: int
    pass_rate: float | None
    """Of the samples that were not stopped."""
    interval: tuple[float, float] | None
    """Wilson's, at 95%."""
    live_calls: int
    cost_usd: float | None
    tools_to_allow: list[str]
    effects: Effects
    samples: list[Sample]

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.verdict]


def report_of(at: int, samples: Sequence[Sample], min_pass_rate: float = 1.0) -> ForkReport:
    grades = Counter(sample.grade for sample in samples)
    graded = grades["passed"] + grades["failed"]
    rate = grades["passed"] / graded if graded else None
    verdict: Grade = "finished" if grades["finished"] else "stopped"
    if rate is not None:
        verdict = "passed" if rate >= min_pass_rate else "failed"
    low, high = wilson(grades["passed"], graded) if graded else (0.0, 1.0)
    return ForkReport(
        verdict=verdict,
        step=at,
        runs=[sample.run for sample in samples if sample.run],
        passed=grades["passed"],
        failed=grades["failed"],
        stopped=grades["stopped"],
        pass_rate=rate,
        interval=(low, high) if graded else None,
        live_calls=sum(sample.live_calls for sample in samples),
        cost_usd=cost_of(samples),
        tools_to_allow=tools_to_allow(samples),
        effects=_joined(sample.effects for sample in samples),
        samples=list(samples),
    )


def cost_of(samples: Sequence[Sample]) -> float | None:
    costs = [sample.cost_usd for sample in samples if sample.live_calls]
    return total(costs) if costs else 0.0


def tools_to_allow(samples: Iterable[Sample]) -> list[str]:
    """Those that stopped the most samples first."""
    return [tool for tool, _ in Counter(sample.tool for sample in samples if sample.tool).most_common()]


def _joined(effects: Iterable[Effects]) -> Effects:
    kinds = zip(*map(msgspec.structs.astuple, effects), strict=True)
    return Effects(*(list(dict.fromkeys(item for items in kind for item in items)) for kind in kinds))
