"""Replaces secrets and personal data with stand-ins."""

from collections import deque
from functools import cached_property
from time import perf_counter
from typing import TYPE_CHECKING, Any

from backtrail.errors import BacktrailError
from backtrail.jsontext import dumps, loads
from backtrail.model.wire import Frame
from backtrail.redact import credentials, environment, labels, personal
from backtrail.redact.custom import CustomPattern
from backtrail.redact.environment import variables
from backtrail.redact.key import folder_key
from backtrail.redact.scanner import Scanner
from backtrail.redact.stand_ins import SECRET_KINDS, make_stand_in
from backtrail.redact.streams import Edit, redact_frames
from backtrail.settings import Settings

if TYPE_CHECKING:
    from hashlib import blake2s

KINDS = ("key", "password", "private_key", "env", "card", "national_id", "email", "phone")
_RULES = (*credentials.RULES, *labels.RULES, *personal.RULES)
_ECHO_CHARS = range(6, 257)
_ECHO_VALUES = 32
_ENVIRONMENT_CHECK_S = 0.0002
"""A new variable is noticed at once, and a new value of an old one within this time."""


class Redactor:
    def __init__(self, settings: Settings, *, create_key: bool = True) -> None:
        """Without `create_key`, which suits content that is not stored, nothing is ever written."""
        off = {kind.strip().lower().replace("-", "_") for kind in settings.redact_off}
        taken = frozenset({*KINDS, "secret", "custom"})
        custom = [CustomPattern(name, pattern, taken) for name, pattern in settings.redact_patterns.items()]
        kinds = [*KINDS, *(pattern.kind for pattern in custom)]
        if unknown := sorted(off.difference(kinds)):
            raise BacktrailError(
                f"Bad setting: redact_off has no kind {unknown[0]!r}. The kinds are: {', '.join(kinds)}."
            )
        self._settings, self._create_key = settings, create_key
        self._kinds = [kind for kind in kinds if kind not in off]
        self._custom = [pattern for pattern in custom if pattern.kind not in off]
        self._given: list[str] = []
        self._secret_names: list[str] = []
        self._lately: deque[str] = deque(maxlen=_ECHO_VALUES)
        self._variables: dict[Any, Any] = {}
        self._check_at = 0.0
        self._scanner: Scanner | None = None

    def describe(self) -> dict[str, Any]:
        """The rules in force, as a run notes them. Runs with the same `key_id` have the same stand-ins."""
        self._current_scanner()
        # A pattern's text is left out: it may spell the very thing that it hides.
        return {
            "kinds": list(self._kinds),
            "key_id": self._digest("", b"key id")[:6].hex(),
            "secret_variables": list(self._secret_names),
        }

    def json(self, data: bytes) -> bytes:
        """Valid JSON in, valid JSON out: the same object, if nothing was found."""
        scanner = self._scanner
        if scanner is None or perf_counter() > self._check_at or len(variables) != len(self._variables):
            scanner = self._current_scanner()
        if not scanner.may_find(data):
            return data
        return _edited(data, self._edits(data))

    def text(self, text: str) -> str:
        data = dumps(text.encode(errors="backslashreplace").decode())
        redacted = self.json(data)
        return text if redacted is data else str(loads(redacted))

    def stream(self, frames: list[Frame], assembled: bytes) -> list[Frame]:
        """`frames` without the values that are split over them; `json` still has to see the result.

        `assembled` is the frames joined into one JSON body, or empty if their protocol is unknown.
        """
        if assembled and self.json(assembled) is assembled:
            return frames
        return redact_frames(frames, self._edits)

    def replacements(self, data: bytes) -> dict[str, str]:
        """The live value, unescaped, behind each stand-in that `json(data)` adds, in order."""
        hits = self._current_scanner().scan(bytes(data))
        return {self._stand_in(hit.kind, hit.value): hit.value for hit in hits}

    def without_echoes(self, data: bytes) -> bytes:
        """Redacted JSON, now also without the credentials that were lately found elsewhere.

        An error or a source line may quote a password with nothing to give it away. This is not for
        arguments or requests: replay matches those, so their redaction must not depend on what came before.
        """
        rules = [environment.rule_for(value) for value in set(self._lately.copy())]
        return _edited(data, self._edits(data, Scanner(rules, []))) if rules else data

    def stand_ins_for(self, value: str) -> list[str]:
        """Every stand-in that a typed value may have, since it lacks the surroundings that told its kind."""
        kinds = ["key", *(pattern.kind for pattern in self._custom)]
        if value[1:].strip("0123456789Xx ().-") == "":
            kinds += ["phone", "national_id"]
        found = self.replacements(dumps(value))
        guessed = (self._stand_in(kind, value) for kind in kinds if value)
        return list(dict.fromkeys([*(text for text, live in found.items() if live == value), *guessed]))

    def _edits(self, data: bytes, scanner: Scanner | None = None) -> list[Edit]:
        hits = (scanner or self._current_scanner()).scan(bytes(data))
        found = {hit.value for hit in hits if hit.kind in SECRET_KINDS and len(hit.value) in _ECHO_CHARS}
        self._lately.extend(found.difference(self._lately.copy()))
        return [(hit.start, hit.end, self._stand_in(hit.kind, hit.value).encode()) for hit in hits]

    def _stand_in(self, kind: str, value: str) -> str:
        return make_stand_in(kind, value, self._digest(value, b"stand-in"))

    def _digest(self, value: str, purpose: bytes) -> bytes:
        return self._hash(value.encode(errors="surrogatepass"), key=self._key, person=purpose).digest()

    @cached_property
    def _hash(self) -> "type[blake2s]":
        # Importing `hashlib` loads OpenSSL, which takes longer than all the rest of this package.
        from hashlib import blake2s

        return blake2s

    @cached_property
    def _key(self) -> bytes:
        key = self._settings.redact_key.strip().encode()
        return self._hash(key or folder_key(self._settings.home, create=self._create_key)).digest()

    def _current_scanner(self) -> Scanner:
        """The scanner, rebuilt if the environment has gained a secret."""
        scanner = self._scanner
        if scanner is None or variables != self._variables:
            seen = dict(variables)
            # A secret stays one after its variable is gone.
            secrets = [*self._given, *environment.given_secrets()] if "env" in self._kinds else []
            given = list(dict.fromkeys(secrets))[-environment.MAX_VALUES :]
            if scanner is None or given != self._given:
                rules = [*map(environment.rule_for, given), *(r for r in _RULES if r.kind in self._kinds)]
                scanner = self._scanner = Scanner(rules, self._custom)
            self._given, self._variables = given, seen
            self._secret_names = sorted(environment.secret_variables())
        self._check_at = perf_counter() + _ENVIRONMENT_CHECK_S
        return scanner


def _edited(data: bytes, edits: list[Edit]) -> bytes:
    parts, done = [], 0
    for start, end, stand_in in edits:
        parts += [data[done:start], stand_in]
        done = end
    return b"".join([*parts, data[done:]]) if parts else data
