"""All that a model has read so far, and whether an id or a figure is in it or follows from it."""

import re
import unicodedata
from collections import deque
from collections.abc import Iterator
from itertools import islice
from string import ascii_lowercase
from typing import Literal

from backtrail.analysis.diagnosis.figures import Figure, Operands, column_totals, days_in, numbers_in
from backtrail.jsontext import loads_or_text
from backtrail.redact import find_stand_ins

_TOKEN = re.compile(r"[\w-]+", re.ASCII)
_DIGITS_OF_ID = re.compile(r"[A-Z_](?<!USD|EUR|GBP|RMB|CNY|TWD|HKD|JPY)(\d{1,15})", re.ASCII)
_SPACED_DIGITS = re.compile(r"(?<!\d)\d+(?:[ ,.)/-]{1,2}\d+)+", re.ASCII)
_LONG_ID_CHARS = 20

# The bounds that keep a run's look-ups linear in its size.
_RECENT_TEXTS = 8
_LONG_TEXT_CHARS = 50_000
_RECENT_NUMBERS = 400
_RECENT_IDS = 2000
_RECENT_DAYS = 8
_SPOKEN_NUMBERS = 30
_MAX_SEARCHES = 60

Support = Literal["given", "possible", "none"]
"""`given` was read, or follows from figures in the conversation's own words. `possible` follows from some
pair among all that the tools returned, which in a large result may be chance."""


class Seen:
    """Texts are indexed only once a value has to be looked up."""

    def __init__(self) -> None:
        self.has_stand_ins = False
        self._searches = 0
        self._texts: list[tuple[str, bool]] = []
        self._read_for_numbers = self._read_for_ids = 0
        self._numbers: dict[float, None] = {}
        self._id_numbers: set[float] = set()
        self._ids: dict[str, str] = {}
        self._spoken: deque[float] = deque(maxlen=_SPOKEN_NUMBERS)
        self._own: set[float] = set()

    @property
    def is_exhausted(self) -> bool:
        return self._searches >= _MAX_SEARCHES

    def add(self, text: str, *, is_result: bool = False, is_spoken: bool = False) -> None:
        text = text if text.isascii() else unicodedata.normalize("NFKC", text)
        self._texts.append((text, is_result))
        if is_spoken:
            self._spoken += numbers_in(text[-2000:])

    def said(self, value: float) -> None:
        """A figure that the model has stated once is reported once, and may be built on."""
        self._own.add(value)
        self._spoken.append(value)

    def numbers(self) -> dict[float, None]:
        """In order of first appearance, and without the digits of ids."""
        for text, is_result in self._texts[self._read_for_numbers :]:
            pieces = _DIGITS_OF_ID.split(text)
            self._id_numbers.update(map(float, pieces[1::2]))
            self._numbers.update(dict.fromkeys(numbers_in(" ".join(pieces[::2]))))
            if is_result and text.startswith(("{", "[")) and text.count(",") > 1:
                self._numbers.update(dict.fromkeys(column_totals(loads_or_text(text))))
        self._read_for_numbers = len(self._texts)
        return self._numbers

    def support_for(self, figure: Figure) -> Support:
        if figure.value in self._own or figure.value in self.numbers() or self.is_exhausted:
            return "given"
        # "Flight 253" comes from BA253, and "$253" does not.
        if (not figure.is_amount and figure.value in self._id_numbers) or Operands(self._spoken).give(figure):
            return "given"
        self._searches += 1
        if any(abs(number - figure.value) <= figure.rounding for number in self._numbers):
            return "given"
        if not figure.is_amount and self._is_span_of_days(figure.value):
            return "given"
        recent = list(islice(reversed(self._numbers), _RECENT_NUMBERS))[::-1]
        return "possible" if Operands([*recent, *self._spoken]).could_give(figure) else "none"

    def _is_span_of_days(self, value: float) -> bool:
        """Between two recent dates, with or without the last day."""
        texts = (text for text, _ in reversed(self._texts[-_RECENT_TEXTS:]) if len(text) < _LONG_TEXT_CHARS)
        days = list(islice((day for text in texts for day in days_in(text)), _RECENT_DAYS))
        return any(value - (last - first) in (0, 1) for first in days for last in days)

    def has_id(self, value: str) -> bool:
        # Most ids are copied exactly from one of the last few messages.
        recent = (text for text, _ in self._texts[-_RECENT_TEXTS:] if len(text) < _LONG_TEXT_CHARS)
        if self.is_exhausted or any(_holds_whole(text, value) for text in recent):
            return True
        for text, _ in self._texts[self._read_for_ids :]:
            self._ids.update(_ids_in(text))
            self.has_stand_ins = self.has_stand_ins or any(find_stand_ins(text))
        self._read_for_ids = len(self._texts)
        bare = _bare(value)
        # A prefix or a padding that the model put on a number which it was given is reformatting.
        return bare in self._ids or self._ids.get(bare.lstrip(ascii_lowercase + "0"), "x").isdigit()

    def nearest_id(self, value: str) -> str | None:
        """The id that an unseen one differs from by about a character. From now on it counts as seen."""
        from rapidfuzz.distance import OSA

        self._searches += 1
        bare = _bare(value)
        slips = 1 if len(bare) < _LONG_ID_CHARS else 2
        recent = islice(reversed(self._ids), _RECENT_IDS)
        match = next(
            (known for known in recent if OSA.distance(bare, known, score_cutoff=slips) <= slips), None
        )
        self._ids[bare] = value
        return self._ids[match] if match else None


def _holds_whole(text: str, value: str) -> bool:
    if (start := text.find(value)) < 0:
        return False
    stop = start + len(value)
    return not _TOKEN.search(text[max(0, start - 1) : start] + text[stop : stop + 1])


def _ids_in(text: str) -> Iterator[tuple[str, str]]:
    """Each token that has a digit, and each part of one, by its bare form."""
    for token in dict.fromkeys(_TOKEN.findall(text)):
        if len(token) > 2 and not token.replace("_", "").isalpha():
            yield _bare(token), token
            if "-" in token or "_" in token:
                yield from ((part.lower(), part) for part in re.split("[-_]", token))
    for spaced in _SPACED_DIGITS.findall(text):
        yield re.sub(r"\D", "", spaced), spaced


def _bare(value: str) -> str:
    return value.lower().replace("-", "").replace("_", "").lstrip("#")
