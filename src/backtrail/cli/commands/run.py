import os
import random
import sys
import time
from collections.abc import Sequence
from typing import Any

import click

from backtrail import launch
from backtrail.cli.common import open_workspace, say
from backtrail.errors import BacktrailError
from backtrail.model.events import Event
from backtrail.record import guard
from backtrail.record.content import Content
from backtrail.record.helper import Helper
from backtrail.record.recorder import Recorder, now
from backtrail.record.runs import end_run, start_run
from backtrail.settings import load_settings

_TOTALS = ("llm_calls", "tool_calls", "input_tokens", "output_tokens", "cost_usd")
_RUNS_CHECKED = 100


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("--name", metavar="NAME", help="The run's name. By default the script's.")
@click.option("--tag", "tags", metavar="TAG", multiple=True, help="A tag for the run. Repeatable.")
@click.option("--session", "session_id", metavar="ID", help="The conversation that the run belongs to.")
@click.option("--user", "user_id", metavar="ID", help="The person that the run is for.")
@click.option("--per-agent", is_flag=True, help="Make each outermost @agent call a run of its own.")
@click.option(
    "--fault",
    "faults",
    metavar="SPEC",
    multiple=True,
    help="Inject faults, as in map.route:timeout=0.5,429=0.2. Repeatable.",
)
@click.option(
    "--seed", type=int, metavar="N", help="Seed the faults and `random`. Without it, faults draw a seed."
)
@click.argument("program", metavar="-- CMD", nargs=-1, required=True)
def command(
    program: tuple[str, ...], per_agent: bool, faults: tuple[str, ...], seed: int | None, **given: Any
) -> None:
    """Run a command, and record it.

    As in `backtrail run -- python agent.py`. The exit code is the command's.
    """
    settings = load_settings()
    if settings.forward:
        from backtrail import forward

        forward.check(settings)
    hash_seed = os.environ.get("PYTHONHASHSEED", "")
    hash_seed = hash_seed if hash_seed.isdigit() else str(random.randrange(1, 2**32))
    labels: dict[str, Any] = {key: value for key, value in given.items() if value} | {"hash_seed": hash_seed}
    labels |= _fault_labels(faults, seed)
    told = launch.Launch(
        seed=seed, faults=list(faults), fault_seed=labels.get("seed", 0), warnings_given=guard.said
    )

    recorder, started_at = None, time.time()
    if per_agent:
        told.labels = labels
    else:
        labels = {"name": _program_name(program), "command": program, "cwd": os.getcwd()} | labels
        recorder = start_run(settings, Content(settings), labels)
        told.address = recorder.address
    try:
        # As a shell does, pass on what it opened for the command: `<(...)`, `3< file`.
        child = launch.spawn(program, launch.environment(told, settings, hash_seed), close_fds=False)
    except BacktrailError as error:
        if recorder:
            end_run(recorder, error)
        raise
    exit_code = launch.wait_in_foreground(child)
    try:
        _conclude(recorder, exit_code, started_at)
    except (BacktrailError, OSError) as error:
        # The program has run, and its exit code stands whatever became of the recording.
        if not guard.said:
            say(str(error))
    except Exception as bug:
        guard.report_bug(bug)
    if recorder:
        Helper().hand_over(settings)
    sys.exit(launch.as_own_exit_code(exit_code))


def _fault_labels(faults: Sequence[str], seed: int | None) -> dict[str, Any]:
    labels: dict[str, Any] = {} if seed is None else {"seed": seed, "seed_source": "given"}
    if not faults:
        return labels
    from backtrail.policies.faults import parse_faults

    parse_faults(faults)
    return {"faults": faults, "seed": random.randrange(10**6), "seed_source": "drawn"} | labels


def _program_name(program: Sequence[str]) -> str:
    if "-m" in program[:-1]:
        return program[program.index("-m") + 1]
    return os.path.basename(next((word for word in program if word.endswith(".py")), program[0]))


def _conclude(recorder: Recorder | None, exit_code: int, started_at: float) -> None:
    from backtrail.cli.closing import closing_lines
    from backtrail.store.base import RunQuery, summarize

    workspace = open_workspace()
    if recorder is None:
        summaries = workspace.summaries(RunQuery(since=started_at, limit=None))
        runs = [workspace.get(summary.id) for summary in summaries[:_RUNS_CHECKED]]
    else:
        address, outcome = recorder.address, launch.outcome(exit_code)
        try:
            # The end holds the totals, so the run is read with a draft of it.
            end = Event(now(), address.run_id, address.trace_id, address.span_id, None, "run.end", outcome)
            runs = [workspace.build([*workspace.events(address.run_id), end])]
            summary = summarize(runs[0], workspace.diagnose(runs[0]))
            recorder.totals.update(
                {key: value for key in _TOTALS if (value := getattr(summary, key)) is not None}
            )
        finally:
            end_run(recorder, **outcome)
        summaries = [summary]
    for line in closing_lines(summaries, runs):
        say(line)
