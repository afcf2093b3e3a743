"""A run that is never written, for what needs the seam in a program that records nothing."""

import secrets
import time
from functools import lru_cache
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from backtrail.capture import install_hooks
from backtrail.model.events import NO_BODY, Event
from backtrail.record.content import Content
from backtrail.record.recorder import Recorder, RunAddress
from backtrail.settings import Settings, load_settings

_NOTHING: dict[str, Any] = {}
_KEY = secrets.token_hex()
"""With a key given, the redactor makes no data folder to keep one in."""


@lru_cache(maxsize=4)
def _content_for(mode: Any, off: tuple[str, ...], patterns: tuple[tuple[str, str], ...]) -> Content:
    """Compiling the redactor's rules takes milliseconds, which each call of an agent would pay."""
    return Content(Settings(content=mode, redact_off=off, redact_patterns=dict(patterns), redact_key=_KEY))


class MemoryRecorder(Recorder):
    def __init__(self, *, keep: bool) -> None:
        """With `keep`, the run's events gather in `events`. Without it they are dropped."""
        install_hooks()
        settings = replace(load_settings(), content="full" if keep else "none", redact_key=_KEY)
        content = _content_for(settings.content, settings.redact_off, tuple(settings.redact_patterns.items()))
        super().__init__(settings, content, RunAddress(), main=False)
        self._keep = keep
        self.events: list[Event] = []

    def emit(
        self,
        type: str,
        span_id: str,
        parent_id: str | None = None,
        attrs: dict[str, Any] = _NOTHING,
        metrics: dict[str, Any] = _NOTHING,
        body: Raw = NO_BODY,
    ) -> bool:
        if self._keep:
            run_id, trace_id = self.address.run_id, self.address.trace_id
            self.events.append(
                Event(time.time(), run_id, trace_id, span_id, parent_id, type, attrs, metrics, body)
            )
        return True
