"""The addresses of the viewer's pages."""

from typing import Any
from urllib.parse import quote, urlencode

from backtrail.model.findings import Finding, Suspect
from backtrail.web.opened import RUN_ROW


def url(path: str, /, **query: Any) -> str:
    """Values that are `None` or empty are left out."""
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, doseq=True)}" if given else path


def run_url(run_id: str, view: str = "", /, **query: Any) -> str:
    return url(f"/runs/{quote(run_id, safe='')}{f'/{view}' if view else ''}", **query)


class RunLinks:
    """Links within one run. In an exported file they are fragments, since it is a single page."""

    def __init__(self, run_id: str, *, exported: bool) -> None:
        self._run_id = run_id
        self._exported = exported
        self._trace = "#" if exported else f"{run_url(run_id)}?"

    def view(self, name: str) -> str:
        return f"#view={name}" if self._exported else run_url(self._run_id, name * (name != "trace"))

    def step(self, number: int) -> str:
        return f"{self._trace}step={int(number)}"

    def row(self, row_id: str) -> str:
        return f"{self._trace}row={quote(row_id, safe='')}"

    def place(self, of: Finding | Suspect) -> str:
        if of.step:
            return self.step(of.step)
        return self.row(RUN_ROW) if of.message_index is None else f"{self._trace}message={of.message_index}"
