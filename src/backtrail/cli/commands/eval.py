import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from backtrail.cli.common import json_option, open_workspace, print_json, read_rate, say
from backtrail.errors import BacktrailError

if TYPE_CHECKING:
    from backtrail.evals.cases import Case
    from backtrail.evals.model import Evaluation
    from backtrail.evals.supervision import Worker
    from backtrail.workspace import Workspace

_INTERRUPTED = 130
_EXAMPLE = "backtrail eval cases.csv --agent MODULE:FUNCTION"
_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
_LIMIT = click.FloatRange(min=0)


def _read_schema(_: click.Context, __: click.Parameter, path: Path | None) -> Any:
    try:
        return path and json.loads(path.read_bytes())
    except ValueError as error:
        raise click.BadParameter(f"{path} is not JSON: {error}") from None


class _Restartable(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = ["eval", *args]
        return super().parse_args(ctx, args)


@click.command("eval", cls=_Restartable)
@click.argument("source", metavar="CASES", required=False)
@click.option("--agent", metavar="MODULE:FUNCTION", help="What is called with each case's input.")
@click.option("--repeat", type=click.IntRange(1, 10_000), default=1, metavar="K", help="Trials of each case.")
@click.option(
    "--encoding", default="UTF-8", metavar="NAME", help="Of the file of cases, such as gbk. By default UTF-8."
)
@click.option("--name", help="A name for --baseline and `diff experiment:NAME`.")
@click.option(
    "--check",
    "checks",
    multiple=True,
    metavar="CHECK",
    help="contains (the default), exact, number, regex, schema, judge, none, or your MODULE:FUNCTION.",
)
@click.option("--tolerance", metavar="N|N%", help="Compare as numbers, to within this.")
@click.option(
    "--schema",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    callback=_read_schema,
    help="A JSON schema that every answer must meet.",
)
@click.option("--judge", metavar="MODEL", help="Let a model grade the answers.")
@click.option("--max-steps", type=_LIMIT, metavar="N", help="Fail a trial that takes more steps.")
@click.option("--max-tokens", type=_LIMIT, metavar="N", help="Fail a trial that uses more tokens.")
@click.option("--max-cost", type=_LIMIT, metavar="USD", help="Fail a trial that costs more.")
@click.option("--max-seconds", type=_LIMIT, metavar="S", help="Fail a trial that takes longer.")
@click.option(
    "--timeout",
    "timeout_s",
    type=click.FloatRange(min=0, min_open=True),
    default=300.0,
    metavar="S",
    help="Give a trial up after this long. By default 300.",
)
@click.option(
    "--jobs", type=click.IntRange(1, 512), default=4, metavar="N", help="Trials at a time. By default 4."
)
@click.option(
    "--fault", "faults", multiple=True, metavar="SPEC", help="Inject faults, as in search:timeout=0.3"
)
@click.option("--seed", type=int, default=0, metavar="N", help="Decides which calls meet a fault.")
@click.option(
    "--min-pass-rate", callback=read_rate, metavar="RATE", help="Exit 1 under this, as in 0.9 or 90%."
)
@click.option(
    "--baseline", metavar="REF", help="Exit 1 on a regression from an evaluation, `last` or a report."
)
@click.option(
    "--resume/--fresh", default=None, help="After an interruption: go on even if code changed, or start over."
)
@click.option("--report", type=_FILE, help="Write the report as JSON.")
@click.option("--junit", type=_FILE, help="Write it as JUnit XML.")
@click.option("--csv", type=_FILE, help="Write each trial as a row of CSV.")
@click.option("--list", "listing", is_flag=True, help="List the stored evaluations.")
@json_option
def command(source: str | None, listing: bool, as_json: bool, **options: Any) -> None:
    """Score an agent on a set of cases.

    CASES is a JSON Lines, JSON, CSV or YAML file whose cases each have an `input` and an `expected`
    answer, or stored runs: a RUN, or a group such as tag:golden. Each trial is a recorded run. If it is
    interrupted, the same command resumes it. Exits 0 unless --min-pass-rate or --baseline is set and missed.
    """
    if listing:
        _list(as_json)
        return
    if not (source and options["agent"]):
        raise click.UsageError(f"Name the cases and the agent: {_EXAMPLE}")
    from backtrail.evals.supervision import Worker, exit_at_once, is_worker, supervise

    if not is_worker():
        sys.exit(supervise(click.get_current_context().meta["arguments"]))
    with Worker() as worker:
        exit_code = _work(worker, source, options, as_json)
    if worker.left_threads:
        exit_at_once(exit_code)
    sys.exit(exit_code)


def _work(worker: "Worker", source: str, options: dict[str, Any], as_json: bool) -> int:
    from backtrail.evals.checks import Rules
    from backtrail.evals.evaluating import Evaluator, Setup
    from backtrail.evals.reports import report_writer
    from backtrail.evals.supervision import output_to_stderr
    from backtrail.terminal.text import harmless

    def some(*names: str) -> dict[str, Any]:
        return {name: options[name] for name in names}

    rules = Rules(**some(*Rules.__struct_fields__))
    setup = Setup(
        source=os.fsencode(source).decode(errors="replace"),
        rules=rules,
        **some("agent", "name", "repeat", "timeout_s", "faults", "seed"),
    )
    write_reports = report_writer(source, **some("report", "junit", "csv"))
    workspace = open_workspace(hosts_agent=True)
    cases = _cases(workspace, source, options["encoding"])
    try:
        with output_to_stderr():
            evaluator = Evaluator(setup, cases, workspace, say, worker)
            evaluation = evaluator.run(
                progress=_progress, **some("jobs", "resume", "baseline", "min_pass_rate")
            )
    except BacktrailError as error:
        # Said here, because a trial's thread may keep the command from returning.
        say(harmless(str(error)))
        return error.exit_code
    except KeyboardInterrupt:
        say("Interrupted. The finished trials are kept, and the same command resumes the rest.")
        return _INTERRUPTED
    try:
        write_reports(evaluation)
    finally:
        _present(evaluation, as_json)
    return int(bool(evaluation.missed_gates))


def _cases(workspace: "Workspace", source: str, encoding: str) -> "list[Case]":
    from backtrail.cli.filters import group_query
    from backtrail.evals.cases import cases_of_runs, holds_cases, read_cases

    if not os.path.exists(source) and (query := group_query(source)):
        return cases_of_runs((workspace.get(run.id) for run in reversed(workspace.summaries(query))), say)
    if holds_cases(source):
        return read_cases(Path(source), encoding)
    return cases_of_runs(workspace.load_all(source), say)


@contextmanager
def _progress(trials: int) -> Iterator[Callable[[], None]]:
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from backtrail.terminal.progress import progress

    # The bar keeps what is written to standard error above itself.
    with progress("evaluating", trials) as advance, redirect_stdout(sys.stderr):
        yield advance


def _present(evaluation: "Evaluation", as_json: bool) -> None:
    if as_json:
        print_json(evaluation)
        return
    from backtrail.terminal.eval import evaluation_lines
    from backtrail.terminal.page import print_page

    print_page(lambda width: evaluation_lines(evaluation, width))


def _list(as_json: bool) -> None:
    from backtrail.cli.housekeeping import open_with_progress
    from backtrail.evals.history import list_evaluations
    from backtrail.terminal.console import stdout_console
    from backtrail.terminal.eval import evaluation_listing

    evaluations = list_evaluations(open_with_progress())
    if as_json:
        for evaluation in evaluations:
            print_json(evaluation)
    elif evaluations:
        stdout_console().print(evaluation_listing(evaluations))
    else:
        say(f"No evaluation is stored. Run one: {_EXAMPLE}")
