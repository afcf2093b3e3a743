"""All that a model has read so far, and whether an id or a figure is in it or follows from it."""

import re
import unicodedata
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from string import ascii_lowercase
from typing import Literal

from backtrail.analysis.diagnosis.arithmetic import Operands, totals_of
from backtrail.analysis.diagnosis.figures import Figure, days_in, figures_in, in_digits, numbers_in
from backtrail.jsontext import as_text, loads_or_text
from backtrail.redact.stand_ins import find_stand_ins

_TOKEN = re.compile(r"[\w-]+", re.ASCII)
_IN_NUMBER = re.compile(r"[\w.-]", re.ASCII)
_LABEL = re.compile(
    r"([A-Z_](?<!USD|EUR|GBP|RMB|CNY|TWD|HKD|JPY)\d+|\d(?:\d{3}-\d\d-\d\d|\d:\d\d)[\d:T]*)", re.ASCII
)
"""The digits of an id, a date or a time."""
_SPACED_DIGITS = re.compile(r"(?<!\d)\d+(?:[ ,.)/-]{1,2}\d+)+", re.ASCII)
_LONG_ID_CHARS = 20

# The bounds that keep a run's look-ups linear in its size.
_RECENT_TEXTS = 8
_LONG_TEXT_CHARS = 50_000
_RECENT_NUMBERS = 400
_RECENT_IDS = 2000
_RECENT_DAYS = 8
_SPOKEN_NUMBERS = 30
_MAX_SEARCHES = 100
_MAX_CHARS = 2_000_000
_SMALL_COUNT = 31
_FEW_NUMBERS = 8

Support = Literal["given", "derived", "possible", "none"]
"""`given` was read. `derived` follows from figures in the conversation's own words, or is a table's total.
`possible` follows from some pair among all that the tools returned, which in a large result may be chance."""


