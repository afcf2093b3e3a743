"""Wraps any kind of function in an operation, keeping its kind, its signature and its laziness."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from backtrail.record import drivers
from backtrail.record.drivers import Args, Function, Kwargs, Operation

Opener = Callable[[Args, Kwargs], Operation | None]
"""Makes the operation for one call, or answers `None` if the call is not recorded."""


def calls(is_kind: Callable[[Any], bool], function: Function) -> bool:
    """One of `inspect`'s tests of a function, which by themselves do not look at an object's `__call__`."""
    return is_kind(function) or is_kind(type(function).__call__)


def wrap(function: Function, open_operation: Opener) -> Function:
    if calls(inspect.isasyncgenfunction, function):
        wrapper = _wrap_async_generator(function, open_operation)
    elif calls(inspect.isgeneratorfunction, function):
        wrapper = _wrap_generator(function, open_operation)
    elif calls(inspect.iscoroutinefunction, function):
        wrapper = _wrap_coroutine(function, open_operation)
    else:
        wrapper = _wrap_function(function, open_operation)
    return functools.update_wrapper(wrapper, function)


def _wrap_function(function: Function, open_operation: Opener) -> Function:
    drive = drivers.drive

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        operation = open_operation(args, kwargs)
        return function(*args, **kwargs) if operation is None else drive(operation, function, args, kwargs)

    return wrapper


def _wrap_coroutine(function: Function, open_operation: Opener) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        if (operation := open_operation(args, kwargs)) is None:
            return await function(*args, **kwargs)
        return await drivers.drive_async(operation, function, args, kwargs)

    return wrapper


def _wrap_generator(function: Function, open_operation: Opener) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if (operation := open_operation(args, kwargs)) is None:
            return (yield from function(*args, **kwargs))
        return (yield from drivers.drive_generator(operation, function, args, kwargs))

    return wrapper


def _wrap_async_generator(function: Function, open_operation: Opener) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        if (operation := open_operation(args, kwargs)) is None:
            generator = function(*args, **kwargs)
        else:
            generator = drivers.drive_async_generator(operation, function, args, kwargs)
        resume, argument = generator.asend, None
        while True:
            try:
                item = await resume(argument)
            except StopAsyncIteration:
                return
            try:
                resume, argument = generator.asend, (yield item)
            except GeneratorExit:
                await generator.aclose()
                raise
            except BaseException as thrown:
                resume, argument = generator.athrow, thrown

    return wrapper
