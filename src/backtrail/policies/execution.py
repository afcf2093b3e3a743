"""One call of a function that has policies. `Execution` decides; the two loops only call and wait."""

import functools
import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

from msgspec.structs import replace

from backtrail import values
from backtrail.errors import BacktrailError
from backtrail.policies.breaker import Breaker, CircuitOpen
from backtrail.policies.checks import check_amount
from backtrail.policies.retry import Retry
from backtrail.policies.timeout import StepTimeout, limit_coroutine, limit_function
from backtrail.record import process
from backtrail.record.context import scope_var, using
from backtrail.record.drivers import Args, Function, Kwargs, drive, drive_async
from backtrail.record.failures import is_pause, status_of
from backtrail.record.retries import begin_unasked, note_retry, reason_for
from backtrail.record.seam import Call, Directive, last_failed
from backtrail.settings import load_settings

_NOTHING: dict[str, Any] = {}

OpenCall = Callable[[Args, Kwargs], Call | None]


@dataclass(frozen=True, slots=True, kw_only=True)
class Policies:
    name: str
    is_async: bool
    idempotent: bool
    timeout: float | None = None
    retry: Retry | None = None
    breaker: Breaker | None = None
    fallback: Function | None = None

    def __post_init__(self) -> None:
        if self.timeout is not None:
            check_amount(f"The timeout of {self.name}", self.timeout)
        self._require("retry", isinstance(self.retry, Retry), "like backtrail.Retry(attempts=3)")
        self._require("breaker", isinstance(self.breaker, Breaker), "like backtrail.Breaker(failures=5)")
        self._require("fallback", callable(self.fallback), "a function that takes the same arguments")
        awaitable = self.is_async or not inspect.iscoroutinefunction(self.fallback)
        self._require("fallback", awaitable, f"a plain function, as {self.name} is")

    def _require(self, option: str, holds: bool, form: str) -> None:
        if (value := getattr(self, option)) is not None and not holds:
            raise BacktrailError(f"The {option} of {self.name} must be {form}, not {value!r}.")


def with_policies(function: Function, policies: Policies, open_call: OpenCall) -> Function:
    limit, loop = (limit_coroutine, _async_loop) if policies.is_async else (limit_function, _loop)
    checked = function if policies.is_async else _refusing_coroutines(function, policies.name)
    limited = limit(checked, policies.name, policies.timeout) if policies.timeout else checked
    return functools.update_wrapper(loop(limited, policies, open_call), function)


class MisdeclaredStep(BacktrailError):
    """No retry or fallback may hide it."""


def _refusing_coroutines(function: Function, name: str) -> Function:
    """The policies would end with the call, before any of the work had begun."""

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if inspect.iscoroutine(result := function(*args, **kwargs)):
            result.close()
            raise MisdeclaredStep(
                f"{name} returns a coroutine, so its timeout, retry, breaker or fallback would not apply. "
                "Put them on an `async def` that awaits it."
            )
        return result

    return checked


def _loop(function: Function, policies: Policies, open_call: OpenCall) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        execution = Execution(policies, open_call(args, kwargs))
        while True:
            try:
                return drive(execution, function, args, kwargs)
            except MisdeclaredStep:
                raise
            except Exception as error:
                if (wait_s := execution.schedule_retry(error)) is None:
                    if not execution.may_fall_back(error):
                        raise
                    with execution.falling_back(error, args, kwargs) as fallback:
                        return execution.degrade(error, fallback())
            with execution.interruptible():
                time.sleep(wait_s)

    return wrapper


def _async_loop(function: Function, policies: Policies, open_call: OpenCall) -> Function:
    import asyncio

    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        execution = Execution(policies, open_call(args, kwargs))
        while True:
            try:
                return await drive_async(execution, function, args, kwargs)
            except Exception as error:
                if (wait_s := execution.schedule_retry(error)) is None:
                    if not execution.may_fall_back(error):
                        raise
                    with execution.falling_back(error, args, kwargs) as fallback:
                        result = fallback()
                        return execution.degrade(
                            error, await result if inspect.isawaitable(result) else result
                        )
            with execution.interruptible():
                await asyncio.sleep(wait_s)

    return wrapper


