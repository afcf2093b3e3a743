"""Thin drivers that take a function, a coroutine or a generator through one attempt at the seam."""

import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator
from types import CoroutineType
from typing import Any, Protocol

from backtrail import values
from backtrail.jsontext import loads
from backtrail.model.pieces import TAG
from backtrail.record.context import Scope, scope_var, using
from backtrail.record.seam import Call, Directive
from backtrail.values.encode import MAX_ITEMS
from backtrail.values.restore import restore_loosely

Function = Callable[..., Any]
Args = tuple[Any, ...]
Kwargs = dict[str, Any]

_PERFORM = Directive()
_POLL_S = 0.001


class Operation(Protocol):
    """A step, a span or a whole run."""

    scope: Scope

    def begin(self) -> Directive | None: ...
    def end(self, result: Any, attrs: dict[str, Any] = ...) -> None: ...
    def fail(self, error: BaseException, items: list[Any] | None = ...) -> None: ...


def drive(operation: Operation, function: Function, args: Args, kwargs: Kwargs) -> Any:
    directive = operation.begin()
    if directive is not None and directive.awaited:
        return _awaited(operation, directive, function, args, kwargs)
    token = scope_var.set(operation.scope)
    try:
        if directive is None:
            result = function(*args, **kwargs)
        else:
            wait(directive)
            result = _start(directive, function, args, kwargs)
            result = result if type(result) is CoroutineType else _altered(directive, result)
    except BaseException as error:
        operation.fail(error)
        raise
    finally:
        scope_var.reset(token)
    if type(result) is CoroutineType:
        # A plain decorator on an `async def`: the work is still to come.
        return _awaited(operation, Directive(alter=(directive or _PERFORM).alter), lambda: result, (), {})
    operation.end(result)
    return result


def _awaited(
    operation: Operation, directive: Directive, function: Function, args: Args, kwargs: Kwargs
) -> Any:
    if isinstance(operation, Call):
        operation.note_awaited()
    return drive_async(operation, function, args, kwargs, begun=directive)


async def drive_async(
    operation: Operation, function: Function, args: Args, kwargs: Kwargs, *, begun: Directive | None = None
) -> Any:
    directive = begun or operation.begin() or _PERFORM
    try:
        with using(operation.scope):
            await wait_async(directive)
            started = _start(directive, function, args, kwargs)
            result = _altered(directive, started if directive.instead else await started)
    except BaseException as error:
        operation.fail(error)
        raise
    operation.end(result)
    return result


def drive_generator(
    operation: Operation, function: Function, args: Args, kwargs: Kwargs
) -> Generator[Any, Any, Any]:
    with _Items(operation) as items:
        wait(items.directive)
        started = _start(items.directive, function, args, kwargs)
        generator = _yield_each(started) if items.directive.instead else started
        resume, argument = generator.send, None
        while True:
            try:
                item = items.resuming(resume, argument)
            except StopIteration as stop:
                return stop.value
            try:
                resume, argument = generator.send, (yield items.add(item))
            except GeneratorExit:
                items.resuming(generator.close)
                raise
            except BaseException as thrown:
                resume, argument = generator.throw, thrown


async def drive_async_generator(
    operation: Operation, function: Function, args: Args, kwargs: Kwargs
) -> AsyncGenerator[Any, Any]:
    with _Items(operation) as items:
        await wait_async(items.directive)
        started = _start(items.directive, function, args, kwargs)
        generator = _yield_each_async(started) if items.directive.instead else started
        resume, argument = generator.asend, None
        while True:
            try:
                item = await items.resuming_async(resume(argument))
            except StopAsyncIteration:
                return
            try:
                resume, argument = generator.asend, (yield items.add(item))
            except GeneratorExit:
                await items.resuming_async(generator.aclose())
                raise
            except BaseException as thrown:
                resume, argument = generator.athrow, thrown


def wait(directive: Directive) -> None:
    if directive.wait_s:
        for seconds in _naps(directive):
            time.sleep(seconds)


async def wait_async(directive: Directive) -> None:
    if directive.wait_s:
        import asyncio

        for seconds in _naps(directive):
            await asyncio.sleep(seconds)


def _naps(directive: Directive) -> Iterator[float]:
    if directive.ready is None:
        yield directive.wait_s
        return
    deadline = time.monotonic() + directive.wait_s
    while not directive.ready() and time.monotonic() < deadline:
        yield _POLL_S


def _start(directive: Directive, function: Function, args: Args, kwargs: Kwargs) -> Any:
    if directive.instead:
        return directive.instead()
    if directive.input is None:
        return function(*args, **kwargs)
    import inspect

    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.arguments.update(directive.input)
    return function(*bound.args, **bound.kwargs)


def _altered(directive: Directive, result: Any) -> Any:
    return directive.alter(result) if directive.alter else result


class _Items:
    """One attempt at a generator. Its scope holds only while the generator itself runs."""

    def __init__(self, operation: Operation) -> None:
        self._operation = operation
        self._kind = operation.kind if isinstance(operation, Call) else None
        self._scope: Any = operation.scope
        self._items: list[Any] = []
        self.directive = operation.begin() or _PERFORM

    def __enter__(self) -> "_Items":
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if self._kind == "llm" or all(isinstance(item, str) for item in self._items):
            self._redact_across_items()
        if error is None or isinstance(error, GeneratorExit):
            self._operation.end(self._items, {"generator": True, "incomplete": error is not None})
        else:
            self._operation.fail(error, self._items)

    def _redact_across_items(self) -> None:
        recorder = self._operation.scope.recorder
        redactor, chunks = recorder.content.redactor, list(self._items)
        try:
            if self._kind == "tool":
                changed = redactor.items(chunks)
            else:
                chunks = [loads(values.dump(item)) for item in chunks]
                changed = redactor.chunks(chunks)
            for index in changed:
                self._items[index] = restore_loosely(chunks[index])
        except Exception as bug:
            recorder.swallow(bug)

    def add(self, item: Any) -> Any:
        # One more than can be stored is enough to mark the whole as too large.
        if len(self._items) <= MAX_ITEMS:
            self._items.append(_as_it_is_now(item))
        return item

    def resuming(self, resume: Function, *arguments: Any) -> Any:
        with using(self._scope):
            try:
                return resume(*arguments)
            finally:
                # The generator may be paused inside a span of its own.
                self._scope = scope_var.get()

    async def resuming_async(self, resumed: Any) -> Any:
        with using(self._scope):
            try:
                return await resumed
            finally:
                self._scope = scope_var.get()


def _as_it_is_now(item: Any) -> Any:
    """A copy of plain data, which a generator often changes and yields again."""
    if type(item) in (dict, list) and TAG.encode() not in (data := values.dump(item)):
        return loads(data)
    return item


def _yield_each(items: Iterable[Any]) -> Generator[Any, Any, None]:
    for item in items:  # noqa: UP028 - `yield from` would pass `send` on to a list's iterator
        yield item


async def _yield_each_async(items: Iterable[Any]) -> AsyncGenerator[Any, Any]:
    for item in items:
        yield item
