import click

from backtrail.cli.common import RUN_HELP, open_workspace, run_argument
from backtrail.formats.writing import FORMATS, write

_HTML = "html"


@click.command("export", epilog=RUN_HELP)
@run_argument
@click.option(
    "--format",
    "format_name",
    type=click.Choice([*FORMATS, _HTML], case_sensitive=False),
    help="jsonl, the default, holds everything and replays. html, the default for -o NAME.html, is a page "
    "to attach to a bug report.",
)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="-",
    help="Write here, and not to standard output.",
)
def command(ref: str, format_name: str | None, output: str) -> None:
    """Write a run as one file, for another machine or another tool."""
    workspace = open_workspace()
    format_name = format_name or (_HTML if output.lower().endswith((".html", ".htm")) else "jsonl")
    # Read before the output is opened: RUN may be bad, or be the very file to write.
    if format_name == _HTML:
        from backtrail.web.export import export_page

        chunks = iter([export_page(workspace, workspace.load(ref))])
    else:
        runs = workspace.load_all(ref) if output == "-" else list(workspace.load_all(ref))
        chunks = (chunk for run in runs for chunk in write(run, format_name, workspace.diagnose))
    first = next(chunks)
    with click.open_file(output, "wb") as file:
        file.write(first)
        file.writelines(chunks)
