"""`@tool` and `@llm`."""

from collections.abc import Callable
from typing import Any, TypedDict, TypeVar, Unpack, overload

from backtrail.model.events import CallKind
from backtrail.record.arguments import Parameters
from backtrail.record.context import current_scope
from backtrail.record.drivers import Args, Function, Kwargs
from backtrail.record.seam import Call
from backtrail.record.wrapping import wrap

F = TypeVar("F", bound=Function)


class StepOptions(TypedDict, total=False):
    name: str
    """The step's name. By default the function's."""
    live: bool
    """Run for real in replay, because the effect inside the process matters."""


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
    if function is None:
        return lambda function: _decorate(kind, function, options)
    own_name = getattr(function, "__name__", type(function).__name__)
    name = options.get("name", own_name)
    attrs: dict[str, Any] = {"function": own_name} if name != own_name else {}
    if options.get("live"):
        attrs["live"] = True
    parameters = Parameters(function)

    def open_call(args: Args, kwargs: Kwargs) -> Call | None:
        scope = current_scope()
        return None if scope is None else Call(scope, kind, name, parameters.dump(args, kwargs), attrs)

    return wrap(function, open_call)
