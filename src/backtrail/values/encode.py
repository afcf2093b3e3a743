"""From a live value to JSON data. Nothing is consumed, and the walk is bounded."""

from collections import deque
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from math import isfinite
from types import SimpleNamespace
from typing import Any

from backtrail.interruptions import pass_on_interruption
from backtrail.jsontext import dumps
from backtrail.model.pieces import TAG
from backtrail.values import http
from backtrail.values.exceptions import is_validation_error
from backtrail.values.scalars import SCALARS, type_name

MAX_DEPTH = 100
MAX_ITEMS = 250_000
MAX_TEXT_CHARS = 32 * 2**20
_REPR_CHARS = 500
_INT_LIMIT = 10**1000
_PLAIN_DEPTH = 12
_FLAT = frozenset({str, int, bool, type(None)})
_SIMPLE_BASES: dict[type, Any] = {str: str.__str__, int: int.__int__, float: float.__float__}
_FRAMEWORKS = ("agents.", "langchain", "langgraph.", "mcp.", "pydantic_ai.")


def dump(value: Any) -> bytes:
    """`value` as JSON text."""
    try:
        if type(value) in _FLAT or _is_plain(value):
            data = dumps(value)
            if len(data) <= MAX_TEXT_CHARS:
                return data
        return dumps(_Encoder().encode(value))
    except (ValueError, RuntimeError) as error:
        pass_on_interruption(error)
        # Lone surrogates, endless integers and changes by another thread are too rare to check for.
        return dumps(_SurrogateEncoder().encode(value))


def _is_plain(value: Any) -> bool:
    """Whether `value` is JSON data as it stands, and so needs no copy. Most values are."""
    level, depth, items_left = [value], 0, MAX_ITEMS
    while level:
        below = []
        for node in level:
            cls = type(node)
            if cls is dict:
                for key in node:
                    if type(key) is not str or key == TAG:
                        return False
                node = node.values()
            elif cls is not list:
                if cls is float and isfinite(node):
                    continue
                return False
            items_left -= len(node)
            if items_left < 0:
                return False
            for item in node:
                if type(item) not in _FLAT:
                    below.append(item)
        level, depth = below, depth + 1
        # This also ends a cycle.
        if depth > _PLAIN_DEPTH:
            return False
    return True


def encode(value: Any) -> Any:
    """`value` as JSON data."""
    return _SurrogateEncoder().encode(value)


class opaque:
    """Wraps a live object, such as `self`, so that only its type is recorded."""

    __slots__ = ("cls",)

    def __init__(self, value: object) -> None:
        self.cls = value if isinstance(value, type) else type(value)


