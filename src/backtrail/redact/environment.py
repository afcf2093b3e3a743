"""Secrets that the process was given, which are known by value and so are found in any surroundings."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

from backtrail.jsontext import dumps
from backtrail.redact.escapes import Flat
from backtrail.redact.labels import NOT_CREDENTIALS, is_placeholder
from backtrail.redact.rule import Rule
from backtrail.redact.stand_ins import NUMBER

MIN_CHARS = 8
MAX_CHARS = 4096
MAX_VALUES = 256
_ENDINGS = (
    "key",
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "_pass",
    "_pwd",
    "_pat",
    "credentials",
    "_auth",
)

variables: Mapping[Any, Any] = getattr(os.environ, "_data", os.environ)
"""The dictionary behind `os.environ`, which compares fifty times faster."""


def secret_variables() -> dict[str, str]:
    return {name: value.strip() for name, value in os.environ.copy().items() if _is_secret(name, value)}


def secret_flags() -> list[str]:
    """The values of secret-looking flags on the command line."""
    flags = []
    for word, following in pairwise([*sys.orig_argv, ""]):
        name, equals, value = word.partition("=")
        # `--key` and `--sort-key` more often name a field.
        if name.startswith("--") and not name.endswith(("--key", "sort-key")):
            flags.append((name, value if equals else following))
    return [value for name, value in flags if _is_secret(name, value)]


def _is_secret(name: str, value: str) -> bool:
    name, value = name.lower().replace("-", "_").rstrip("_0123456789"), value.strip()
    if not (name.removesuffix("s").endswith(_ENDINGS) or name.endswith(_ENDINGS) or "secret_key" in name):
        return False
    if not MIN_CHARS <= len(value) <= MAX_CHARS or not value.replace("\n", "").isprintable():
        return False
    if name.endswith("tokens") or value.startswith(("--", "~/", "./")) or os.path.exists(value):
        return False
    if len(value) >= 20 and value.replace("-", "").isalnum() and not value.islower():
        return "public" not in name
    return not (is_plain_word(value) or is_placeholder(value) or re.search(NOT_CREDENTIALS, name))


def is_plain_word(value: str) -> bool:
    """Replacing every `postgres` or `not-needed` would wreck a run and protect nothing."""
    return len(value) < 16 and value.replace("-", "").replace("_", "").isalpha() and value[1:].islower()


def rule_for(value: str, *, whole_word: bool = False) -> Rule:
    # A backslash and the letter after it may be read as an escape, so neither can be in the trigger.
    longest = max(re.split(r"\\+.?", value), key=len) if "\\" in value else value
    return Rule("env", "".join(map(_spellings, longest)) or r"\\", partial(_find, value, whole_word))


def _spellings(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    if character in '"\n':
        return r'(?:\\+["n]|[\n\xf6-\xff])'
    encoded = "".join(f"\\x{byte:02x}" for byte in character.encode())
    return rf"(?:\\*{encoded}|(?:\\+u....){{1,2}})"


def _find(value: str, whole_word: bool, flat: Flat) -> Iterator[tuple[int, int, str]]:
    escaped = dumps(value)[1:-1]
    pattern = re.escape(Flat(escaped, 0, len(escaped)).text).replace(b"\xf6", rb"[\xf6-\xff]")
    if re.fullmatch(NUMBER, value):
        pattern = rb"(?<![\w.])%s(?!\w|\.\d)" % pattern
    elif whole_word:
        pattern = rb"(?:(?<![^\W_])|(?<=%%\w\w))%s(?![^\W_])" % pattern
    for hit in re.finditer(pattern, flat.text):
        yield *hit.span(), value
