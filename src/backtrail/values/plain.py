"""Encoded values as a reader sees them, without their classes."""

from typing import Any

from backtrail.jsontext import as_text
from backtrail.model.pieces import TAG


def plain(data: Any) -> Any:
    """Ordinary JSON data: records become objects, tuples lists, and live objects a short description."""
    if type(data) is list:
        return [plain(item) for item in data]
    if type(data) is not dict:
        return data
    match data.get(TAG):
        case None:
            return {key: plain(value) for key, value in data.items()}
        case "pairs":
            return {as_text(plain(key)): plain(value) for key, value in data["value"]}
        case "pydantic":
            return plain(data["value"]["fields"])
        case "array":
            return plain(data["value"]["items"])
        case "exception":
            return f"{class_name(data)}({', '.join(as_text(plain(arg)) for arg in data['value']['args'])})"
        case "opaque":
            return data.get("repr") or f"<{class_name(data)}>"
        case "cut":
            return f"<{class_name(data)}: {data['reason']}>"
        case _:
            return plain(data.get("value"))


def unrestorable(data: Any) -> str | None:
    """The first part of `data` that no replay could rebuild, described; `None` if there is none."""
    if type(data) is dict:
        match data.get(TAG):
            case "opaque":
                return f"a live {class_name(data)} object"
            case "cut":
                return f"a {class_name(data)} that was {data['reason']} to record"
            case "exception":
                return None
        data = list(data.values())
    return next(filter(None, map(unrestorable, data)), None) if type(data) is list else None


def class_name(data: dict[str, Any]) -> str:
    return str(data["type"]).rpartition(":")[2].rpartition(".")[2]
