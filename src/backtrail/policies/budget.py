"""A limit on what one call of an agent may spend."""

from dataclasses import dataclass
from typing import Any

from backtrail.errors import BacktrailError
from backtrail.policies.checks import check_amount, check_count
from backtrail.policies.meter import BudgetStop, Meter, describe_breach
from backtrail.policies.unrecorded import MemoryRecorder
from backtrail.record import context
from backtrail.record.drivers import Operation
from backtrail.record.spans import Span

_NOTHING: dict[str, Any] = {}


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Checked before each model call and tool call. A call that has begun is never interrupted."""

    tokens: int | None = None
    """Input and output together."""
    cost_usd: float | None = None
    time_s: float | None = None
    steps: int | None = None
    retries: int | None = None
    stop: bool = True
    """With `False`, a breach is only recorded."""

    def __post_init__(self) -> None:
        for name in ("tokens", "steps", "retries"):
            if (count := getattr(self, name)) is not None:
                check_count(f"Budget's {name}", count, least=0)
        for name, unit in (("cost_usd", "US dollars"), ("time_s", "seconds")):
            if (amount := getattr(self, name)) is not None:
                check_amount(f"Budget's {name}", amount, unit, zero_ok=True)


class BudgetExceeded(Exception):
    """What an agent with a budget raises once that has stopped it."""

    def __init__(self, resource: str, limit: float, used: float | None) -> None:
        super().__init__(resource, limit, used)
        self.resource = resource
        """`tokens`, `cost_usd`, `time_s`, `steps` or `retries`."""
        self.limit = limit
        self.used = used
        """`None` if the cost cannot be known."""

    def __str__(self) -> str:
        return describe_breach(*self.args)


def set_default_budget(budget: Budget) -> None:
    """Give `budget` to each outermost agent call that has none, and to all other calls together."""
    context.default_meters = (_meter(budget, 0),)


def within_budget(span: Span | None, budget: Budget | None) -> Operation | None:
    """An agent's span, held to `budget` or to the default one. `span` is `None` if nothing is recorded."""
    outer = span.scope.meters if span else ()
    if budget is None and not outer:
        budget = next((meter.budget for meter in context.default_meters if isinstance(meter, Meter)), None)
    if budget is None:
        return span
    return _Budgeted(span or Span(MemoryRecorder(keep=False).scope, "agent"), _meter(budget, len(outer)))


def _meter(budget: Budget, depth: int) -> Meter:
    if not isinstance(budget, Budget):
        raise BacktrailError(f"A budget must be like backtrail.Budget(tokens=50_000), not {budget!r}.")
    return Meter(budget, depth)


class _Budgeted:
    def __init__(self, span: Span, meter: Meter) -> None:
        self._span = span
        self._meter = meter
        self._depth = len(span.scope.meters)
        self.scope = span.scope
        self.scope.meters = (*span.scope.meters, meter)

    def begin(self) -> None:
        self._span.begin()

    def end(self, result: Any, attrs: dict[str, Any] = _NOTHING) -> None:
        self._meter.report_breaches(self.scope)
        self._span.end(result, attrs)

    def fail(self, error: BaseException, items: list[Any] | None = None) -> None:
        self._meter.report_breaches(self.scope)
        if (stop := self._own_stop(error)) is None:
            self._span.fail(error, items)
            return
        exceeded = BudgetExceeded(*stop.args[:3]).with_traceback(stop.__traceback__)
        self._span.fail(exceeded, items)
        raise exceeded from None

    def _own_stop(self, error: BaseException) -> BudgetStop | None:
        if isinstance(error, BaseExceptionGroup):
            return next(filter(None, map(self._own_stop, error.exceptions)), None)
        return error if isinstance(error, BudgetStop) and error.depth >= self._depth else None
