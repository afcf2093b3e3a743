"""How a framework is hooked, so that a version which no longer fits never breaks the program."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from backtrail.capture import unfit
from backtrail.capture.patching import Function
from backtrail.interruptions import pass_on_interruption
from backtrail.record.context import current_scope

T = TypeVar("T")
Proceed = Callable[[], Any]
Original = functools.partial[Any]
"""The library's own function, with the arguments that it was called with."""


def hook(owner: Any, name: str) -> Callable[[Callable[..., Proceed | None]], None]:
    """Decorates `adapt(scope, original, *args, **kwargs)`, which is asked about each recorded call.

    It answers with what to call in place of `original`, or with `None` to leave the call alone. It reads
    all that it needs of the library's objects before it answers, and performs nothing: if it fails, the
    run is marked and the call goes ahead unrecorded.
    """
    function = getattr(owner, name)
    module = getattr(owner, "__module__", None) or owner.__name__

    def apply(adapt: Callable[..., Proceed | None]) -> None:
        def adapted(*args: Any, **kwargs: Any) -> Any:
            original = functools.partial(function, *args, **kwargs)
            proceed = None
            if scope := current_scope():
                try:
                    proceed = adapt(scope, original, *args, **kwargs)
                except Exception as error:
                    pass_on_interruption(error)
                    unfit.mark_run(scope.recorder, unfit.misfit(module, error))
            return (proceed or original)()

        async def adapted_async(*args: Any, **kwargs: Any) -> Any:
            return await adapted(*args, **kwargs)

        wrapper: Function = adapted_async if inspect.iscoroutinefunction(function) else adapted
        setattr(owner, name, functools.update_wrapper(wrapper, function))

    return apply


def altered(original: T, **attributes: Any) -> T:
    """A shallow copy for one call. The program's own object stays as it is, and its `__copy__` unused."""
    copy = object.__new__(type(original))
    vars(copy).update(vars(original), **attributes)
    return copy


class Overlay:
    """An object with one method replaced. Whatever else a later version of the library asks of it works."""

    def __init__(self, original: object, **methods: Function) -> None:
        vars(self).update(methods, _original=original)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)
