"""`init`, `@agent`, `span` and `label`: what makes runs and gives them shape."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, overload

from backtrail.capture import install_hooks
from backtrail.record import context, process
from backtrail.record.arguments import Parameters
from backtrail.record.context import current_scope, enclosing_scope, scope_var
from backtrail.record.drivers import Args, Function, Kwargs, Operation
from backtrail.record.runs import AgentRun
from backtrail.record.spans import Span
from backtrail.record.wrapping import wrap
from backtrail.settings import load_settings

if TYPE_CHECKING:
    from backtrail.policies.budget import Budget

F = TypeVar("F", bound=Function)


class Labels(TypedDict, total=False):
    name: str
    tags: Sequence[str]
    metadata: Mapping[str, Any]
    session_id: str
    """Shared by the runs of one conversation."""
    user_id: str


def init(*, budget: "Budget | None" = None, **options: Any) -> None:
    """Start recording this process. Not needed under `backtrail run`, and safe to call twice.

    Takes the labels of every run (`name`, `tags`, `metadata`, `session_id`, `user_id`) and any setting.
    `budget` holds for each run that has none of its own.
    """
    if budget is not None:
        from backtrail.policies.budget import set_default_budget

        set_default_budget(budget)
    labels = {key: options.pop(key) for key in Labels.__annotations__ if key in options}
    if process.active is None:
        process.Process(load_settings(**options), labels).activate()
        install_hooks()
        return
    if options:
        process.active.configure(load_settings(**options))
    process.active.labels |= labels
    if process.active.joined and labels:
        label(**labels)


def label(**labels: Unpack[Labels]) -> None:
    """Label the current run, from inside it. Tags and metadata add to those that it has."""
    if scope := current_scope():
        scope.recorder.note("run.update", scope.recorder.content.labels(dict(labels)))


@overload
def agent(function: F, /, *, budget: "Budget | None" = None, **labels: Unpack[Labels]) -> F: ...
@overload
def agent(*, budget: "Budget | None" = None, **labels: Unpack[Labels]) -> Callable[[F], F]: ...
def agent(
    function: Function | None = None, /, *, budget: "Budget | None" = None, **labels: Unpack[Labels]
) -> Any:
    """Mark an agent's entry point. An outermost call is a run; a call inside a run is a span."""
    if function is None:
        return lambda function: agent(function, budget=budget, **labels)
    name = labels.get("name") or getattr(function, "__name__", type(function).__name__)
    parameters = Parameters(function)

    def open_span(args: Args, kwargs: Kwargs) -> Span | None:
        active, scope = process.active, enclosing_scope()
        if scope is None and active and not active.joined and scope_var.get() is not False:
            recorder = active.start_run({**labels, "name": name, **_entry_point(function)})
            return AgentRun(recorder.scope, name, "agent", payload=parameters.dump(args, kwargs))
        if (scope := scope or current_scope()) is None:
            return None
        return Span(scope, name, "agent", payload=parameters.dump(args, kwargs), labels=dict(labels))

    def open_within_budget(args: Args, kwargs: Kwargs) -> Operation | None:
        if budget is None and not context.default_meters:
            return open_span(args, kwargs)
        from backtrail.policies.budget import within_budget

        return within_budget(open_span(args, kwargs), budget)

    return wrap(function, open_within_budget)


@contextmanager
def span(name: str, **attrs: Any) -> Iterator[None]:
    """Group the steps of a block under `name`."""
    scope = current_scope()
    with Span(scope, name, labels=attrs) if scope else nullcontext():
        yield


def _entry_point(function: Function) -> dict[str, Any]:
    module = function.__module__
    file = getattr(sys.modules.get(module), "__file__", None)
    entry = {"module": module, "function": getattr(function, "__qualname__", None), "file": file}
    return {"entry": entry, "cwd": os.getcwd()}
