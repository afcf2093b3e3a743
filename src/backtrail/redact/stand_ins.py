"""What takes a value's place, and how it is recognised without the key.

No stand-in needs escaping in JSON, and that of a number is a number. Those made of digits come from a
range that nobody is issued, and end in check digits that tell them from the ids around them.
"""

import re
from binascii import crc32
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from backtrail.redact.checksums import is_china_id, is_luhn, is_taiwan_id
from backtrail.redact.engine import Search, compiled

SECRET_KINDS = frozenset({"secret", "key", "password", "private_key", "env"})
"""Credentials, as opposed to personal data. All get a stand-in of the kind `secret`, so that a value has
the same one whichever rule found it."""

NUMBER = r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"
_NUMBERED_KINDS = ("secret", "phone", "national_id", "custom")


class StandIn(NamedTuple):
    start: int
    end: int
    kind: str
    """`secret`, `email`, `phone`, `card`, `national_id`, a pattern's name, or `custom` for its numbers."""
    text: str


def make_stand_in(kind: str, value: str, digest: bytes, *, keep_shape: bool = True) -> str:
    """The stand-in for `value`, whose keyed hash is `digest`."""
    kind = "secret" if kind in SECRET_KINDS else kind
    digits = f"{int.from_bytes(digest) % 10**20:020}"
    if kind == "email":
        return f"redacted-{digest[:6].hex()}@example.com"
    if keep_shape and kind in _SHAPERS and (shaped := _SHAPERS[kind](value, digits)):
        return shaped
    if keep_shape and re.fullmatch(NUMBER, value):
        mark = _NUMBERED_KINDS.index(kind if kind in _NUMBERED_KINDS else "custom")
        return _sealed(f"999{mark}{digits[:8]}", 3)
    return f"redacted-{kind}-{digest[:6].hex()}"


def _card(value: str, digits: str) -> str:
    number = _completed(_sealed("8999" + digits[:9], 2), is_luhn)
    separator = next((mark for mark in " -" if mark in value), "")
    return separator.join(number[start : start + 4] for start in range(0, 16, 4))


def _phone(value: str, digits: str) -> str | None:
    if value.startswith("+"):
        return "+" + _sealed("999" + digits[:9], 2)
    if re.fullmatch(r"1[3-9]\d([ -]?\d{4}){2}", value):
        return _sealed("154" + digits[:7], 1)
    if value.isdigit():
        return None
    # North America keeps every area code with a 9 in the middle for a future, longer plan.
    area, exchange = (2 + int(digits[start : start + 3]) % 8 for start in (10, 13))
    number = _sealed(f"{area}9{digits[0]}{exchange}{digits[1:6]}", 1)
    return f"{number[:3]}-{number[3:6]}-{number[6:]}"


def _national_id(value: str, digits: str) -> str | None:
    if len(value) == 18:
        born = f"19{digits[4:6]}{1 + int(digits[6:9]) % 12:02}{1 + int(digits[9:12]) % 28:02}"
        # One order number in eleven would need the check character X, which no JSON number can hold.
        stems = (f"99{digits[:4]}{born}{digits[12:14]}{order}" for order in (digits[14], *"01"))
        return next(filter(None, (_completed(stem, is_china_id) for stem in stems)))
    if value[0].isalpha():
        return _completed("Z0" + digits[:7], is_taiwan_id)
    if "-" in value:
        return f"9{digits[:2]}-{int(digits[2]) % 5}{digits[3]}-{digits[4:8]}"
    return None


_SHAPERS = {"card": _card, "phone": _phone, "national_id": _national_id}


def _sealed(digits: str, places: int) -> str:
    return f"{digits}{crc32(digits.encode()) % 10**places:0{places}}"


def _is_sealed(digits: str, places: int) -> bool:
    return _sealed(digits[:-places], places) == digits


def _completed(stem: str, is_valid: Callable[[str], bool]) -> str:
    return next((stem + digit for digit in "0123456789" if is_valid(stem + digit)), "")


# By group name: the kind, the pattern, and a check of the text without its separators.
_NUMERIC: dict[str, tuple[str, str, Callable[[str], bool]]] = {
    "card": ("card", r"8999(?:[ -]?\d{4}){3}", lambda text: is_luhn(text) and _is_sealed(text[:-1], 2)),
    "world": ("phone", r"\+999\d{11}", lambda text: _is_sealed(text[1:], 2)),
    "mobile": ("phone", r"154\d{8}", lambda text: _is_sealed(text, 1)),
    "america": ("phone", r"[2-9]9\d-\d{3}-\d{4}", lambda text: _is_sealed(text, 1)),
    "china": ("national_id", r"99\d{4}19\d\d[01]\d[0-2]\d{5}", is_china_id),
    "taiwan": ("national_id", r"Z0\d{8}", is_taiwan_id),
    "ssn": ("national_id", r"9\d\d-[0-4]\d-\d{4}", bool),
    "number": ("", r"999[0-3]\d{11}", lambda text: _is_sealed(text, 3)),
}
_WORDED = r"redacted-(?:[0-9a-f]{12}@example\.com|(?P<kind>[a-z][a-z0-9_]{0,39})-[0-9a-f]{12})"
# A number is no part of a float or a hash, but may follow an escape that ends in a digit, or a country code.
_NUMBER_START = (
    r"(?:(?<!\d)(?<!\d\.)(?<![0-9a-f][a-f])|(?<=\\u[0-9a-fA-F]{4})|(?<=86)(?<!\d86)|(?<=0086)|(?=[+Z]))"
)
_GROUPS = "|".join(f"(?P<{name}>{shape[1]})" for name, shape in _NUMERIC.items())
_ANY = rf"(?a)(?=[r+Z1-9])(?:{_WORDED}|{_NUMBER_START}(?:{_GROUPS})(?![0-9a-f]|\.\d))"


@cache
def _hint() -> Search:
    return Search("|".join(["redacted-", *(shape[1] for shape in _NUMERIC.values())]))


def find_stand_ins(text: str) -> list[StandIn]:
    """The stand-ins in plain text or JSON text, in order."""
    if not _hint().first(text.encode(errors="replace")):
        return []
    hits = re.finditer(_ANY, text)
    return [StandIn(*hit.span(), kind, hit[0]) for hit in hits if (kind := _kind_of(hit, hit[0]))]


def stand_in_spans(data: bytes) -> list[tuple[int, int]]:
    if not _hint().first(data):
        return []
    return [hit.span() for hit in compiled(_ANY).finditer(data) if _kind_of(hit, hit[0].decode())]


def _kind_of(hit: re.Match[Any], text: str) -> str | None:
    if hit.lastgroup not in _NUMERIC:
        return text.split("-")[1] if hit["kind"] else "email"
    kind, _, is_valid = _NUMERIC[hit.lastgroup]
    if not is_valid(text.replace("-", "").replace(" ", "")):
        return None
    return kind or _NUMBERED_KINDS[int(text[3])]
