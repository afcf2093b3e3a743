"""Gives an agent's span to an entry point that the user did not mark with `@agent`."""

import inspect

from backtrail.record import wrapping
from backtrail.record.arguments import Parameters
from backtrail.record.context import current_scope
from backtrail.record.drivers import Args, Function, Kwargs
from backtrail.record.spans import Span


def as_agent(function: Function) -> Function:
    """`function`, sure to record its arguments and its answer in the current run. It starts no run."""
    if _opens_own_span(inspect.unwrap(function, stop=_opens_own_span)):
        return function
    name, parameters = getattr(function, "__name__", type(function).__name__), Parameters(function)

    def open_span(args: Args, kwargs: Kwargs) -> Span | None:
        scope = current_scope()
        return Span(scope, name, "agent", payload=parameters.dump(args, kwargs)) if scope else None

    return wrapping.wrap(function, open_span)


def _opens_own_span(function: Function) -> bool:
    """True of an `@agent` function, and of an `Agent`'s `run` and `run_async`."""
    module = getattr(function, "__globals__", {}).get("__name__")
    is_step = hasattr(function, "__backtrail_step__")
    return module in (wrapping.__name__, "backtrail.api.tool_loop") and not is_step