class Seen:
    """Texts are indexed only once a value has to be looked up."""

    def __init__(self) -> None:
        self.has_stand_ins = False
        self._searches = self._chars = 0
        self._texts: list[tuple[str, bool]] = []
        self._read_for_numbers = self._read_for_totals = self._read_for_ids = 0
        self._numbers: dict[float, None] = {}
        self._label_numbers: set[float] = set()
        self._totals: dict[float, None] = {}
        self._ids: dict[str, str] = {}
        self._spoken: deque[float] = deque(maxlen=_SPOKEN_NUMBERS)
        self._spoken_money: deque[float] = deque(maxlen=_SPOKEN_NUMBERS)
        self._own: set[float] = set()

    @property
    def is_exhausted(self) -> bool:
        return self._searches >= _MAX_SEARCHES or self._chars > _MAX_CHARS

    def add(self, text: str, *, is_result: bool = False, is_spoken: bool = False) -> None:
        self._chars += len(text)
        if self.is_exhausted or (is_result and self._texts[-1:] == [(text, True)]):
            return
        if "\\u" in text:
            # As `json.dumps` writes Chinese. The digits of an escape would run into a number beside it.
            text = as_text(loads_or_text(text))
        text = text if text.isascii() else unicodedata.normalize("NFKC", text)
        self._texts.append((text, is_result))
        if is_spoken:
            words = in_digits(text[-2000:])
            self._spoken += (numbers := numbers_in(words))
            self._numbers.update(dict.fromkeys(numbers))
            self._spoken_money += (figure.value for figure in figures_in(words) if figure.is_money)

    def said(self, figure: Figure) -> None:
        """A figure that the model has stated once is reported once, and may be built on."""
        self._own.add(figure.value)
        self._spoken.append(figure.value)
        if figure.is_money:
            self._spoken_money.append(figure.value)

    def numbers(self) -> dict[float, None]:
        """In order of first appearance, and without the digits of ids, dates and times."""
        if unread := self._texts[self._read_for_numbers :]:
            pieces = _LABEL.split("\n".join(text for text, _ in unread))
            self._label_numbers.update(numbers_in(" ".join(pieces[1::2])))
            self._numbers.update(dict.fromkeys(numbers_in(" ".join(pieces[::2]))))
            self._read_for_numbers = len(self._texts)
        return self._numbers

    def has_few_numbers(self) -> bool:
        return len(self._numbers) <= _FEW_NUMBERS and len(self.numbers()) <= _FEW_NUMBERS

    def support_for(self, figure: Figure, following: Sequence[Figure] = ()) -> Support:
        """`following` are the next few figures, which may be its working: "$200 ($50 × 4)"."""
        if self.is_exhausted or figure.value in self._own or self._was_read(figure.value):
            return "given"
        # "Flight 253" comes from BA253, and "$253" does not.
        if not figure.is_amount and figure.value in self._label_numbers:
            return "given"
        if self._follows_from_talk(figure, following):
            return "derived"
        self._searches += 1
        if any(abs(number - figure.value) <= figure.slack for number in self._numbers):
            return "given"
        totals = self._column_totals()
        if figure.value in totals or (not figure.is_amount and self._is_span_of_days(figure.value)):
            return "derived"
        if any(abs(number - figure.value) <= figure.rounding for number in chain(self._numbers, totals)):
            return "possible"
        recent = [number for known in (self._numbers, totals) for number in _latest(known)]
        return "possible" if Operands([*recent, *self._spoken]).could_give(figure) else "none"

    def _was_read(self, value: float) -> bool:
        """Most figures are copied exactly, and finding one is far quicker than reading every number."""
        digits = f"{value:.15g}"
        is_copied = value in self._numbers or any(
            _holds_whole(text, digits, _IN_NUMBER) for text in self._recent()
        )
        return is_copied or value in self.numbers()

    def _recent(self) -> Iterator[str]:
        return (text for text, _ in reversed(self._texts[-_RECENT_TEXTS:]) if len(text) < _LONG_TEXT_CHARS)

    def _follows_from_talk(self, figure: Figure, following: Sequence[Figure]) -> bool:
        terms = [term for term in following if term.value in self._numbers or not term.is_telling]
        spoken = [*self._spoken, *(term.value for term in terms)]
        if not figure.is_money:
            return Operands(spoken).give(figure)
        money = [*self._spoken_money, *(term.value for term in terms if term.is_money)]
        counts = {value for value in spoken if 1 < value <= _SMALL_COUNT and value % 1 == 0}
        return Operands(money).give_money(figure, counts)

    def _column_totals(self) -> dict[float, None]:
        for text, is_result in self._texts[self._read_for_totals :]:
            if is_result:
                self._totals.update(dict.fromkeys(totals_of(loads_or_text(text))))
        self._read_for_totals = len(self._texts)
        return self._totals

    def _is_span_of_days(self, value: float) -> bool:
        """Between two recent dates, with or without the last day."""
        days = list(islice((day for text in self._recent() for day in days_in(text)), _RECENT_DAYS))
        return any(value - (last - first) in (0, 1) for first in days for last in days)

    def has_text(self, text: str) -> bool:
        """Whether it is anywhere, letter for letter."""
        self._searches += 1
        return self.is_exhausted or any(text in seen for seen, _ in reversed(self._texts))

    def has_id(self, value: str) -> bool:
        # Most ids are copied exactly from one of the last few messages.
        if self.is_exhausted or any(_holds_whole(text, value, _TOKEN) for text in self._recent()):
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


def _latest(numbers: dict[float, None]) -> list[float]:
    return list(islice(reversed(numbers), _RECENT_NUMBERS))[::-1]


def _holds_whole(text: str, value: str, goes_on: re.Pattern[str]) -> bool:
    """Whether its first appearance has on neither side a character with which it would go on."""
    if (start := text.find(value)) < 0:
        return False
    stop = start + len(value)
    return not goes_on.search(text[max(0, start - 1) : start] + text[stop : stop + 1])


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
