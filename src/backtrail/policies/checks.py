"""Checks a policy's settings where they are written, and not at the first failure in production."""

import math
from collections.abc import Callable

from backtrail.errors import BacktrailError

Errors = type[Exception] | tuple[type[Exception], ...] | Callable[[Exception], bool]
"""Which errors a policy acts on: a class, a tuple of classes or a predicate."""


def check_count(setting: str, value: object, *, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise BacktrailError(f"{setting} must be a whole number, {least} or more, not {value!r}.")


def check_amount(setting: str, value: object, unit: str = "seconds", *, zero_ok: bool = False) -> None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or value < 0 or (value == 0 and not zero_ok):  # type: ignore[operator]
        bound = "0 or more" if zero_ok else "above 0"
        raise BacktrailError(f"{setting} must be a number of {unit}, {bound}, not {value!r}.")


def check_errors(setting: str, errors: object) -> None:
    if callable(errors) and not isinstance(errors, type):
        return
    classes = errors if isinstance(errors, tuple) else (errors,)
    if not all(isinstance(cls, type) and issubclass(cls, Exception) for cls in classes):
        raise BacktrailError(
            f"{setting} must be an exception class, a tuple of them, or a function that takes the "
            f"exception and returns a bool, not {errors!r}."
        )


def is_among(error: Exception, errors: Errors) -> bool:
    return isinstance(error, errors) if isinstance(errors, type | tuple) else bool(errors(error))