class Execution:
    """The operation that a driver takes through each attempt. With no `call`, nothing is recorded."""

    __slots__ = ("_attempts", "_call", "_policies", "_served", "_ticket", "scope")

    def __init__(self, policies: Policies, call: Call | None) -> None:
        self._policies = policies
        self._call = call
        self._attempts = 0
        self._served = False
        self._ticket: int | None = None
        self.scope: Any = call.scope if call else scope_var.get()

    def begin(self) -> Directive | None:
        self._attempts += 1
        policies, call = self._policies, self._call
        directive = call.begin() if call else None
        if directive and directive.final:
            self._served = True
            return directive
        if policies.breaker:
            try:
                self._ticket = policies.breaker.admit(policies.name, self._note_circuit)
            except CircuitOpen as rejection:
                if call:
                    # A fault that was drawn for this attempt did not happen.
                    call.directive = None
                    call.fail(rejection)
                raise
        if directive and directive.instead and policies.timeout and _is_injected_timeout(directive):
            hangs = "hangs" in directive.labels and not policies.is_async
            time_out = functools.partial(_time_out, policies.name, policies.timeout, hangs)
            return replace(directive, instead=time_out)
        return directive

    def end(self, result: Any, attrs: dict[str, Any] = _NOTHING) -> None:
        if self._call:
            self._call.end(result, attrs)
        if self._ticket is not None and (breaker := self._policies.breaker):
            breaker.succeeded(self._ticket, self._policies.name, self._note_circuit)

    def fail(self, error: BaseException, items: list[Any] | None = None) -> None:
        if self._call:
            self._call.fail(error)
        ticket, self._ticket = self._ticket, None
        if ticket is not None and (breaker := self._policies.breaker):
            failure = error if isinstance(error, Exception) and status_of(error) != "cancelled" else None
            breaker.failed(ticket, self._policies.name, self._note_circuit, failure, reason_for(error))

    def schedule_retry(self, error: Exception) -> float | None:
        """The wait before the next attempt, or `None` if there is to be none."""
        policies = self._policies
        if policies.retry is None or self._served or isinstance(error, CircuitOpen) or is_pause(error):
            return None
        if policies.breaker and policies.breaker.state == "open":
            return None
        if (wait_s := policies.retry.wait_s(self._attempts, error)) is None:
            return None
        if self._would_overlap(error, wait_s):
            self._note("retry.skipped", {"reason": "still running"}, _NOTHING)
            error.add_note(
                f"{policies.name} was not retried, because an earlier attempt is still running. "
                "If it is safe to run twice, declare it with idempotent=True."
            )
            return None
        if self._call:
            note_retry(self._call.scope, self._call.attempt, error, wait_s)
        return wait_s

    def may_fall_back(self, error: Exception) -> bool:
        if self._policies.fallback is None or self._served or is_pause(error):
            return False
        if strict := (process.active.settings if process.active else load_settings()).strict:
            self._note("degrade.refused", self._degrading("strict"), _NOTHING)
        return not strict

    @contextmanager
    def falling_back(self, error: Exception, args: Args, kwargs: Kwargs) -> Iterator[Callable[[], Any]]:
        """Gives what to call for an estimate. If that fails too, `error` is raised."""
        fallback: Any = self._policies.fallback
        try:
            with self.interruptible(), using(self.scope):
                yield self._held_back() or functools.partial(fallback, *args, **kwargs)
        except Exception as second:
            self._note("degrade.refused", self._degrading(reason_for(second)), _NOTHING)
            # The step's own error, since that is what was recorded, and what a replay will raise.
            raise error from second

    def degrade(self, error: Exception, result: Any) -> Any:
        if call := self._call:
            last_failed.set(None)
            try:
                body = call.recorder.content.keep(values.dump(result))
                call.note("degrade.used", self._degrading(reason_for(error)), body=body)
            except Exception as bug:
                call.recorder.swallow(bug)
        return result

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """A step that is cancelled between attempts must be recorded as cancelled, and not as failed."""
        try:
            yield
        except BaseException as error:
            if self._call and not isinstance(error, Exception):
                begin_unasked(self._call)
                self._call.fail(error)
            raise

    def _would_overlap(self, error: Exception, wait_s: float) -> bool:
        """Gives a timed-out thread a little longer to end, unless that would block an event loop."""
        policies = self._policies
        if policies.idempotent or not isinstance(error, StepTimeout):
            return False
        return not error.has_stopped(0.0 if policies.is_async else max(wait_s, policies.timeout or 0.0))

    def _held_back(self) -> Callable[[], Any] | None:
        """What a replay, a fork or a chaos trial serves in place of the fallback."""
        if (call := self._call) is None:
            return None
        directives = (director.direct_fallback(call) for director in call.recorder.directors)
        return next((directive.instead for directive in directives if directive), None)

    def _note(self, type: str, attrs: dict[str, Any], metrics: dict[str, Any]) -> None:
        if self._call:
            self._call.note(type, attrs, metrics)

    def _note_circuit(self, type: str, attrs: dict[str, Any], metrics: dict[str, Any]) -> None:
        if self._call:
            self._call.note(type, attrs | {"name": self._call.name}, metrics)

    def _degrading(self, reason: str) -> dict[str, Any]:
        fallback = self._policies.fallback
        return {"reason": reason, "fallback": getattr(fallback, "__name__", type(fallback).__name__)}


def _is_injected_timeout(directive: Directive) -> bool:
    return directive.labels.get("injected") in ("timeout", "slow") and "served_from" not in directive.labels


def _time_out(name: str, timeout_s: float, hangs: bool) -> NoReturn:
    """The error that the step's own timeout would have raised."""
    raise StepTimeout.of(name, timeout_s, (lambda _within_s: False) if hangs else None)
