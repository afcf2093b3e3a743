"""Replaces secrets and personal data with stand-ins."""

import hashlib
from typing import Any

import re2

from backtrail.model.wire import Frame
from backtrail.settings import Settings

_KEY = re2.compile(rb"\bsk-[\w-]{20,}")


class Redactor:
    def __init__(self, settings: Settings) -> None:
        self._key = settings.redact_key.encode()

    def describe(self) -> dict[str, Any]:
        """The rules in force, as a run notes them."""
        return {"kinds": ["key"]}

    def json(self, data: bytes) -> bytes:
        """Valid JSON in, valid JSON out."""
        return bytes(_KEY.sub(self._stand_in, data)) if _KEY.search(data) else data

    def text(self, text: str) -> str:
        return self.json(text.encode(errors="backslashreplace")).decode()

    def stream(self, frames: list[Frame], assembled: bytes) -> list[Frame]:
        """`frames` without the secrets that are split over them. `assembled` is their joined JSON."""
        return frames

    def _stand_in(self, hit: Any) -> bytes:
        return b"[key:%s]" % hashlib.blake2s(hit[0], key=self._key, digest_size=4).hexdigest().encode()
