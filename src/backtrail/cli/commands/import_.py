import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import IO, TYPE_CHECKING

import click

from backtrail.cli.common import json_option, print_json, say
from backtrail.errors import BacktrailError
from backtrail.model.formatting import count, short_id

if TYPE_CHECKING:
    from backtrail.formats.reading import Batch
    from backtrail.workspace import Workspace

_OUTCOMES = {"new": "imported {}", "extended": "added to {}", "known": "{} already here"}


@click.command("import")
@click.argument(
    "paths",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
)
@json_option
def command(paths: tuple[str, ...], as_json: bool) -> None:
    """Store the runs in files, redacted.

    Reads Backtrail's own exports, OTLP, Langfuse downloads, ATIF, and lists of chat messages,
    gzipped or not, and tells them apart by content. `-` is standard input. If anything is skipped, the
    rest is still stored, and the exit code is 2.
    """
    from backtrail.cli.housekeeping import open_with_progress
    from backtrail.terminal.text import harmless

    workspace = open_with_progress()
    problems = []

    def complain(problem: str) -> None:
        problems.append(problem)
        say(harmless(problem))

    for path in paths:
        try:
            runs = _import(workspace, path, complain)
        except BacktrailError as error:
            complain(str(error))
            continue
        if as_json:
            for run_id, outcome in runs.items():
                print_json({"id": run_id, "file": click.format_filename(path), "outcome": outcome})
        else:
            click.echo(harmless(f"{click.format_filename(path)}: {_summary(runs)}"))
    # Now, so that the next `ls` or `search` is quick.
    workspace.sync()
    if problems:
        sys.exit(BacktrailError.exit_code)


def _import(workspace: "Workspace", path: str, complain: Callable[[str], None]) -> dict[str, str]:
    from backtrail.formats import read_batches
    from backtrail.importing import store_batches

    with click.open_file(path, "rb") as file:
        batches = read_batches(file, "stdin" if path == "-" else path, workspace.settings, complain)
        if sys.stderr.isatty() and os.path.isfile(path):
            batches = _with_progress(batches, file)
        return dict(store_batches(workspace, batches, complain))


def _with_progress(batches: Iterable["Batch"], file: IO[bytes]) -> Iterator["Batch"]:
    from backtrail.terminal.progress import progress

    done_kb = 0
    with progress("importing (KB)", os.fstat(file.fileno()).st_size // 1000) as advance:
        for batch in batches:
            read_kb = file.tell() // 1000
            advance(read_kb - done_kb)
            done_kb = read_kb
            yield batch


def _summary(runs: dict[str, str]) -> str:
    outcomes = Counter(runs.values())
    words = [form.format(count(outcomes[kind], "run")) for kind, form in _OUTCOMES.items() if outcomes[kind]]
    hint = f"show {short_id(next(iter(runs)))}" if len(runs) == 1 else "ls"
    return f"{', '.join(words)}. Next: backtrail {hint}" if runs else "nothing imported."
