import atexit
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
    from backtrail.evals.evaluating import Evaluator, Setup
    from backtrail.evals.model import Evaluation
    from backtrail.evals.supervision import Worker
    from backtrail.workspace import Workspace

_INTERRUPTED = 130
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
@click.option("--name", help="A name for --baseline and `diff experiment:NAME`.")
@click.option(
    "--check",
    "checks",
    multiple=True,
    metavar="CHECK",
    help="contains (the default), exact, number, regex, schema, judge, or your MODULE:FUNCTION.",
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

    CASES is a JSON Lines, JSON, CSV or YAML file, or stored runs: a RUN, or a group such as tag:golden.
    Each trial is a recorded run. If it is interrupted, the same command resumes it. Exits 0 unless
    --min-pass-rate or --baseline is set and missed.
    """
    workspace = open_workspace()
    if listing:
        return _list(workspace, as_json)
    if not (source and options["agent"]):
        raise click.UsageError(
            "Name the cases and the agent: backtrail eval cases.csv --agent MODULE:FUNCTION"
        )
    from backtrail.evals.supervision import Worker, is_worker, supervise

    if not is_worker():
        sys.exit(supervise(click.get_current_context().meta["arguments"]))
    with Worker() as worker:
        exit_code, left_threads = _work(worker, workspace, source, options, as_json)
    if left_threads:
        workspace.close()
        _exit_at_once(exit_code)
    sys.exit(exit_code)


def _work(
    worker: "Worker", workspace: "Workspace", source: str, options: dict[str, Any], as_json: bool
) -> tuple[int, bool]:
    """The exit code, and whether a thread of the user's may still be running."""
    from backtrail.evals.evaluating import Evaluator

    files = _report_files(source, options)
    cases = _cases(workspace, source)
    evaluator, exit_code = None, BacktrailError.exit_code
    try:
        with _output_to_stderr():
            evaluator = Evaluator(_setup(source, options), cases, workspace, say, worker)
            evaluation = _evaluate(evaluator, workspace, options)
        _present(evaluation, files, as_json)
        exit_code = int(bool(evaluation.missed_gates))
    except BacktrailError as error:
        say(str(error))
    except KeyboardInterrupt:
        say("Interrupted. The finished trials are kept, and the same command resumes the rest.")
        exit_code = _INTERRUPTED
    return exit_code, bool(evaluator and evaluator.left_threads)


def _setup(source: str, options: dict[str, Any]) -> "Setup":
    from backtrail.evals.checks import Rules
    from backtrail.evals.evaluating import Setup

    given: dict[str, Any] = options | {
        "source": source,
        "rules": Rules(**{name: options[name] for name in Rules.__struct_fields__}),
    }
    return Setup(**{name: given[name] for name in Setup.__struct_fields__})


def _cases(workspace: "Workspace", source: str) -> "list[Case]":
    from backtrail.cli.filters import group_query
    from backtrail.evals.cases import cases_of_runs, is_export, read_cases

    if os.path.exists(source) and not is_export(Path(source)):
        return read_cases(Path(source))
    if query := group_query(source):
        runs: Any = (workspace.get(summary.id) for summary in reversed(workspace.summaries(query)))
    elif Path(source).suffix and not os.path.exists(source):
        raise BacktrailError(f"There is no file {source}.")
    else:
        runs = workspace.load_all(source)
    left_out: list[str] = []
    cases = list(cases_of_runs(runs, left_out))
    if left_out:
        say(f"Left out {left_out[0]}" + f", and {len(left_out) - 1} more" * (len(left_out) > 1) + ".")
    if not cases:
        raise BacktrailError(f"{source} gives no run that can be a case.")
    return cases


def _report_files(source: str, options: dict[str, Any]) -> dict[str, Path]:
    """Checked now, before anything is spent."""
    files = {name: options[name] for name in ("report", "junit", "csv") if options[name]}
    taken = {Path(source).resolve()}
    for name, path in files.items():
        if path.resolve() in taken:
            raise BacktrailError(f"--{name} {path} would overwrite the cases or another report.")
        taken.add(path.resolve())
        path.parent.mkdir(parents=True, exist_ok=True)
    return {name: path.resolve() for name, path in files.items()}


def _evaluate(evaluator: "Evaluator", workspace: "Workspace", options: dict[str, Any]) -> "Evaluation":
    from backtrail.evals.evaluating import apply_gates

    evaluation = evaluator.run(
        jobs=options["jobs"],
        resume="if unchanged" if options["resume"] is None else "always" if options["resume"] else "never",
        baseline=options["baseline"],
        progress=_progress,
    )
    apply_gates(evaluation, options["min_pass_rate"])
    return evaluation


@contextmanager
def _progress(trials: int) -> Iterator[Callable[[], None]]:
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from backtrail.terminal.progress import progress

    # The bar keeps what is written to standard error above itself.
    with progress("evaluating", trials) as advance, redirect_stdout(sys.stderr):
        yield advance


def _present(evaluation: "Evaluation", files: dict[str, Path], as_json: bool) -> None:
    if files:
        from backtrail.evals.reports import WRITERS

        for name, path in files.items():
            WRITERS[name](evaluation, path)
    if as_json:
        print_json(evaluation)
        return
    from backtrail.terminal.console import stdout_console
    from backtrail.terminal.eval import evaluation_lines
    from backtrail.terminal.lines import print_lines

    console = stdout_console()
    print_lines(console, evaluation_lines(evaluation, console.width))


def _list(workspace: "Workspace", as_json: bool) -> None:
    from backtrail.evals.history import list_evaluations

    evaluations = list_evaluations(workspace)
    if as_json:
        for evaluation in evaluations:
            print_json(evaluation)
    elif evaluations:
        from backtrail.terminal.console import stdout_console
        from backtrail.terminal.eval import evaluation_listing

        stdout_console().print(evaluation_listing(evaluations))
    else:
        say("No evaluation is stored. Run one: backtrail eval cases.csv --agent MODULE:FUNCTION")


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Standard output is the report's, so what the agent and its child processes print goes beside it."""
    ours = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(ours, 1)
        os.close(ours)


def _exit_at_once(code: int) -> None:
    """An ordinary exit would wait for the threads and pools of a trial that hangs."""
    import threading

    sys.stdout.flush()
    # Exit handlers send the last runs on, but one of them may wait for the same threads.
    handlers = threading.Thread(target=atexit._run_exitfuncs, daemon=True)
    handlers.start()
    handlers.join(2)
    os._exit(code)
