"""Where each id and figure that the model wrote came from, in one pass over the conversation."""

import re
import unicodedata
from collections import deque
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import islice
from typing import Literal, NamedTuple

from backtrail.analysis.actions import leaves, spelled
from backtrail.analysis.figures import Figure, Operands, column_totals, figures_in, numbers_in
from backtrail.analysis.wording import Phrase, sentence_at
from backtrail.jsontext import as_text, loads_or_text
from backtrail.model.messages import Message, ToolCall
from backtrail.model.run import Run
from backtrail.redact import find_stand_ins

_TOKEN = re.compile(r"[\w-]+", re.ASCII)
_SPACED_DIGITS = re.compile(r"\d+(?:[ ,.)/-]{1,2}\d+)+", re.ASCII)
_ID = re.compile(r"#?(?=[\w-]*\d{3}|(?:[\w-]*\d[A-Za-z]){2}|[A-Z\d]*\d[A-Z\d]*$)[\w-]{5,64}", re.ASCII)
_DATE = re.compile(
    r"\d{4}-?[01]\d(-?[0-3]\d|$)(T.*)?|\d\d-\d\d-\d{4}|\d{4}-?[QWH]\d\d?|\d+(st|nd|rd|th|[a-z]{1,3})"
)
_CODE = re.compile(r"```.*?(?:```|$)|https?://\S+", re.DOTALL)
_ID_KEY = re.compile(r"(?i:(?:^|_)(?:ids?|no|number|code|sku|ref)$)|[a-z]Ids?$|号$|號$")
_AMOUNT_KEY = re.compile(r"(?i)amount|price|total|cost|金额|金額|价格|價格")
_EXAMPLE = Phrase(
    r"\b(e\.g|example|such as|like|format|say|about|around|roughly|approx)", "例如|比如|约|約|左右"
)

# The bounds that keep the pass linear.
_RECENT_NUMBERS = 400
_RECENT_TOKENS = 2000
_SPOKEN_NUMBERS = 30
_MAX_SEARCHES = 60

Support = Literal["none", "possible", "derived"]
"""`derived` follows from figures in the conversation's own words. `possible` follows from some pair
among all that the tools returned, which in a large result may be chance."""


class Unsourced(NamedTuple):
    step: int
    """The model step that wrote it."""
    text: str
    quote: str
    call: ToolCall | None = None
    """The call that it is an argument of. Otherwise it is in the model's words."""
    figure: Figure | None = None
    """Its reading as a quantity. Otherwise it is an id."""
    resembles: str | None = None
    """The id that it seems to be a bad copy of."""
    support: Support = "none"
    operands: int = 0
    """How many numbers the model had been given."""


def trace_values(run: Run) -> list[Unsourced]:
    seen, found = _Seen(), []
    seen.add(as_text(run.input or ""))
    schemas: set[str | None] = set()
    added = 0
    for line in run.transcript:
        message = line.message
        if message.role != "assistant" or line.step is None:
            seen.add(message.text, is_result=message.role == "tool", is_spoken=message.role == "user")
            continue
        # The program may have reworded a result, or called a tool by itself, before the model read it.
        for step in run.steps[added : line.step]:
            if step.kind == "tool" and not step.inferred:
                seen.add(as_text(step.output), is_result=True)
            elif step.prompt and step.prompt.tools and step.prompt.schema_hash not in schemas:
                schemas.add(step.prompt.schema_hash)
                seen.add(as_text(step.prompt.tools))
        added = max(added, line.step)
        if seen.searches < _MAX_SEARCHES:
            found += _unsourced_in(message, line.step, seen)
    return found


def _unsourced_in(message: Message, step: int, seen: "_Seen") -> Iterator[Unsourced]:
    text = _CODE.sub(" ", message.text) if "```" in message.text or "://" in message.text else message.text
    figures = list(figures_in(text))
    masked = [(found.start, found.end) for found in find_stand_ins(text)] if figures else []
    for figure in figures:
        if figure.is_telling and not any(start <= figure.start < stop for start, stop in masked):
            if (support := seen.support_for(figure)) is not None:
                quote = sentence_at(text, figure.start, figure.start + len(figure.text))
                if not _EXAMPLE.is_in(quote.partition(figure.text)[0][-24:]):
                    yield Unsourced(step, figure.text, quote, None, figure, None, support, seen.operands)
        seen.said(figure.value)
    for call in message.tool_calls:
        for key, value in leaves(call.arguments):
            if unsourced := _argument(key, value, seen):
                yield unsourced._replace(step=step, call=call, quote=spelled(call.name, call.arguments))


