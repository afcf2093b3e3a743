"""The style sheet and the script, and the content security policy that allows nothing else."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from typing import NamedTuple

_SOURCES = {
    "viewer.css": ("text/css", ("base.css", "lists.css", "run.css", "pane.css", "charts.css", "narrow.css")),
    "viewer.js": ("text/javascript", ("page.js", "waterfall.js", "trace.js", "live.js")),
    "icon.svg": ("image/svg+xml", ("icon.svg",)),
}
_NOTHING_ELSE = "default-src 'none'; base-uri 'none'"
SERVED_POLICY = (
    f"{_NOTHING_ELSE}; script-src 'self'; style-src 'self'; img-src data:; connect-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'"
)


class Asset(NamedTuple):
    media_type: str
    text: str
    digest: str


def is_asset(name: str) -> bool:
    return name in _SOURCES


@cache
def asset(name: str) -> Asset:
    media_type, sources = _SOURCES[name]
    text = "\n".join((files("backtrail.web") / "static" / source).read_text("utf-8") for source in sources)
    return Asset(media_type, text, base64.b64encode(hashlib.sha256(text.encode()).digest()).decode())


def exported_policy() -> str:
    script, style = asset("viewer.js").digest, asset("viewer.css").digest
    return (
        f"{_NOTHING_ELSE}; script-src 'sha256-{script}'; style-src 'sha256-{style}'; img-src data:; "
        "form-action 'none'"
    )
