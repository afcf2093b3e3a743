"""One HTTP attempt at the seam, whichever client library makes it."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter_ns

from backtrail.capture import unfit
from backtrail.capture.frames import fill_in
from backtrail.capture.responses import kept_headers, write_response
from backtrail.capture.traffic import Request, model_call, other_call
from backtrail.model.wire import WireResponse
from backtrail.providers import PROTOCOLS
from backtrail.record import process
from backtrail.record.context import current_scope, enclosing_scope, scope_var
from backtrail.record.seam import Call, Directive

MAX_BODY_BYTES = 64 * 2**20

Decode = Callable[[list[bytes]], list[bytes]]
"""Gives what each chunk of a compressed body adds to the plain one."""
Translate = Callable[[OSError], Exception]

_PERFORM = Directive()
# A list, so that of the tasks that inherit a failed call, only one can claim it.
_last_failed: ContextVar[list[Call] | None] = ContextVar("backtrail_last_failed", default=None)


def is_held_back(request: Request) -> bool:
    """Whether this is a telemetry upload in a run that is offline, to be answered with an empty success."""
    if not request.is_upload:
        return False
    # Not `current_scope`: an upload alone must not start a run.
    scope = enclosing_scope() or (process.active and process.active.started_root)
    return scope.recorder.offline if scope else False


def open_exchange(request: Request, *, only_models: bool = False) -> "Exchange | None":
    """Begin an attempt, or answer `None` for a request that is not recorded."""
    if request.is_upload or (scope := current_scope()) is None or scope.transporting:
        return None
    try:
        call = model_call(scope, request) or (None if only_models else other_call(scope, request))
    except Exception as error:
        scope.recorder.swallow(error)
        return None
    if call is None:
        return None
    if last_failed := _last_failed.get():
        failed = last_failed.pop()
        # The same request, straight after it failed, is a retry: an SDK's, tenacity's or a plain loop's.
        if _identity(failed) == _identity(call):
            call, failed.attrs = failed, call.attrs
    return Exchange(call, request.path)


def _identity(call: Call) -> tuple[object, ...]:
    return call.payload, call.name, call.parent.span_id, call.attrs["host"], call.attrs["path"]


class Exchange:
    """Inside `attempting`, call `respond`. Then `feed` each chunk, and `close`."""

    _response: WireResponse | None = None

    def __init__(self, call: Call, path: str) -> None:
        self.call = call
        self._path = path
        self._protocol = PROTOCOLS[call.attrs["protocol"]] if call.kind == "llm" else None
        self._pid = os.getpid()
        self._chunks: list[bytes] = []
        self._arrivals_ns: list[int] = []
        self._size = 0
        call.scope.transporting = True
        self.directive = call.begin() or _PERFORM
        self._started_ns = perf_counter_ns()

    @property
    def begun(self) -> bool:
        return self._size > 0

    def edited(self) -> tuple[str, bytes] | None:
        """The path and the body to send, if a fork has changed the request."""
        if (body := self.directive.input) is None:
            return None
        return (
            self._protocol.route(self._path, self.call.payload, body)
            if self._protocol
            else (self._path, body)
        )

    @contextmanager
    def attempting(self, translate: Translate) -> Iterator[None]:
        """Around the wait for a response. `translate` gives the client's own error for a director's."""
        # In the call's own scope, so that a client inside this one's transport is not recorded again.
        token = scope_var.set(self.call.scope)
        try:
            yield
        except BaseException as error:
            injected = self.directive.instead and type(error) in (TimeoutError, ConnectionError)
            failure = translate(error) if injected and isinstance(error, OSError) else error
            _last_failed.set([self.call])
            self._response = None
            self.call.fail(failure)
            if failure is error:
                raise
            raise failure from None
        finally:
            scope_var.reset(token)

    def respond(self, status: int, headers: Iterable[tuple[str, str]], decode: Decode | None = None) -> None:
        """The headers came. `decode` undoes the body's content encoding."""
        self._response = WireResponse(status, kept_headers(headers), [])
        self._decode = decode
        self.call.recorder.unfinished.add(self)
        if status >= 400:
            _last_failed.set([self.call])

    def feed(self, data: bytes) -> None:
        self._size += len(data)
        if self._size <= MAX_BODY_BYTES:
            self._chunks.append(data)
            self._arrivals_ns.append(perf_counter_ns())

    def watch(self, body: Iterable[bytes]) -> Iterator[bytes]:
        """Hand each chunk on as it arrives, and close the attempt after the last."""
        try:
            for data in body:
                self.feed(data)
                yield data
        except BaseException as error:
            self.close_after(error)
            raise
        self.close(complete=True)

    def altered(self, status: int, headers: Iterable[tuple[str, str]], body: bytes) -> WireResponse:
        """What the director makes of a whole response."""
        assert self.directive.alter is not None
        response = WireResponse(status, kept_headers(headers), [])
        fill_in(response, [body], [0.0], from_model=self._protocol is not None)
        altered: WireResponse = self.directive.alter(response)
        return altered

    def close(self, *, complete: bool = False, error: BaseException | None = None) -> None:
        """The body ended, broke, or was left. Only the first call counts."""
        response, chunks, self._response, self._chunks = self._response, self._chunks, None, []
        # A forked child inherits the stream, but its parent is the one to write it.
        if response is None or self._pid != os.getpid():
            return
        attrs = {} if complete else {"incomplete": True}
        try:
            if self._size > MAX_BODY_BYTES:
                self._note_oversized(attrs, chunks)
            times_ms = [(ns - self._started_ns) // 100_000 / 10 for ns in self._arrivals_ns]
            decoded = self._decode(chunks) if self._decode else chunks
            fill_in(response, decoded, times_ms, from_model=self._protocol is not None)
            write_response(self.call, self._protocol, response, attrs, error)
        except Exception as bug:
            self.call.recorder.swallow(bug)

    def close_after(self, error: BaseException) -> None:
        """Reading the body raised `error`. A generator that is closed has only been left."""
        self.close(error=None if isinstance(error, GeneratorExit) else error)

    def _note_oversized(self, attrs: dict[str, bool], chunks: list[bytes]) -> None:
        attrs["oversized"] = True
        if self.call.kind == "io":
            chunks.clear()
            reason = (
                f"The response to {self.call.name} is too large to record: over {MAX_BODY_BYTES >> 20} MiB. "
                "Fetch it inside a @backtrail.tool that returns what the program needs of it."
            )
            unfit.mark_run(self.call.recorder, reason, stop=False)

    def __del__(self) -> None:
        if self._response is not None:
            self.close()
