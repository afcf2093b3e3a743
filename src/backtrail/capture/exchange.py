"""One HTTP attempt at the seam, whichever client library makes it."""

import os
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from time import perf_counter

from backtrail.capture import unfit
from backtrail.capture.frames import fill_in
from backtrail.capture.responses import kept_headers, write_response
from backtrail.capture.traffic import HttpCall, Request, model_call, other_call
from backtrail.capture.uploads import Upload
from backtrail.model.wire import WireResponse
from backtrail.providers import protocol_for
from backtrail.record import context, process
from backtrail.record.context import Scope, current_scope, enclosing_scope, scope_var
from backtrail.record.seam import Directive, Director, last_failed

MAX_BODY_BYTES = 64 * 2**20

Decode = Callable[[list[bytes]], list[bytes]]
"""Gives what each chunk of a compressed body adds to the plain one."""
Translate = Callable[[OSError], Exception]
"""Gives the client's own error for a director's."""

_PERFORM = Directive()


def is_held_back(request: Request) -> bool:
    """Whether this is a telemetry upload in a run that is offline, to be answered with an empty success."""
    if not request.is_telemetry:
        return False
    # Not `current_scope`: an upload alone must not start a run.
    scope = enclosing_scope() or (process.active and process.active.started_root)
    return scope.recorder.offline if scope else False


def open_upload(request: Request, holder: object, name: str, kind: type[Upload] = Upload) -> Upload | None:
    """A stand-in for the streamed body in the attribute `name` of `holder`, if the request is recorded."""
    if request.body is not None or request.is_telemetry or (scope := current_scope()) is None:
        return None
    to_model = protocol_for(request.method, request.path) is not None
    if scope.transporting or (scope.within and not to_model) or isinstance(getattr(holder, name), Upload):
        return None
    ahead = _is_governed(scope) if to_model else scope.recorder.offline
    return kind(holder, name, ahead=ahead, whole=to_model)


def _is_governed(scope: Scope) -> bool:
    """Whether a budget or a director may stop a call, which it can do only before the call is sent."""
    deciders = (type(director).direct is not Director.direct for director in scope.recorder.directors)
    return bool(scope.meters or context.default_meters) or any(deciders)


def open_exchange(request: Request, translate: Translate, *, only_models: bool = False) -> "Exchange | None":
    """Begin an attempt, or answer `None` for a request that is not recorded."""
    # Before `current_scope`, which may start a run.
    if request.is_telemetry or (only_models and not protocol_for(request.method, request.path)):
        return None
    if (scope := current_scope()) is None or scope.transporting:
        return None
    try:
        call = model_call(scope, request) or (None if only_models else other_call(scope, request))
    except Exception as error:
        scope.recorder.swallow(error)
        return None
    if call is None:
        return None
    failed = last_failed.get()
    if isinstance(failed, HttpCall) and failed.refused:
        # Of the tasks that inherit a failed call, only one can claim it.
        failed.refused = False
        # The same request, straight after it failed, is a retry: an SDK's, tenacity's or a plain loop's.
        if call.repeats(failed):
            call, failed.attrs = failed, call.attrs
        if request.headers.get("x-stainless-retry-count", "0") != "0":
            call.attrs["sdk_retry"] = True
    return Exchange(call, request.path, translate)


class Exchange:
    """Use it as a block around the wait for a response, and call `respond`. Then `feed` it, and `close`."""

    _response: WireResponse | None = None

    def __init__(self, call: HttpCall, path: str, translate: Translate) -> None:
        self.call = call
        self._path = path
        self._translate = translate
        self._pid = os.getpid()
        self._chunks: list[bytes] = []
        self._arrivals: list[float] = []
        self._size = 0
        call.scope.transporting = True
        self.directive = call.begin() or _PERFORM
        self._started = perf_counter()

    def __enter__(self) -> None:
        # In the call's own scope, so that a client inside this one's transport is not recorded again.
        self._token = scope_var.set(self.call.scope)

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        scope_var.reset(self._token)
        if error is None:
            return
        injected = self.directive.instead and type(error) in (TimeoutError, ConnectionError)
        failure = self._translate(error) if injected and isinstance(error, OSError) else error
        self._response, self.call.refused = None, True
        self.call.fail(failure)
        if failure is not error:
            raise failure from None

    @property
    def begun(self) -> bool:
        return self._size > 0

    def edited(self) -> tuple[str, bytes] | None:
        """The path and the body to send, if a fork has changed the request."""
        if (body := self.directive.input) is None:
            return None
        protocol = self.call.protocol
        return protocol.route(self._path, self.call.payload, body) if protocol else (self._path, body)

    def respond(self, status: int, headers: Iterable[tuple[str, str]], decode: Decode | None = None) -> None:
        """The headers came. `decode` undoes the body's content encoding."""
        self._response = WireResponse(status, kept_headers(headers), [])
        self._decode = decode
        self.call.recorder.unfinished.add(self)
        self.call.refused = status >= 400

    def feed(self, data: bytes) -> None:
        self._size += len(data)
        if self._size <= MAX_BODY_BYTES:
            self._chunks.append(data)
            self._arrivals.append(perf_counter())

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

    async def watch_async(self, body: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        try:
            async for data in body:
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
        fill_in(response, [body], [0.0], from_model=self.call.kind == "llm")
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
            started = self._started
            times_ms = [int((arrival - started) * 10_000.0) / 10 for arrival in self._arrivals]
            decoded = self._decode(chunks) if self._decode else chunks
            data = fill_in(response, decoded, times_ms, from_model=self.call.kind == "llm")
            write_response(self.call, self.call.protocol, response, data, attrs, error)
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
