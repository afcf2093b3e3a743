import click

from backtrail.cli.common import RUN_HELP, open_workspace, run_argument
from backtrail.formats.writing import WRITERS

_HTML = "html"


@click.command("export", epilog=RUN_HELP)
@run_argument
@click.option(
    "--format",
    "format_name",
    type=click.Choice([*WRITERS, _HTML], case_sensitive=False),
    default="jsonl",
    show_default=True,
    help="Only jsonl holds everything, and replays. html is a page to attach to a bug report.",
)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="-",
    help="Write here, and not to standard output.",
)
def command(ref: str, format_name: str, output: str) -> None:
    """Write a run as one file, for another machine or another tool."""
    workspace = open_workspace()
    # Read before the output is opened: RUN may be bad, or be the very file to write.
    if format_name == _HTML:
        from backtrail.web.export import export_page

        chunks = iter([export_page(workspace, workspace.load(ref))])
    else:
        runs = workspace.load_all(ref) if output == "-" else list(workspace.load_all(ref))
        chunks = (chunk for run in runs for chunk in WRITERS[format_name](run, workspace.diagnose))
    first = next(chunks)
    with click.open_file(output, "wb") as file:
        file.write(first)
        file.writelines(chunks)