class _Encoder:
    __slots__ = ("_items_left", "_open")

    def __init__(self) -> None:
        self._items_left = MAX_ITEMS
        self._open: list[int] = []

    def encode(self, value: Any) -> Any:
        cls = type(value)
        if cls is str:
            return value if len(value) <= MAX_TEXT_CHARS else _cut(cls, "too large")
        if value is None or cls is bool or (cls is int and -_INT_LIMIT < value < _INT_LIMIT):
            return value
        if cls is float and isfinite(value):
            return value
        if id(value) in self._open:
            return _cut(cls, "cyclic")
        if len(self._open) >= MAX_DEPTH:
            return _cut(cls, "too deep")
        self._open.append(id(value))
        try:
            if cls is dict:
                return self._dict(value)
            return self._items(value) if cls is list else self._typed(value, cls)
        except Exception as error:
            pass_on_interruption(error)
            # The value's own code failed, or another thread changed it under us.
            return _cut(cls, "unreadable")
        finally:
            self._open.pop()

    def _fits(self, container: Any) -> bool:
        self._items_left -= len(container)
        return self._items_left >= 0

    def _items(self, items: Any) -> Any:
        return list(map(self.encode, items)) if self._fits(items) else _cut(type(items), "too large")

    def _dict(self, mapping: dict[Any, Any]) -> Any:
        if not self._fits(mapping):
            return _cut(type(mapping), "too large")
        encoded, encode = {}, self.encode
        for key, value in mapping.items():
            if type(key) is not str or key == TAG:
                return self._pairs(mapping)
            encoded[key] = encode(value)
        return encoded

    def _pairs(self, mapping: dict[Any, Any]) -> Any:
        return {
            TAG: "pairs",
            "value": [[self.encode(key), self.encode(item)] for key, item in mapping.items()],
        }

    def _typed(self, value: Any, cls: type) -> Any:
        name = type_name(cls)
        if cls is bytes or cls is bytearray:
            if len(value) > MAX_TEXT_CHARS:
                return _cut(cls, "too large")
            # As text where that is possible, since base64 would hide a secret from the redactor.
            with suppress(UnicodeDecodeError):
                return {TAG: "text", "type": name, "value": value.decode()}
        if scalar := SCALARS.get(name):
            return {TAG: "scalar", "type": name, "value": self.encode(scalar.to_text(value))}
        if cls is opaque:
            return {TAG: "opaque", "type": type_name(value.cls)}
        if name.startswith(_FRAMEWORKS) and ("Context" in cls.__name__ or "Runtime" in cls.__name__):
            return {TAG: "opaque", "type": name}
        if parts := self._collection(value) or self._record(value) or self._of_library(value, name):
            return {TAG: parts[0], "type": name, "value": parts[1]}
        return {TAG: "opaque", "type": name, "repr": _repr(value)}

    def _collection(self, value: Any) -> tuple[str, Any] | None:
        if isinstance(value, Enum):
            return "enum", self.encode(value.value)
        if isinstance(value, set | frozenset):
            items = self._items(value)
            return "items", sorted(items, key=repr) if isinstance(items, list) else items
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return "namedtuple", self._dict(dict(zip(value._fields, value, strict=True)))
        if isinstance(value, tuple | list | deque):
            return "items", self._items(value)
        if isinstance(value, dict):
            return "mapping", self._dict(value)
        for base, convert in _SIMPLE_BASES.items():
            if isinstance(value, base):
                return "subclass", self.encode(convert(value))
        return None

    def _record(self, value: Any) -> tuple[str, Any] | None:
        cls: Any = type(value)
        if isinstance(value, BaseException):
            return "exception", self._exception(value)
        if hasattr(cls, "__pydantic_fields__") and hasattr(cls, "model_construct"):
            fields = self._dict(vars(value) | (value.__pydantic_extra__ or {}))
            return "pydantic", {"fields": fields, "set": sorted(value.model_fields_set)}
        if (names := record_fields(cls)) is not None:
            return "record", self._dict(
                {name: getattr(value, name) for name in names if hasattr(value, name)}
            )
        return ("record", self._dict(vars(value))) if cls is SimpleNamespace else None

    def _exception(self, error: Any) -> dict[str, Any]:
        cls = type(error)
        args: Any
        if is_validation_error(cls):
            args = (error.title, error.errors(include_url=False))
        else:
            args = OSError.__reduce__(error)[1] if isinstance(error, OSError) else error.args
        state = {key: item for key, item in vars(error).items() if not key.startswith("__")}
        parts = {"args": self._items(args), "state": self._dict(state)}
        if cls.__module__ != "builtins":
            parts["bases"] = [type_name(base) for base in cls.__mro__[1:] if issubclass(base, BaseException)]
            with suppress(Exception):
                parts["text"] = self.encode(str(error))
        if error.__cause__ is not None:
            parts["cause"] = self.encode(error.__cause__)
        return parts

    def _of_library(self, value: Any, name: str) -> tuple[str, Any] | None:
        if name in http.RESPONSES:
            return "http", self._dict(http.response_parts(value))
        if name in http.REQUESTS:
            return "http", self._dict(http.request_parts(value))
        if (
            name.startswith("numpy:")
            and getattr(value, "dtype", None) is not None
            and value.dtype.kind in "biufU"
        ):
            if value.size > self._items_left:
                return None
            return "array", {
                "dtype": value.dtype.str,
                "shape": list(value.shape),
                "items": self.encode(value.tolist()),
            }
        return None


class _SurrogateEncoder(_Encoder):
    def encode(self, value: Any) -> Any:
        if type(value) is str and not _is_unicode(value):
            return {TAG: "scalar", "type": "builtins:str", "value": SCALARS["builtins:str"].to_text(value)}
        return super().encode(value)

    def _dict(self, mapping: dict[Any, Any]) -> Any:
        if all(_is_unicode(key) for key in mapping if type(key) is str):
            return super()._dict(mapping)
        return self._pairs(mapping)


@lru_cache(maxsize=512)
def record_fields(cls: type) -> list[str] | None:
    """The fields of a dataclass, an attrs class or a msgspec struct."""
    if hasattr(cls, "__dataclass_fields__"):
        import dataclasses

        return [field.name for field in dataclasses.fields(cls)]
    if hasattr(cls, "__attrs_attrs__"):
        return [field.name for field in cls.__attrs_attrs__]
    return list(cls.__struct_fields__) if hasattr(cls, "__struct_fields__") else None


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _cut(cls: type, reason: str) -> dict[str, str]:
    return {TAG: "cut", "type": type_name(cls), "reason": reason}


def _repr(value: object) -> str | None:
    try:
        return repr(value)[:_REPR_CHARS].encode(errors="backslashreplace").decode()
    except Exception as error:
        pass_on_interruption(error)
        return None
