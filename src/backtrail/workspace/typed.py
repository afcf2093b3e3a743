"""Maps what a user types to what the store holds, where the redactor has put a stand-in in its place."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from backtrail.settings import Settings
from backtrail.store.base import RunQuery

if TYPE_CHECKING:
    from backtrail.redact.redactor import Redactor

_MAY_BE_REDACTED = re.compile(r"[\d@]|\S{20}")


class TypedValues:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def redacted(self, text: str) -> str:
        return self._redactor.text(text) if self._may_be_redacted(text) else text

    def forms(self, value: str) -> list[str]:
        """The value itself, and then each form in which it may be stored."""
        if not self._may_be_redacted(value):
            return [value]
        return list(dict.fromkeys([value, self.redacted(value), *self._redactor.stand_ins_for(value)]))

    def identities(self, value: str) -> list[str]:
        """`forms` for the id of a user or a session, without a short stand-in that another's may share."""
        if not self._may_be_redacted(value):
            return [value]
        long_forms = (form for form in self.forms(value) if "redacted-" in form)
        return list(dict.fromkeys([self._redactor.identity(value), value, *long_forms]))

    def query(self, query: RunQuery, matches: Callable[[RunQuery], bool]) -> RunQuery:
        """`query`, with its user, session and tags each in the first form that `matches` any run."""

        def stored(value: str, field: str) -> str:
            def exists(form: str) -> bool:
                return matches(replace(RunQuery(limit=1), **{field: [form] if field == "tags" else form}))

            forms = self.forms(value) if field == "tags" else self.identities(value)
            unmatched = self.redacted(value) if field == "tags" else forms[0]
            return next(filter(exists, forms), unmatched) if len(forms) > 1 else value

        for field in ("user_id", "session_id"):
            if value := getattr(query, field):
                query = replace(query, **{field: stored(value, field)})
        return replace(query, tags=tuple(stored(tag, "tags") for tag in query.tags))

    def _may_be_redacted(self, text: str) -> bool:
        """A plain word never is, and need not pay for loading the redactor."""
        return bool(self._settings.redact_patterns or _MAY_BE_REDACTED.search(text))

    @cached_property
    def _redactor(self) -> "Redactor":
        from backtrail.redact.redactor import Redactor

        return Redactor(self._settings, create_key=False)
