"""Counts what calls spend, and refuses the first one that a budget no longer covers."""

import re
import threading
import time
from typing import TYPE_CHECKING, Any, NoReturn, cast

from backtrail import values
from backtrail.errors import Halt
from backtrail.jsontext import dumps
from backtrail.model.messages import Message, Reply, Usage
from backtrail.model.run import Run, Step
from backtrail.record.context import Scope
from backtrail.record.guard import warn_once
from backtrail.record.seam import Call, last_failed

if TYPE_CHECKING:
    from backtrail.policies.budget import Budget

_RESOURCES = ("tokens", "cost_usd", "time_s", "steps", "retries")
_PRICE_IT = "Add its price to `prices` in [tool.backtrail], or give the Budget a limit on tokens too"
_BYTES_PER_TOKEN = 4
_MEDIA = re.compile(rb"[A-Za-z0-9+/]{256,}")
"""Base64, whose length says nothing of its tokens."""


class BudgetStop(Halt):
    """Carries the stop from the refused call, past retries and frameworks, up to the budget's agent."""

    def __init__(self, resource: str, limit: float, used: float | None, depth: int) -> None:
        super().__init__(resource, limit, used, depth)
        self.depth = depth
        """How many budgets enclose the one that is spent."""

    def __str__(self) -> str:
        return describe_breach(*self.args[:3])


def describe_breach(resource: str, limit: float, used: float | None) -> str:
    if used is None:
        return f"a model has no known price, so Budget(cost_usd={limit:g}) cannot be kept. {_PRICE_IT}"
    return f"the budget is spent: {resource} is at {used:g}, and the limit is {limit:g}"


class Meter:
    """One budget's count, for one call of an agent. It sits at the seam, after the directors."""

    def __init__(self, budget: "Budget", depth: int = 0) -> None:
        self.budget = budget
        self._depth = depth
        self._limits = {name: limit for name in _RESOURCES if (limit := getattr(budget, name)) is not None}
        self._used: dict[str, float] = dict.fromkeys(_RESOURCES, 0)
        self._started = time.monotonic()
        self._reported: set[str] = set()
        self._charged_inside: set[str] = set()
        self._is_cost_known = True
        self._lock = threading.RLock()

    def admit(self, call: Call) -> None:
        if call.kind == "io":
            return
        counted: str | None = "retries" if call.attempt > 1 else "steps"
        if is_inner_model_call(call) and not call.attrs.get("sdk_retry"):
            counted = None
        with self._lock:
            # What a replay serves has already happened, a recorded stop included.
            if self.budget.stop and not (call.directive and call.directive.final):
                self._refuse_if_spent(call, counted)
            self._count(counted, 1)

    def charge(self, call: Call, metrics: dict[str, Any], result: Any) -> None:
        reply = self._reply(call, metrics, result)
        tokens = (reply.usage.input_tokens or 0) + (reply.usage.output_tokens or 0) if reply else 0
        cost_usd = _cost_usd(call, reply, result) if "cost_usd" in self._limits else 0
        with self._lock:
            self._used["tokens"] += tokens
            self._used["cost_usd"] += cost_usd or 0
            self._is_cost_known &= cost_usd is not None
        if not self.budget.stop:
            self.report_breaches(call.scope)

    def report_breaches(self, scope: Scope) -> None:
        """Record each limit that was passed without stopping anything."""
        with self._lock:
            for resource, limit in self._limits.items():
                if (used := self._spent(resource)) > limit:
                    self._report(scope, resource, used, stopped=False)

    def _refuse_if_spent(self, call: Call, counted: str | None) -> None:
        for resource, limit in self._limits.items():
            applies = resource == counted or resource not in ("steps", "retries")
            if applies and (used := self._spent(resource)) >= limit:
                self._refuse(call, counted, resource, used)
        # A model with no price is not free, and nothing else would bound what it spends.
        if call.kind == "llm" and not self._is_cost_known and "tokens" not in self._limits:
            self._refuse(call, counted, "cost_usd", None)

    def _refuse(self, call: Call, counted: str | None, resource: str, used: float | None) -> NoReturn:
        self._report(call.scope, resource, used, stopped=True)
        call.directive = None
        for outer in call.scope.meters[: self._depth]:
            cast("Meter", outer)._count(counted, -1)
        raise BudgetStop(resource, self._limits[resource], used, self._depth)

    def _count(self, counted: str | None, change: int) -> None:
        if counted:
            with self._lock:
                self._used[counted] += change

    def _spent(self, resource: str) -> float:
        used = time.monotonic() - self._started if resource == "time_s" else self._used[resource]
        return round(used, 6)

    def _report(self, scope: Scope, resource: str, used: float | None, *, stopped: bool) -> None:
        if resource not in self._reported:
            self._reported.add(resource)
            attrs = {"resource": resource, "limit": self._limits[resource], "used": used, "stopped": stopped}
            scope.recorder.emit("budget.exceeded", scope.span_id, attrs=attrs)

    def _reply(self, call: Call, metrics: dict[str, Any], result: Any) -> Reply | None:
        """As much of a model's reply as its price depends on."""
        if call.kind != "llm" or call.scope.span_id in self._charged_inside:
            self._charged_inside.discard(call.scope.span_id)
            return None
        if is_inner_model_call(call) and call.parent.step_id:
            self._charged_inside.add(call.parent.step_id)
        if result is None:
            reply = Reply(Message("assistant"), usage=Usage(*map(metrics.get, Usage.__struct_fields__)))
        else:
            from backtrail.providers.function import Function

            reply = Function().read_result(values.plain(values.encode(result)))
        # OpenAI's streams report none unless they are asked to, and would never reach a limit.
        if reply.usage.input_tokens is None and last_failed.get() is not call:
            reply.usage = Usage(_estimate(call.payload), _estimate(dumps(reply.message.text or "")))
        return reply


def _estimate(data: bytes) -> int:
    return len(_MEDIA.sub(b"", data)) // _BYTES_PER_TOKEN


def _cost_usd(call: Call, reply: Reply | None, result: Any) -> float | None:
    if isinstance(result, dict) and type(result.get("cost_usd")) in (int, float):
        return float(result["cost_usd"])
    if reply is None or reply.usage.input_tokens is None:
        return 0.0
    from backtrail.analysis.pricing import price_run

    step = Step(
        id="", kind="llm", name=call.name, status="ok", started_at=time.time(), attrs=dict(call.attrs)
    )
    step.reply, step.usage = reply, reply.usage
    price_run(Run(id="", trace_id="", steps=[step]), call.recorder.settings)
    if step.cost_usd is None:
        warn_once(f"{call.name} has no known price, so the cost budget cannot count it. {_PRICE_IT}.")
    return step.cost_usd


def is_inner_model_call(call: Call) -> bool:
    """An HTTP call inside `@llm` is the same call to the model, seen a second time."""
    return call.kind == call.parent.within == "llm"
