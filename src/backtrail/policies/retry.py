"""When to try again, and how long to wait first."""

import os
import random
import time
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass

from backtrail.errors import BacktrailError
from backtrail.policies.checks import Errors, check_amount, check_count, check_errors, is_among
from backtrail.record.failures import attribute_of, http_status_of, status_of

# The program's own `random` must give the same numbers with a policy as without one.
_jitter = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_jitter.seed)


def is_transient(error: Exception) -> bool:
    """A timeout, an HTTP 429 or an HTTP 5xx, from any client library."""
    status = http_status_of(error) or 0
    return status == 429 or status >= 500 or status_of(error) == "timeout"


@dataclass(frozen=True)
class Retry:
    """Try a failed step again, after a wait that doubles each time."""

    attempts: int = 3
    """In all, the first included."""
    _: KW_ONLY
    on: Errors = is_transient
    backoff_s: float = 0.5
    """The first wait."""
    max_backoff_s: float = 10.0
    jitter: float = 0.5
    """Each wait is shortened at random by up to this share, so that clients do not return together."""
    max_retry_after_s: float = 60.0
    """A server's `Retry-After` is honoured up to this long. If it asks for more, the step fails."""

    def __post_init__(self) -> None:
        check_count("Retry's attempts", self.attempts)
        check_errors("Retry's on", self.on)
        for name in ("backoff_s", "max_backoff_s", "max_retry_after_s"):
            check_amount(f"Retry's {name}", getattr(self, name), zero_ok=True)
        if not isinstance(self.jitter, int | float) or not 0 <= self.jitter <= 1:
            raise BacktrailError(f"Retry's jitter must be a number from 0 to 1, not {self.jitter!r}.")

    def wait_s(self, attempt: int, error: Exception) -> float | None:
        """The wait after attempt number `attempt` failed, or `None` to give up."""
        if attempt >= self.attempts or not is_among(error, self.on):
            return None
        asked_s = _retry_after_s(error)
        if asked_s > self.max_retry_after_s:
            return None
        backoff_s = min(self.backoff_s * 2.0 ** min(attempt - 1, 64), self.max_backoff_s)
        return max(asked_s, backoff_s * (1 - self.jitter * _jitter.random()))


def _retry_after_s(error: Exception) -> float:
    """The header holds seconds or a date (RFC 9110, 10.2.3). 0 if there is none that can be read."""
    headers = attribute_of(error, "headers") or attribute_of(attribute_of(error, "response"), "headers")
    if headers is None or not hasattr(headers, "items"):
        return 0.0
    text = next((str(value) for name, value in headers.items() if str(name).lower() == "retry-after"), "")
    with suppress(ValueError):
        return max(0.0, float(text))
    from email.utils import mktime_tz, parsedate_tz

    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(text):
            return max(0.0, mktime_tz(date) - time.time())
    return 0.0
