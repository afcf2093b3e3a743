"""Jinja, set up once for each language and for the exported file."""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any, cast

from jinja2 import Environment, PackageLoader, StrictUndefined
from jinja2.utils import LRUCache

from backtrail.analysis.diagnosis.evidence import Quotes
from backtrail.analysis.waterfall import detail_of, error_line, marks_of
from backtrail.jsontext import as_text, dumps
from backtrail.model import formatting
from backtrail.model.run import total
from backtrail.web import assets, charts, experiments, links, markup, panes
from backtrail.web.commands import fork_commands
from backtrail.web.languages import LANGUAGES, Words
from backtrail.web.opened import CHUNK

UNKNOWN = "–"
_REMEMBERED_PARTS = 500
_TONES = {
    "good": "ok healthy recovered resilient passed found added improvement",
    "warn": "degraded paused cancelled stopped medium undecided changed moved",
    "bad": "failed crashed error timeout unhealthy high fragile bad_data removed regression",
    "live": "running",
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words.split()}
_TONE_OF["never finished"] = "warn"
_FIGURES: dict[str, Callable[[Any], str]] = {
    "duration": formatting.duration,
    "tokens": formatting.tokens,
    "cost": formatting.cost,
    "number": formatting.number,
    "percent": formatting.percent,
    "local_time": formatting.local_time,
}
_UNITS = {
    "ms": "duration",
    "tokens": "tokens",
    "usd": "cost",
    "count": "number",
    "rate": "percent",
    "share": "percent",
    "number": "number",
}


def render(template: str, language: str, /, *, exported: bool = False, **values: Any) -> bytes:
    page = environment(language, exported).get_template(template).render(values)
    return page.encode(errors="backslashreplace")


@cache
def environment(language: str, exported: bool) -> Environment:
    jinja = Environment(
        loader=PackageLoader("backtrail.web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    words = Words(language)
    figures = {name: _or_dash(form) for name, form in _FIGURES.items()}
    jinja.filters |= figures | {
        "figure": lambda value, unit: figures[_UNITS[unit]](value),
        "signed": lambda change, unit: formatting.signed(change, _FIGURES[_UNITS[unit]]),
        "trimmed": lambda figure: re.sub(r"\.0+(?!\d)|(\.\d*[1-9])0+(?!\d)", r"\1", figure),
        "all_tokens": lambda of: figures["tokens"](total((of.input_tokens, of.output_tokens))),
        "short_id": formatting.short_id,
        "excerpt": formatting.excerpt,
        "as_text": as_text,
        "text": markup.text,
        "marked": markup.marked,
        "tree": markup.tree,
        "structured": markup.structured,
        "tone": lambda word: _TONE_OF.get(word, "plain"),
        "term": words.term,
        "label": words.label,
        "age": words.age,
        "detail": detail_of,
        "marks": marks_of,
        "error_line": error_line,
    }
    jinja.tests |= {"image": markup.is_image, "folded": lambda part: isinstance(part, panes.Folded)}
    jinja.globals |= {
        "_": words.say,
        "count": words.count,
        "language": language,
        "languages": LANGUAGES,
        "exported": exported,
        "url": links.url,
        "run_url": links.run_url,
        "asset": assets.asset,
        "charts": charts,
        "change_of": experiments.change_of,
        "fork_commands": fork_commands,
        "remembered": partial(_remembered, LRUCache(_REMEMBERED_PARTS)),
        "Quotes": Quotes,
        "NO_QUOTES": Quotes(),
        "CHUNK": CHUNK,
    }
    return jinja


def _remembered(parts: LRUCache, *inputs: Any, caller: Callable[[], str]) -> str:
    """A call block that is rendered again only once its `inputs` change. An open list asks every 2 s."""
    if (part := parts.get(key := dumps(inputs))) is None:
        part = parts[key] = caller()
    return cast(str, part)


def _or_dash(form: Callable[[Any], str]) -> Callable[[Any], str]:
    return lambda value: UNKNOWN if value is None else form(value)
