"""The words of the pages in each language. The English phrase is the key."""

import re
import tomllib
from functools import cache
from importlib.resources import files

from backtrail.model import formatting

LANGUAGES = {"en": "English", "zh": "中文"}


def choose_language(*wishes: str | None) -> str:
    """The first known language in some tags or `Accept-Language` headers."""
    tags = (tag.lower() for wish in wishes for tag in re.findall(r"(?:^|,)\s*([A-Za-z]+)", wish or ""))
    return next((tag for tag in tags if tag in LANGUAGES), "en")


@cache
def catalogue(language: str) -> dict[str, str]:
    if language == "en":
        return {}
    return tomllib.loads((files("backtrail.web") / "locales" / f"{language}.toml").read_text("utf-8"))


class Words:
    def __init__(self, language: str) -> None:
        self._phrases = catalogue(language)
        self._openings = {
            phrase.removesuffix("{which}"): said
            for phrase, said in self._phrases.items()
            if phrase.endswith("{which}")
        }

    def say(self, phrase: str, /, **values: object) -> str:
        """A phrase that is not in the catalogue, such as the kind of a user's own finding, stays as it is."""
        said = self._phrases.get(phrase, phrase)
        return said.format(**values) if values else said

    def count(self, amount: float, noun: str, plural: str | None = None) -> str:
        if counted := self._phrases.get(f"{{n}} {noun}"):
            return counted.format(n=f"{round(amount):,}")
        return formatting.count(round(amount), noun, plural)

    def term(self, name: str) -> str:
        """An identifier such as `tool_error`, as words."""
        return self.say(str(name).replace("_", " "))

    def label(self, label: str) -> str:
        """One of the analysis's own labels, such as `attempt 2` or `fell back to estimate`."""
        for opening, pattern in self._openings.items():
            if label.startswith(opening):
                return pattern.format(which=self.say(label.removeprefix(opening)))
        return self.say(label)

    def age(self, ts: float | None, now: float) -> str:
        age = formatting.age(ts, now)
        if parts := re.fullmatch(r"(\d+)(\w ago)", age):
            return self.say(f"{{n}}{parts[2]}", n=parts[1])
        return self.say(age)
