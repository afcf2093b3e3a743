from typing import TYPE_CHECKING, Any

import click

from backtrail.analysis.diagnosis.language import preferred_language, speaking
from backtrail.cli.common import json_option, open_workspace, print_json, run_argument
from backtrail.cli.reading import each_run
from backtrail.model.findings import Diagnosis
from backtrail.model.run import Run

if TYPE_CHECKING:
    from backtrail.judge import Opinion


@click.command("why")
@run_argument
@click.option(
    "--judge",
    metavar="MODEL",
    help="Also ask this model, sending it the redacted run, at BACKTRAIL_JUDGE_URL or OPENAI_BASE_URL.",
)
@json_option
def command(ref: str, judge: str | None, as_json: bool) -> None:
    """Say what went wrong in a run, where it began, and what to try.

    RUN is an id prefix, last (the default), last~1, or a file, such as a chat transcript.
    """
    workspace = open_workspace()
    # A script that reads the JSON should get the same on every machine, unless it is set otherwise.
    language = (workspace.settings.language or "en") if as_json else preferred_language(workspace.settings)
    if judge:
        from backtrail.judge import ChatClient, judge_run
        from backtrail.terminal.progress import waiting

        client = ChatClient(judge, workspace.settings)
    for run in each_run(workspace, ref, as_json=as_json):
        diagnosis = workspace.diagnose(run, language)
        opinion = None
        try:
            if judge:
                with waiting(f"asking {judge}"):
                    opinion = judge_run(run, diagnosis, client)
        finally:
            # What the rules found holds without the judge.
            with speaking(language):
                _print(ref, run, diagnosis, opinion, as_json)


def _print(ref: str, run: Run, diagnosis: Diagnosis, opinion: "Opinion | None", as_json: bool) -> None:
    if as_json:
        view: dict[str, Any] = {
            "id": run.id,
            "name": run.name,
            "status": run.status,
            "health": diagnosis.health,
            "story": diagnosis.story,
            "findings": diagnosis.findings,
            "suspects": diagnosis.suspects,
        }
        print_json(view | {"judge": opinion} if opinion else view)
        return
    from backtrail.terminal.page import print_page
    from backtrail.terminal.why import why_lines

    print_page(lambda width: why_lines(run, diagnosis, width, opinion=opinion, ref=ref))
