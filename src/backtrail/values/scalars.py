"""Standard types that are fully told by one string."""

import binascii
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple


class Scalar(NamedTuple):
    to_text: Callable[[Any], str]
    from_text: Callable[[Any, str], Any]
    """Takes the class and the text."""


def _to_base64(value: bytes) -> str:
    return binascii.b2a_base64(value, newline=False).decode()


def _timedelta_parts(value: Any) -> str:
    return f"{value.days} {value.seconds} {value.microseconds}"


def _moment_to_text(value: Any) -> str:
    """`[fold]` marks the second reading of an hour that the clocks repeat."""
    zone = getattr(getattr(value, "tzinfo", None), "key", None)
    return f"{value.isoformat()}{f'[{zone}]' if zone else ''}{'[fold]' * getattr(value, 'fold', 0)}"


def _moment_from_text(cls: Any, text: str) -> Any:
    from zoneinfo import ZoneInfo

    moment, *notes = text.replace("]", "").split("[")
    value = cls.fromisoformat(moment)
    for note in notes:
        value = value.replace(fold=1) if note == "fold" else value.replace(tzinfo=ZoneInfo(note))
    return value


_BY_CONSTRUCTOR = Scalar(str, lambda cls, text: cls(text))
_BYTES = Scalar(_to_base64, lambda cls, text: cls(binascii.a2b_base64(text)))
_MOMENT = Scalar(_moment_to_text, _moment_from_text)

# Keyed by name, so that recording imports none of these modules.
SCALARS = {
    "builtins:bytes": _BYTES,
    "builtins:bytearray": _BYTES,
    "builtins:complex": _BY_CONSTRUCTOR,
    "builtins:float": _BY_CONSTRUCTOR,
    "builtins:int": Scalar(hex, lambda _, text: int(text, 16)),
    "builtins:str": Scalar(
        lambda value: value.encode("unicode_escape").decode(),
        lambda _, text: text.encode().decode("unicode_escape"),
    ),
    "datetime:date": _MOMENT,
    "datetime:datetime": _MOMENT,
    "datetime:time": _MOMENT,
    "datetime:timedelta": Scalar(_timedelta_parts, lambda cls, text: cls(*map(int, text.split()))),
    "decimal:Decimal": _BY_CONSTRUCTOR,
    "fractions:Fraction": _BY_CONSTRUCTOR,
    "pathlib:PosixPath": _BY_CONSTRUCTOR,
    "pathlib:PurePosixPath": _BY_CONSTRUCTOR,
    "pathlib:PureWindowsPath": _BY_CONSTRUCTOR,
    "pathlib:WindowsPath": _BY_CONSTRUCTOR,
    "uuid:UUID": _BY_CONSTRUCTOR,
    **{f"ipaddress:IPv{n}{kind}": _BY_CONSTRUCTOR for n in "46" for kind in ("Address", "Network")},
    **{f"pydantic.networks:{kind}Url": _BY_CONSTRUCTOR for kind in ("Any", "AnyHttp", "Http", "File")},
}

# Python 3.13 alone defines the path classes in `pathlib._local`. A script is `__mp_main__` where it is
# imported rather than run: in a spawned worker, and in the replay of one of its agents.
_SAME_MODULES = {"pathlib._local": "pathlib", "__mp_main__": "__main__"}


def type_name(cls: type) -> str:
    module = cls.__module__
    return f"{_SAME_MODULES.get(module, module)}:{cls.__qualname__}"


def restore_scalar(name: str, text: str) -> Any:
    scalar = SCALARS[name]
    module, _, attribute = name.partition(":")
    return scalar.from_text(getattr(importlib.import_module(module), attribute), text)
