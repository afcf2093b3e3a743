"""A run as one HTML file, which works from disk and asks nothing of any server."""

from backtrail.analysis.diagnosis.language import preferred_language
from backtrail.model.run import Run
from backtrail.web import experiments
from backtrail.web.assets import exported_policy
from backtrail.web.links import RunLinks
from backtrail.web.opened import OpenedRun, chunks_of
from backtrail.web.panes import choose_pane, every_pane
from backtrail.web.rendering import render
from backtrail.workspace import Workspace


def export_page(workspace: Workspace, run: Run) -> bytes:
    language = preferred_language(workspace.settings)
    return as_file(OpenedRun(run, workspace.diagnose(run, language), workspace.settings), language)


def as_file(opened: OpenedRun, language: str) -> bytes:
    return render(
        "export.html",
        language,
        exported=True,
        policy=exported_policy(),
        opened=opened,
        links=RunLinks(opened.run.id, exported=True),
        pane=choose_pane(opened, {}),
        panes=every_pane(opened),
        pool_chunks=[chunks_of(pool) for pool in opened.pools],
        bisect=experiments.bisect_of(opened.run),
        chaos=experiments.chaos_of(opened.run),
    )
