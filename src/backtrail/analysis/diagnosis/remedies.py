"""What to try for an error, by its cause."""

from functools import lru_cache
from typing import Literal

from backtrail.analysis.diagnosis.language import say
from backtrail.analysis.wording import Phrase

Cause = Literal[
    "rate_limit", "timeout", "outage", "access", "too_long", "not_found", "tests", "explained", "other"
]

_SIGNS: dict[Cause, Phrase] = {
    "rate_limit": Phrase(r"\b429\b|rate.?limit|too many requests|quota|限流|频繁|頻繁"),
    "timeout": Phrase(r"timed? ?out|deadline|超时|超時|逾時"),
    "too_long": Phrase(r"context.(length|window)|prompt is too long|too many tokens"),
    "outage": Phrase(
        r"(http|status|code)\W{0,3}5\d\d\b|\b5\d\d (service|bad)|unavailable|overloaded",
        r"connect|circuit|\binternal\b|is locked|不可用|繁忙",
    ),
    "tests": Phrase(r"\b\d+ (tests? )?failed\b|AssertionError|FAILED \("),
    "access": Phrase(r"\b40[13]\b|unauthori[sz]ed|forbidden|permission|api.?key|authenticat|权限|權限"),
    "not_found": Phrase(r"\b404\b|not.?found|no such|does not exist|不存在|找不到|未找到"),
    "explained": Phrase(r"\b(use|one of|must be|did you mean)\b|[应應][为為]|必[须須]|[请請]使用"),
}
CORRECT_AND_RETRY = (
    "Tell the model to correct a call that fails and try again. If a parameter has few valid values, "
    "list them in its schema as an enum."
)
_REMEDIES: dict[Cause, str] = {
    "rate_limit": "Back off for longer, make fewer calls at once, keep the breaker open for longer, "
    "or fall back to another provider.",
    "timeout": "Set a shorter timeout so that a hung call fails fast, fall back after fewer attempts, "
    "or cache the last good result.",
    "too_long": "Trim or summarise the history. `backtrail context` shows what filled the window.",
    "outage": "Retry with backoff, add a breaker so that later calls fail fast, and give it a fallback.",
    "tests": "Return each failing case with what was expected and what came, so the model need not guess.",
    "access": "Check the key and its permissions. Retrying will not help.",
    "not_found": "Check where the name or id came from, and have the agent look it up rather than guess it.",
    "explained": CORRECT_AND_RETRY,
}


def cause_of(error: str) -> Cause:
    return _cause_of(error[:400])


def remedy_for(error: str, otherwise: str) -> str:
    return say(_REMEDIES.get(cause_of(error), otherwise))


@lru_cache(maxsize=256)
def _cause_of(error: str) -> Cause:
    return next((cause for cause, sign in _SIGNS.items() if sign.is_in(error)), "other")
