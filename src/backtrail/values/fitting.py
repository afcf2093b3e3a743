"""Gives plain data that a person typed the types of a recorded value."""

from typing import Any

from backtrail.model.pieces import TAG
from backtrail.values.plain import class_name
from backtrail.values.scalars import restore_scalar


def fit(given: Any, recorded: Any) -> Any:
    """`given`, encoded as `recorded` is. Raises `ValueError` where it cannot be a value of that type.

    A field that `given` leaves out of a record keeps its recorded value.
    """
    if given is None:
        return None
    if isinstance(recorded, list) and isinstance(given, list) and recorded:
        return [fit(item, recorded[min(index, len(recorded) - 1)]) for index, item in enumerate(given)]
    if not isinstance(recorded, dict):
        return given
    if TAG not in recorded:
        is_object = isinstance(given, dict)
        return {key: fit(item, recorded.get(key)) for key, item in given.items()} if is_object else given
    return _typed(given, recorded)


def _typed(given: Any, recorded: dict[str, Any]) -> Any:
    value = recorded.get("value")
    match recorded[TAG], given:
        case "opaque" | "cut" | "pairs" | "http" | "exception", _:
            return given
        case "record" | "namedtuple", dict():
            return recorded | {"value": _fields(given, recorded["value"], recorded)}
        case "pydantic", dict():
            fields = _fields(given, recorded["value"]["fields"], recorded)
            return recorded | {
                "value": {"fields": fields, "set": sorted({*recorded["value"]["set"], *given})}
            }
        case ("items", list()) | ("mapping", dict()) | ("text", str()) | ("enum" | "subclass", _):
            return recorded | {"value": fit(given, value)}
        case "scalar", int() | float() if recorded["type"].startswith("builtins:"):
            return given
        case "scalar", str() | int() | float():
            try:
                restore_scalar(recorded["type"], str(given))
            except (ArithmeticError, LookupError, TypeError, ValueError):
                raise ValueError(f"{given!r} is no {class_name(recorded)}") from None
            return recorded | {"value": str(given)}
    raise ValueError(f"{given!r} cannot be made into a {class_name(recorded)}")


def _fields(given: dict[str, Any], fields: dict[str, Any], record: dict[str, Any]) -> dict[str, Any]:
    if unknown := [name for name in given if name not in fields]:
        raise ValueError(f"a {class_name(record)} has no field {unknown[0]!r}, only {', '.join(fields)}")
    return fields | {name: fit(item, fields[name]) for name, item in given.items()}
