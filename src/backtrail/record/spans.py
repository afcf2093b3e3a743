"""Spans: operations that group steps, and that replay never skips."""

from types import TracebackType
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from backtrail import values
from backtrail.model.events import NO_BODY
from backtrail.record import failures
from backtrail.record.context import Scope, scope_var
from backtrail.record.ids import new_span_id

_NOTHING: dict[str, Any] = {}


class Span:
    """Give it to a driver, or use it as a `with` block."""

    def __init__(
        self,
        parent: Scope,
        name: str,
        kind: str = "span",
        *,
        payload: bytes | None = None,
        labels: dict[str, Any] = _NOTHING,
        fields: dict[str, Any] = _NOTHING,
        dispatcher: str | None = None,
    ) -> None:
        """`labels` are always kept. `fields` are content, which the settings may cut or leave out."""
        self._parent = parent
        self._fields = fields
        self._labels = {**labels, "name": name, "kind": kind}
        self._payload = payload
        self._recorder = parent.recorder
        self.scope = replace(
            parent,
            span_id=new_span_id(),
            dispatcher=dispatcher or parent.dispatcher,
            path=(*parent.path, name),
        )

    def begin(self) -> None:
        try:
            content = self._recorder.content
            body = content.keep(self._payload) if self._payload else NO_BODY
            fields = content.fields(self._fields) if self._fields else _NOTHING
            self._emit("span.start", fields | content.labels(self._labels), body)
        except Exception as error:
            self._recorder.swallow(error)

    def end(self, result: Any = None, attrs: dict[str, Any] = _NOTHING) -> None:
        try:
            self._emit("span.end", attrs, self._recorder.content.keep(values.dump(result)))
        except Exception as error:
            self._recorder.swallow(error)

    def fail(self, error: BaseException, items: list[Any] | None = None) -> None:
        try:
            self._emit("span.error", *failures.describe(error, self._recorder.content, items))
        except Exception as bug:
            self._recorder.swallow(bug)

    def __enter__(self) -> "Span":
        self.begin()
        self._outer = scope_var.get()
        scope_var.set(self.scope)
        return self

    def __exit__(
        self, _type: type[BaseException] | None, error: BaseException | None, _traceback: TracebackType | None
    ) -> None:
        scope_var.set(self._outer)
        if error is None:
            self.end()
        else:
            self.fail(error)

    def _emit(self, type: str, attrs: dict[str, Any], body: Raw) -> None:
        self._recorder.emit(type, self.scope.span_id, self._parent.span_id, attrs, body=body)
