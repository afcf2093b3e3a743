"""The language that a diagnosis is told in. Each English sentence is its own key in `LANGUAGE.toml`."""

import locale
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from backtrail.model.formatting import count
from backtrail.settings import Settings

_language = ContextVar("language", default="en")


def preferred_language(settings: Settings) -> str:
    """The setting or, without one, the locale's. Windows names its locales in words, and in no variable."""
    variables = map(os.environ.get, ("LC_ALL", "LC_MESSAGES", "LANG"))
    name = next(filter(None, variables), None) or locale.setlocale(locale.LC_CTYPE)
    return settings.language or ("zh" if name.startswith(("zh", "Chinese")) else "en")


@contextmanager
def speaking(language: str) -> Iterator[None]:
    token = _language.set(language)
    try:
        yield
    finally:
        _language.reset(token)


def say(sentence: str, /, **values: object) -> str:
    return _catalogue(_language.get()).get(sentence, sentence).format(**values)


def counted(amount: int, noun: str, plural: str | None = None) -> str:
    """`1 retry`, `2 retries`."""
    pattern = _catalogue(_language.get()).get(f"{{n}} {noun}")
    return pattern.format(n=f"{amount:,}") if pattern else count(amount, noun, plural)


def times(amount: int) -> str:
    """What follows a verb to say how often: nothing for once."""
    return say(" {n} times", n=amount) if amount > 1 else ""


def paragraph(sentences: Iterable[str]) -> str:
    return " ".join(filter(None, sentences)).replace("。 ", "。")


@cache
def _catalogue(language: str) -> dict[str, str]:
    if language == "en":
        return {}
    import tomllib

    return tomllib.loads(Path(__file__).with_name(f"{language}.toml").read_text("utf-8"))
