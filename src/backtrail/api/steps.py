"""`@tool` and `@llm`."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, TypeVar, Unpack, overload

from backtrail.errors import BacktrailError
from backtrail.model.events import CallKind
from backtrail.record.arguments import Parameters
from backtrail.record.callsite import innermost
from backtrail.record.context import current_scope
from backtrail.record.drivers import Args, Function, Kwargs
from backtrail.record.retries import about_to_repeat, repeated
from backtrail.record.seam import Call
from backtrail.record.wrapping import calls, wrap

if TYPE_CHECKING:
    from backtrail.policies.breaker import Breaker
    from backtrail.policies.retry import Retry

F = TypeVar("F", bound=Function)

_POLICIES = ("timeout", "retry", "breaker", "fallback")


class StepOptions(TypedDict, total=False):
    name: str
    """The step's name. By default the function's."""
    live: bool
    """Run for real in replay, because the effect inside the process matters."""
    timeout: float | None
    """Seconds for each attempt. A plain function then runs in another thread, which cannot be stopped."""
    retry: "Retry | None"
    breaker: "Breaker | None"
    fallback: Function | None
    """Called with the same arguments once the step has failed. Its result is marked as an estimate."""
    idempotent: bool
    """Safe to run twice at once, so a retry may start beside a timed-out thread. Models are by default."""


class StepMark(NamedTuple):
    """A decorated function's `__backtrail_step__`, by which a framework's hook knows to stand aside."""

    name: str
    live: bool
    kind: CallKind


@overload
def tool(function: F, /, **options: Unpack[StepOptions]) -> F: ...
@overload
def tool(**options: Unpack[StepOptions]) -> Callable[[F], F]: ...
def tool(function: Function | None = None, /, **options: Unpack[StepOptions]) -> Any:
    """Record each call as a tool step. Replay serves its result, and does not run it."""
    return _decorate("tool", function, options)


@overload
def llm(function: F, /, **options: Unpack[StepOptions]) -> F: ...
@overload
def llm(**options: Unpack[StepOptions]) -> Callable[[F], F]: ...
def llm(function: Function | None = None, /, **options: Unpack[StepOptions]) -> Any:
    """Record each call as a model step: for a model that is not behind HTTP, or to give one policies."""
    return _decorate("llm", function, options)


def _decorate(kind: CallKind, function: Function | None, options: StepOptions) -> Function:
    _check_usage(kind, function, options)
    if function is None:
        return lambda function: _decorate(kind, function, options)
    own_name = getattr(function, "__name__", type(function).__name__)
    name = options.get("name", own_name)
    is_generator = calls(inspect.isgeneratorfunction, function) or calls(inspect.isasyncgenfunction, function)
    labels = {
        "function": name != own_name and own_name,
        "live": bool(options.get("live")),
        "timeout_s": options.get("timeout"),
        "generator": is_generator,
    }
    open_call = _opener(kind, name, function, {key: value for key, value in labels.items() if value})
    chosen: dict[str, Any] = {key: value for key in _POLICIES if (value := options.get(key)) is not None}
    if not chosen:
        wrapper = wrap(function, open_call)
    elif is_generator:
        raise BacktrailError(
            f"{name} is a generator, so it cannot have a {next(iter(chosen))}: what it has yielded cannot "
            "be taken back. Put the policy on the function that opens the stream, or return a list."
        )
    else:
        from backtrail.policies.execution import Policies, with_policies

        is_async = calls(inspect.iscoroutinefunction, function)
        idempotent = options.get("idempotent", kind == "llm")
        policies = Policies(name=name, is_async=is_async, idempotent=idempotent, **chosen)
        wrapper = with_policies(function, policies, open_call)
    vars(wrapper)["__backtrail_step__"] = StepMark(name, bool(options.get("live")), kind)
    return wrapper


def _opener(
    kind: CallKind, name: str, function: Function, attrs: dict[str, Any]
) -> Callable[[Args, Kwargs], Call | None]:
    parameters, own = Parameters(function), innermost(function)

    def open_call(args: Args, kwargs: Kwargs) -> Call | None:
        if (scope := current_scope()) is None:
            return None
        payload, failed = parameters.dump(args, kwargs), about_to_repeat.get()
        return (failed and repeated(failed, scope, name, payload)) or Call(
            scope, kind, name, payload, attrs, own
        )

    return open_call


def _check_usage(kind: CallKind, function: object, options: StepOptions) -> None:
    decorator = f"@backtrail.{kind}"
    if unknown := options.keys() - StepOptions.__annotations__.keys():
        valid = ", ".join(StepOptions.__annotations__)
        raise BacktrailError(f"{decorator} has no option {min(unknown)!r}. Its options are: {valid}.")
    if isinstance(function, str):
        raise BacktrailError(f'Give the name by keyword: {decorator}(name="{function}").')
    if isinstance(function, staticmethod | classmethod | property):
        raise BacktrailError(f"Put {decorator} below @{type(function).__name__}, next to the function.")
    if function is not None and not callable(function):
        raise BacktrailError(
            f"{decorator} goes on a function, not on a {type(function).__name__}. "
            "If a framework's decorator made that, put ours below it, next to the function."
        )
    if "name" in options and not (isinstance(options["name"], str) and options["name"]):
        raise BacktrailError(f"The name of a step must be text, not {options['name']!r}.")