def _argument(key: str, value: object, seen: "_Seen") -> Unsourced | None:
    if type(value) not in (str, int, float) or len(text := str(value)) > 65:
        return None
    if _AMOUNT_KEY.search(key) and (figure := next(figures_in(text), None)):
        support = seen.support_for(figure) if figure.is_telling else None
        return None if support is None else Unsourced(0, text, "", None, figure, None, support, seen.operands)
    is_named_id = bool(_ID_KEY.search(key))
    looks_like_id = _ID.fullmatch(text) and not _DATE.fullmatch(text)
    if not looks_like_id or (not is_named_id and not isinstance(value, str)) or seen.has_id(text):
        return None
    if any(find_stand_ins(text)) or (seen.has_stand_ins and text.replace("-", "").isdigit()):
        # Two spellings of one phone number can be redacted differently.
        return None
    resembles = seen.nearest_id(text)
    return Unsourced(0, text, "", resembles=resembles) if resembles or is_named_id else None


class _Seen:
    """All that the model has read so far. Texts are indexed only once a value has to be looked up."""

    def __init__(self) -> None:
        self.searches = 0
        self.has_stand_ins = False
        self._texts: list[tuple[str, bool]] = []
        self._read_for_numbers = self._read_for_ids = 0
        self._numbers: dict[float, None] = {}
        self._ids: dict[str, str] = {}
        self._spoken: deque[float] = deque(maxlen=_SPOKEN_NUMBERS)
        self._own: set[float] = set()

    @property
    def operands(self) -> int:
        return len(self._numbers)

    def add(self, text: str, *, is_result: bool = False, is_spoken: bool = False) -> None:
        text = text if text.isascii() else unicodedata.normalize("NFKC", text)
        self._texts.append((text, is_result))
        if is_spoken:
            self._spoken += numbers_in(text[-2000:])

    def said(self, value: float) -> None:
        """A figure that the model has stated once is reported once, and may be built on."""
        self._own.add(value)
        self._spoken.append(value)

    def support_for(self, figure: Figure) -> Support | None:
        """`None` if the figure was given to the model, or is not new."""
        if figure.value in self._own:
            return None
        for text, is_result in self._texts[self._read_for_numbers :]:
            self._numbers.update(dict.fromkeys(numbers_in(text)))
            if is_result and text.startswith(("{", "[")) and text.count(",") > 1:
                self._numbers.update(dict.fromkeys(column_totals(loads_or_text(text))))
        self._read_for_numbers = len(self._texts)
        if figure.value in self._numbers:
            return None
        if Operands(self._spoken).yield_(figure):
            return "derived"
        self.searches += 1
        if self.searches > _MAX_SEARCHES or Operands(self._numbers).holds(figure.value, figure.slack):
            return None
        recent = list(islice(reversed(self._numbers), _RECENT_NUMBERS))[::-1]
        return "possible" if Operands([*recent, *self._spoken]).yield_(figure) else "none"

    def has_id(self, value: str) -> bool:
        # Most ids are copied exactly from one of the last few messages.
        if any(_holds_whole(text, value) for text, _ in self._texts[:-9:-1] if len(text) < 50_000):
            return True
        for text, _ in self._texts[self._read_for_ids :]:
            self._ids.update(_ids_in(text))
            self.has_stand_ins = self.has_stand_ins or any(find_stand_ins(text))
        self._read_for_ids = len(self._texts)
        bare = _bare(value)
        # A prefix or a padding that the model put on a number which it was given is reformatting.
        return bare in self._ids or self._ids.get(bare.lstrip("abcdefghijklmnopqrstuvwxyz0"), "x").isdigit()

    def nearest_id(self, value: str) -> str | None:
        self.searches += 1
        bare = _bare(value)
        recent = islice(reversed(self._ids), _RECENT_TOKENS if self.searches <= _MAX_SEARCHES else 0)
        alike = [known for known in recent if abs(len(known) - len(bare)) <= 1]
        match = next(iter(get_close_matches(bare, alike, n=1, cutoff=0.79)), None)
        self._ids[bare] = value
        return self._ids[match] if match else None


def _holds_whole(text: str, value: str) -> bool:
    at = text.find(value)
    return at >= 0 and not (text[max(0, at - 1) : at] + text[at + len(value) :][:1]).strip('" \n,.:').strip()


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
