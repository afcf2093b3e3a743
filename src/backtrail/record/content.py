"""What is kept of content: redacted always, and cut down further if the settings say so."""

from collections.abc import Callable
from copy import copy
from typing import Any

from msgspec import Raw

from backtrail import values
from backtrail.jsontext import dumps, loads
from backtrail.model.events import NO_BODY
from backtrail.model.pieces import TAG
from backtrail.redact.redactor import Redactor
from backtrail.settings import Settings

PREVIEW_CHARS = 120
PREVIEW_ITEMS = 20
_TAGGED = dumps(TAG)
_IDENTITIES = ("user_id", "session_id")


class Content:
    def __init__(self, settings: Settings, *, create_key: bool = True) -> None:
        self.mode = settings.content
        self.redactor = Redactor(settings, create_key=create_key)
        self._live_tools = {"live_tools": list(settings.live_tools)} if settings.live_tools else {}

    def for_run(self, is_stored: Callable[[bytes], bool] = lambda _: False) -> "Content":
        """The same, with a redactor that remembers one run's credentials. See `Redactor.for_run`."""
        twin = copy(self)
        twin.redactor = self.redactor.for_run(is_stored)
        return twin

    def rules(self) -> dict[str, Any]:
        """As a run notes them."""
        return {"content": self.mode, "redaction": self.redactor.describe(), **self._live_tools}

    def keep(self, data: bytes) -> Raw:
        """The body to store for the JSON text `data`."""
        if self.mode == "full":
            return Raw(self.redactor.json(data))
        if self.mode == "none":
            return NO_BODY
        # Redact first: a secret that was cut in half would no longer be recognised.
        return Raw(dumps(_preview(loads(self.redactor.json(data)))))

    def fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        """The user's own values as plain JSON data, kept as content is."""
        return dict(values.plain(loads(self.keep(values.dump(fields)))) or {})

    def labels(self, labels: dict[str, Any]) -> dict[str, Any]:
        """The user's labels as redacted, plain JSON data."""
        data = self.redactor.json(values.dump(labels | self.identities(labels)))
        return dict(values.plain(loads(data)) if _TAGGED in data else loads(data))

    def identities(self, labels: dict[str, Any]) -> dict[str, str]:
        """The labels that say whose a run is, redacted, if they need to be."""
        given = {name: str(labels[name]) for name in _IDENTITIES if isinstance(labels.get(name), str | int)}
        return {name: kept for name, text in given.items() if (kept := self.redactor.identity(text)) != text}


def _preview(value: Any) -> Any:
    if isinstance(value, str) and len(value) > PREVIEW_CHARS:
        return value[:PREVIEW_CHARS] + "…"
    if isinstance(value, list):
        return [_preview(item) for item in value[:PREVIEW_ITEMS]]
    if isinstance(value, dict):
        return {key: _preview(item) for key, item in value.items()}
    return value
