"""`init`, `@agent`, `span` and `label`: what makes runs and gives them shape."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, cast, overload

from backtrail.record import context
from backtrail.record.arguments import Parameters
from backtrail.record.callsite import working_folder
from backtrail.record.context import current_scope, enclosing_scope, scope_var
from backtrail.record.drivers import Args, Function, Kwargs, Operation
from backtrail.record.spans import Span
from backtrail.record.wrapping import wrap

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
    # The redactor and the journal are most of Backtrail's import time, and only a recording needs them.
    from backtrail.capture import install_hooks
    from backtrail.record import process
    from backtrail.settings import load_settings

    if budget is not None:
        from backtrail.policies.budget import set_default_budget

        set_default_budget(budget)
    labels = {key: options.pop(key) for key in Labels.__annotations__ if key in options}
    if process.active is None:
        process.Process(load_settings(**options), labels).activate()
        install_hooks()
        return
    if options:
        process.active.change_settings(options)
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
        if (scope := enclosing_scope()) is None and scope_var.get() is not False:
            from backtrail.record import process, runs

            if process.active and not process.active.joined:
                recorder = process.active.start_run({**labels, "name": name, **_entry_point(function)})
                return runs.AgentRun(recorder.scope, name, "agent", payload=parameters.dump(args, kwargs))
        if (scope := scope or current_scope()) is None:
            return None
        return Span(scope, name, "agent", payload=parameters.dump(args, kwargs), labels=dict(labels))

    def open_within_budget(args: Args, kwargs: Kwargs) -> Operation | None:
        if budget is None and not context.default_meters:
            return open_span(args, kwargs)
        from backtrail.policies.budget import within_budget

        return within_budget(open_span(args, kwargs), budget)

    return wrap(function, open_within_budget)


def span(name: str, **attrs: Any) -> "_Group":
    """Group steps under `name`: those of a `with` or `async with` block, or of a decorated function."""
    return _Group(str(name), attrs)


class _Group:
    def __init__(self, name: str, attrs: dict[str, Any]) -> None:
        self._name = name
        self._attrs = attrs
        self._entered: Span | None = None

    def __call__(self, function: F) -> F:
        return cast("F", wrap(function, lambda _args, _kwargs: self._open()))

    def __enter__(self) -> None:
        self._entered = self._open()
        if self._entered:
            self._entered.__enter__()

    def __exit__(self, *error: Any) -> None:
        if self._entered:
            self._entered.__exit__(*error)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *error: Any) -> None:
        self.__exit__(*error)

    def _open(self) -> Span | None:
        scope = current_scope()
        return Span(scope, self._name, fields=self._attrs) if scope else None


def _entry_point(function: Function) -> dict[str, Any]:
    module = getattr(function, "__module__", "")
    file = getattr(sys.modules.get(module), "__file__", None)
    entry = {"module": module, "function": getattr(function, "__qualname__", None), "file": file}
    return {"entry": entry, "cwd": working_folder()}
