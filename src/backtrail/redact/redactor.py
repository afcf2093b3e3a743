"""Replaces secrets and personal data with stand-ins."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from copy import copy
from functools import lru_cache
from itertools import accumulate
from typing import Any

from backtrail.jsontext import dumps, loads
from backtrail.model.wire import Frame
from backtrail.redact.echoes import Echoes, is_distinctive
from backtrail.redact.labels import looks_random
from backtrail.redact.rule import Hit
from backtrail.redact.rulebook import Rulebook
from backtrail.redact.scanner import apart
from backtrail.redact.stand_ins import SECRET_KINDS
from backtrail.redact.streams import Edit, redact_frames, redact_payloads
from backtrail.settings import Settings

_MAX_ROUNDS = 4
_ECHOES_PER_RUN = 1000

also_find: Callable[[bytes, list[Hit], Callable[[str, str], str]], list[Hit]] | None = None
"""A rerun's recording knows of more secrets. This gets the data, the hits so far and `Rulebook.stand_in`."""


class Redactor:
    def __init__(self, settings: Settings, *, create_key: bool = True) -> None:
        """Without `create_key`, which suits content that is not stored, nothing is ever written."""
        self._rules = Rulebook(settings, create_key=create_key)
        self._of_process = Echoes()
        self._of_run: Echoes | None = None
        self.label: Callable[[str], str] = lru_cache(maxsize=4096)(self.text)
        """`text` for names, paths and lines of code, which come again and again and in every run."""

    def for_run(self, is_stored: Callable[[bytes], bool] = lambda _: False) -> "Redactor":
        """The same rules, and a credential or number that they find is hidden wherever it turns up later.

        Not one that `is_stored` as it is already: hiding that protects nothing, and a replay that is
        served its stand-in could not tell that the program's own copy is the same.
        """
        twin = copy(self)
        twin._of_run = Echoes(
            lambda value: is_distinctive(value) and not is_stored(dumps(value)[1:-1]), limit=_ECHOES_PER_RUN
        )
        return twin

    def describe(self) -> dict[str, Any]:
        """The rules in force, as a run notes them. Runs with the same `key_id` have the same stand-ins."""
        return self._rules.describe()

    def json(self, data: bytes) -> bytes:
        """Valid JSON in, valid JSON out: the same object, if nothing was found."""
        echoes = self._of_run
        if self._rules.may_find(data) or (echoes and echoes.needles and echoes.may_find(data)) or also_find:
            return _edited(data, self._edits(data))
        return data

    def text(self, text: str) -> str:
        data = _as_json(text)
        redacted = self.json(data)
        return text if redacted is data else str(loads(redacted))

    def identity(self, text: str) -> str:
        """`text` for the id of a user or a session. Runs are erased by it, so no two may end up alike."""
        data, stand_in = _as_json(text), self._rules.unique_stand_in
        hits = self._hits(data) if self._rules.may_find(data) else []
        edits = [(hit.start, hit.end, stand_in(hit.kind, hit.value).encode()) for hit in hits]
        return str(loads(_edited(data, edits))) if edits else text

    def stream(self, frames: list[Frame], assembled: bytes) -> list[Frame]:
        """`frames` without the values that are split over them; `json` still has to see the result.

        `assembled` is the frames joined into one JSON body, or empty if their protocol is unknown.
        """
        if assembled and self.json(assembled) is assembled:
            return frames
        return redact_frames(frames, self._edits)

    def chunks(self, chunks: list[Any]) -> set[int]:
        """`stream` for a list of JSON data, which is changed in place. Answers where."""
        return redact_payloads(chunks, self._edits)

    def items(self, texts: list[str]) -> set[int]:
        """`chunks` for strings that may as well be separate things, which must not be joined into one."""
        texts[:] = (loads(self.json(_as_json(text))) for text in texts)
        edges = set(accumulate((len(dumps(text)) - 2 for text in texts), initial=1))

        def is_split(hit: Hit) -> bool:
            return not {hit.start, hit.end} <= edges or (hit.kind in SECRET_KINDS and looks_random(hit.value))

        return redact_payloads(texts, lambda data: self._edits_of(list(filter(is_split, self._hits(data)))))

    def replacements(self, data: bytes) -> dict[str, str]:
        """The live value, unescaped, behind each stand-in that `json(data)` adds, in order."""
        return {self._rules.stand_in(hit.kind, hit.value): hit.value for hit in self._hits(data)}

    def without_echoes(self, data: bytes) -> bytes:
        """Redacted JSON, now also without the credentials that any run lately had, plain words included.

        For errors and source lines. Replay matches arguments and requests, so their redaction must not
        depend on other runs.
        """
        return _edited(data, self._edits_of(apart(self._of_process.scan(data))))

    def stand_ins_for(self, value: str) -> list[str]:
        """Every stand-in that a typed value may have, since it lacks the surroundings that told its kind."""
        kinds = ["key", *(pattern.kind for pattern in self._rules.custom)]
        if value[1:].strip("0123456789Xx ().-") == "":
            kinds += ["phone", "national_id"]
        found = self.replacements(dumps(value))
        guessed = (self._rules.stand_in(kind, value) for kind in kinds if value)
        whole = (text for text, live in found.items() if live == value)
        as_identity = {self.identity(value)} - {value}
        return list(dict.fromkeys([*whole, *guessed, *as_identity]))

    def _hits(self, data: bytes) -> list[Hit]:
        data = bytes(data)
        hits = self._settled(data)
        self._of_process.note(hits)
        more = []
        if self._of_run:
            self._of_run.note(hits)
            more = self._of_run.scan(data, hits)
        if also_find:
            more += also_find(data, hits + more, self._rules.stand_in)
        return apart(hits + more) if more else hits

    def _settled(self, data: bytes) -> list[Hit]:
        """A stand-in changes what the text beside it looks like. What that shows is found now, not later."""
        scanner = self._rules.scanner()
        hits = scanner.scan(data)
        for _ in range(_MAX_ROUNDS if hits else 0):
            edits = self._edits_of(hits)
            shown = scanner.scan(_edited(data, edits))
            if not (more := shown and list(_before_edits(shown, edits))):
                break
            hits = apart(hits + more)
        return hits

    def _edits(self, data: bytes) -> list[Edit]:
        return self._edits_of(self._hits(data))

    def _edits_of(self, hits: list[Hit]) -> list[Edit]:
        return [(hit.start, hit.end, self._rules.stand_in(hit.kind, hit.value).encode()) for hit in hits]


def _as_json(text: str) -> bytes:
    return dumps(text.encode(errors="backslashreplace").decode())


def _before_edits(hits: list[Hit], edits: list[Edit]) -> Iterator[Hit]:
    """`hits` in the edited data, at their places in the original, without any that overlaps an edit."""
    growth = list(accumulate((len(new) - (end - start) for start, end, new in edits), initial=0))
    ends = [end + grown for (_, end, _), grown in zip(edits, growth[1:], strict=True)]
    for hit in hits:
        passed = bisect_right(ends, hit.start)
        start, end = hit.start - growth[passed], hit.end - growth[passed]
        if passed == len(edits) or end <= edits[passed][0]:
            yield hit._replace(start=start, end=end)


def _edited(data: bytes, edits: list[Edit]) -> bytes:
    parts, done = [], 0
    for start, end, stand_in in edits:
        parts += [data[done:start], stand_in]
        done = end
    return b"".join([*parts, data[done:]]) if parts else data
