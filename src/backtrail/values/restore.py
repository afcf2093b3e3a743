"""From JSON data back to a live value. Only classes that the program has already loaded are used."""

import sys
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import cache
from types import SimpleNamespace
from typing import Any

from backtrail.model.pieces import TAG
from backtrail.values import http
from backtrail.values.encode import record_fields
from backtrail.values.exceptions import build_exception, is_validation_error, stand_in_class
from backtrail.values.plain import plain, unrestorable
from backtrail.values.scalars import restore_scalar, type_name


class UnrestorableError(Exception):
    """The recording does not hold enough to rebuild a value, or its class is not loaded."""


def restore(data: Any) -> Any:
    # A function that defines a class makes a new one each time it runs.
    _loaded_class.cache_clear()
    return _restore(data)


def _restore(data: Any) -> Any:
    if type(data) is list:
        return [_restore(item) for item in data]
    if type(data) is not dict:
        return data
    kind = data.get(TAG)
    if kind is None:
        return {key: _restore(value) for key, value in data.items()}
    if kind == "pairs":
        return {_restore(key): _restore(value) for key, value in data["value"]}
    if kind in ("opaque", "cut"):
        raise UnrestorableError(unrestorable(data))
    try:
        if kind == "scalar":
            return restore_scalar(data["type"], data["value"])
        if kind == "text":
            return (bytearray if data["type"] == "builtins:bytearray" else bytes)(data["value"].encode())
        if kind == "exception":
            return _exception(data["type"], data["value"])
        return _BUILDERS[kind](_loaded_class(data["type"]), data["value"])
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UnrestorableError(f"a {data.get('type')} that cannot be rebuilt ({error})") from error


@cache
def _loaded_class(name: str) -> type:
    module, _, qualname = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        # `vars`, because a module's `__getattr__` may import.
        found = vars(found).get(part) if hasattr(found, "__dict__") else None
    if isinstance(found, type):
        return found
    # A class made inside a function, or a generic's instantiation, has no place in its module.
    pending, seen = [object], set()
    while pending:
        for cls in reversed(type.__subclasses__(pending.pop())):
            if id(cls) not in seen:
                if cls.__qualname__ == qualname and type_name(cls) == name:
                    return cls
                seen.add(id(cls))
                pending.append(cls)
    raise UnrestorableError(f"a {name}, a class that the program has not imported by this point")


def _require(condition: object, what: str) -> None:
    """A file must not make us call any class that it likes."""
    if not condition:
        raise TypeError(f"it is not {what}")


def _items(cls: Any, value: Any) -> Any:
    _require(issubclass(cls, tuple | list | set | frozenset | deque), "a collection")
    return cls(_restore(value))


def _namedtuple(cls: Any, value: Any) -> Any:
    _require(issubclass(cls, tuple), "a named tuple")
    return cls._make(_restore(value).values())


def _mapping(cls: Any, value: Any) -> Any:
    _require(issubclass(cls, dict), "a dict")
    return cls(None, _restore(value)) if issubclass(cls, defaultdict) else cls(_restore(value))


def _enum(cls: Any, value: Any) -> Any:
    _require(issubclass(cls, Enum), "an enum")
    return cls(_restore(value))


def _record(cls: Any, value: Any) -> Any:
    _require(cls is SimpleNamespace or record_fields(cls) is not None, "a dataclass")
    if cls is SimpleNamespace or hasattr(cls, "__struct_fields__"):
        return cls(**_restore(value))
    record = object.__new__(cls)
    for name, field in _restore(value).items():
        object.__setattr__(record, name, field)
    return record


def _pydantic(cls: Any, value: Any) -> Any:
    _require(hasattr(cls, "__pydantic_fields__"), "a Pydantic model")
    return cls.model_construct(_fields_set=set(value["set"]), **_restore(value["fields"]))


def _subclass(cls: Any, value: Any) -> Any:
    base: Any = type(simple := _restore(value))
    _require(base in (str, int, float) and issubclass(cls, base), "text or a number")
    # A compiled subclass, such as NumPy's, must be made by its own constructor.
    return cls(simple) if cls.__module__ == "numpy" else base.__new__(cls, simple)


def _http(cls: Any, value: Any) -> Any:
    parts = _restore(value)
    if type_name(cls) in http.REQUESTS:
        return cls(parts["method"], parts["url"])
    _require(type_name(cls) in http.RESPONSES, "an HTTP response")
    return http.build_response(cls, parts)


def _array(cls: Any, value: Any) -> Any:
    numpy = sys.modules["numpy"]
    array = numpy.array(_restore(value["items"]), value["dtype"]).reshape(value["shape"])
    return array if cls is numpy.ndarray else array[()]


def _exception(name: str, value: Any) -> BaseException:
    """An exception is worth having even where a part of it, or its very class, cannot be had."""
    args = restore_loosely(value["args"])
    try:
        cls: Any = _loaded_class(name)
    except UnrestorableError:
        bases = [base for base in map(_exception_class, value.get("bases", ())) if base]
        cls = stand_in_class(name, bases, restore_loosely(value.get("text", "")))
    _require(issubclass(cls, BaseException), "an exception")
    error: BaseException = (
        cls.from_exception_data(*args) if is_validation_error(cls) else build_exception(cls, args)
    )
    vars(error).update(restore_loosely(value["state"]))
    if isinstance(cause := restore_loosely(value.get("cause")), BaseException):
        error.__cause__ = cause
    return error


def _exception_class(name: str) -> type[BaseException] | None:
    with suppress(UnrestorableError):
        if issubclass(cls := _loaded_class(name), BaseException):
            return cls
    return None


def restore_loosely(data: Any) -> Any:
    """With a description in place of each part that cannot be rebuilt."""
    if type(data) is list:
        return [restore_loosely(item) for item in data]
    if type(data) is dict and TAG not in data:
        return {key: restore_loosely(item) for key, item in data.items()}
    try:
        return _restore(data)
    except UnrestorableError:
        return plain(data)


_BUILDERS: dict[str, Callable[[Any, Any], Any]] = {
    "items": _items,
    "namedtuple": _namedtuple,
    "mapping": _mapping,
    "enum": _enum,
    "record": _record,
    "pydantic": _pydantic,
    "subclass": _subclass,
    "http": _http,
    "array": _array,
}
