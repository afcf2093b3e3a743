"""Tells the program's own exceptions from failures of the recording code that they interrupt."""

from inspect import getargvalues
from types import FrameType


def pass_on_interruption(error: BaseException) -> None:
    """Raise `error` again if a signal handler raised it, as one that enforces a deadline does."""
    outer = error.__traceback__
    while outer and (inner := outer.tb_next):
        if _was_given(inner.tb_frame, outer.tb_frame):
            raise error
        outer = inner


def _was_given(called: FrameType, caller: FrameType) -> bool:
    """Only a signal handler, of whatever kind, is passed the frame that it seems to be called from."""
    names, rest, _, held = getargvalues(called)
    more = held.get(rest or "")
    return any(value is caller for value in (*map(held.get, names), *(more if type(more) is tuple else ())))
