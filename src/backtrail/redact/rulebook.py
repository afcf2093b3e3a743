"""The rules in force in one process, and the key of its stand-ins."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from time import perf_counter
from typing import TYPE_CHECKING, Any

from backtrail.errors import BacktrailError
from backtrail.redact import credentials, environment, labels, nearby, personal, phrases, tables
from backtrail.redact.custom import CustomPattern
from backtrail.redact.environment import variables
from backtrail.redact.key import folder_key
from backtrail.redact.scanner import Scanner
from backtrail.redact.stand_ins import make_stand_in
from backtrail.settings import Settings

if TYPE_CHECKING:
    from hashlib import blake2s

KINDS = ("key", "password", "private_key", "env", "card", "national_id", "email", "phone")
_RULES = (*credentials.RULES, *labels.RULES, *phrases.RULES, *nearby.RULES, *tables.RULES, *personal.RULES)
_LARGE_BYTES = 32_768
"""Past this a scan is no slower than asking whether to scan, and it passes over media."""
_ENVIRONMENT_CHECK_S = 0.0002
"""A new variable is noticed at once, and a new value of an old one within this time."""


class Rulebook:
    def __init__(self, settings: Settings, *, create_key: bool) -> None:
        off = {kind.strip().lower().replace("-", "_") for kind in settings.redact_off}
        taken = frozenset({*KINDS, "secret", "custom"})
        custom = [CustomPattern(name, pattern, taken) for name, pattern in settings.redact_patterns.items()]
        kinds = [*KINDS, *(pattern.kind for pattern in custom)]
        if unknown := sorted(off.difference(kinds)):
            raise BacktrailError(
                f"Bad setting: redact_off has no kind {unknown[0]!r}. The kinds are: {', '.join(kinds)}."
            )
        self.custom = [pattern for pattern in custom if pattern.kind not in off]
        self.stand_in: Callable[[str, str], str] = lru_cache(maxsize=1024)(self._stand_in)
        self._settings, self._create_key = settings, create_key
        self._kinds = [kind for kind in kinds if kind not in off]
        self._given: list[str] = []
        self._secret_names: list[str] = []
        self._variables: dict[Any, Any] = {}
        self._check_at = 0.0
        self._scanner: Scanner | None = None

    def describe(self) -> dict[str, Any]:
        self.scanner()
        # A pattern's text is left out: it may spell the very thing that it hides.
        return {"kinds": self._kinds, "key_id": self._key_id, "secret_variables": self._secret_names}

    def may_find(self, data: bytes) -> object:
        """False for most data, and then a scan would find nothing."""
        if len(data) > _LARGE_BYTES:
            return True
        scanner = self._scanner
        if scanner is None or perf_counter() > self._check_at or len(variables) != len(self._variables):
            scanner = self.scanner()
        return scanner.may_find(data)

    def scanner(self) -> Scanner:
        """The scanner, rebuilt if the environment has gained a secret."""
        scanner = self._scanner
        if scanner is None or variables != self._variables:
            seen, named = dict(variables), environment.secret_variables()
            # A secret stays one after its variable is gone.
            secrets = [*self._given, *named.values(), *environment.secret_flags()]
            given = list(dict.fromkeys(secrets))[-environment.MAX_VALUES :] if "env" in self._kinds else []
            if scanner is None or given != self._given:
                rules = [*map(environment.rule_for, given), *(r for r in _RULES if r.kind in self._kinds)]
                scanner = self._scanner = Scanner(rules, self.custom)
            self._given, self._variables, self._secret_names = given, seen, sorted(named)
        self._check_at = perf_counter() + _ENVIRONMENT_CHECK_S
        return scanner

    def unique_stand_in(self, kind: str, value: str) -> str:
        """One in the shape of a phone number has so few digits that two people may share it."""
        return make_stand_in(kind, value, self._digest(value, b"stand-in"), keep_shape=False)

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

    @cached_property
    def _key_id(self) -> str:
        return self._digest("", b"key id")[:6].hex()
