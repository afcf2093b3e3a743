"""What `replay`, `fork`, `bisect` and `chaos` share: their options, and how they reach the program."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click
from click.core import ParameterSource

from backtrail.cli.common import RUN_HELP
from backtrail.errors import BacktrailError, NoVerdictError
from backtrail.jsontext import dumps
from backtrail.replay.isolation.hosts import host_and_port
from backtrail.shell import command_line

if TYPE_CHECKING:
    from backtrail.model.run import Run
    from backtrail.replay.grading import Goal
    from backtrail.replay.plan import Plan
    from backtrail.replay.rerun import Rerunner
    from backtrail.workspace import Workspace

Command = Callable[..., None]

_ALL = "*"
_LAST_PORT = 65_535
_PROGRAM = "backtrail.program"
_TYPED = "backtrail.typed"


class RerunCommand(click.Command):
    """Takes a command after `--`, and `--live-tools` with or without `=NAMES`."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text(f"{RUN_HELP} CMD is run in place of the recorded command.")

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta[_PROGRAM], ours = args[split + 1 :], args[:split]
        ours = [f"{word}={_ALL}" if _is_bare(ours, index) else word for index, word in enumerate(ours)]
        ctx.meta[_TYPED] = list(ours)
        return super().parse_args(ctx, ours)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- CMD]"]


def load_run(workspace: "Workspace", ref: str) -> "Run":
    with _shown_while_slow("reading the run"):
        return workspace.load(ref)


def load_runs(workspace: "Workspace", ref: str) -> Iterator["Run"]:
    with _shown_while_slow("reading the run"):
        return workspace.load_all(ref)


@contextmanager
def _shown_while_slow(doing: str) -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from backtrail.terminal.progress import waiting

    with waiting(doing):
        yield


def retyped(ref: str, tools_to_allow: Sequence[str]) -> str | None:
    """The command that was typed, with more tools allowed, and `ref` for its RUN: `last` has moved on."""
    context = click.get_current_context()
    words, program = context.meta[_TYPED], context.meta[_PROGRAM]
    # What --value holds is secret, and is never printed.
    if not tools_to_allow or context.params["value"]:
        return None
    if context.get_parameter_source("ref") is not ParameterSource.DEFAULT:
        if words[0] != context.params["ref"]:
            return None
        words = words[1:]
    allowed = f"--live-tools={','.join(tools_to_allow)}"
    ending = ["--", *program] if program else []
    return command_line("backtrail", str(context.info_name), ref, *words, allowed, *ending)


def _is_bare(words: Sequence[str], index: int) -> bool:
    if words[index] != "--live-tools":
        return False
    # Names may follow after a space only once RUN is out of the way.
    following = words[index + 1] if index + 1 < len(words) else "-"
    return following.startswith("-") or words[0].startswith("-")


class RerunOptions(NamedTuple):
    live_tools: tuple[str, ...]
    allowed_hosts: tuple[str, ...]
    agent: str | None
    given: dict[str, str]
    program: Sequence[str]
    report: Path | None

    def plan(self, **more: Any) -> "Plan":
        from backtrail.replay.plan import Plan

        return Plan(live_tools=self.live_tools, allowed_hosts=self.allowed_hosts, **more)

    def rerunner(self, workspace: "Workspace", run: "Run", *, in_foreground: bool = False) -> "Rerunner":
        """Refuses a run that cannot be replayed, or whose program the user has yet to name."""
        from backtrail.replay.program import named_program, recorded_program
        from backtrail.replay.rerun import Rerunner, check_replayable, companions_of

        check_replayable(run, live_tools := (*self.live_tools, *workspace.settings.live_tools))
        is_own = run.origin != "imported" and workspace.recorded_here(run)
        program = named_program(run, self.program, self.agent) or recorded_program(
            run, recorded_here=is_own, given=self.given
        )
        starts_alike = ("entry" in run.attrs) == (program.entry is not None)
        companions = companions_of(run, workspace.get, live_tools) if is_own and starts_alike else ()
        load = _shown_while_slow("reading the rerun")(workspace.get) if in_foreground else workspace.get
        return Rerunner(run, program, workspace.settings, load=load, given=self.given, companions=companions)

    @contextmanager
    def reporting(self) -> Iterator[Callable[[Any], None]]:
        """Gives what writes a verdict to `--report`. A refusal is written too."""
        if self.report:
            # Before anything is spent, and so that no earlier verdict is left standing.
            self.report.write_bytes(b"")

        def write(verdict: Any) -> None:
            if self.report:
                with self.report.open("ab") as file:
                    file.write(dumps(verdict) + b"\n")

        try:
            yield write
        except BacktrailError as error:
            verdict = "refused" if isinstance(error, NoVerdictError) else "error"
            write({"verdict": verdict, "step": None, "runs": [], "message": str(error)})
            raise


def rerun_options(command: Command) -> Command:
    """Gives the command `options: RerunOptions`. Declare it with `cls=RerunCommand`."""

    @click.option(
        "--live-tools",
        metavar="[NAMES]",
        multiple=True,
        help="Let tools run for real: all, or those named, as in --live-tools=search,db.*",
    )
    @click.option(
        "--allow-host", metavar="HOST[:PORT]", multiple=True, help="Let the program connect to a host."
    )
    @click.option(
        "--agent", metavar="MODULE:FUNCTION", help="Call this function with the recorded arguments."
    )
    @click.option("--value", metavar="STAND_IN=VALUE", multiple=True, help="The value that a stand-in hides.")
    @click.option(
        "--report", type=click.Path(dir_okay=False, path_type=Path), help="Write the verdict as JSON."
    )
    @wraps(command)
    def with_options(
        live_tools: tuple[str, ...],
        allow_host: tuple[str, ...],
        agent: str | None,
        value: tuple[str, ...],
        report: Path | None,
        **others: Any,
    ) -> None:
        names = tuple(name.strip() for names in live_tools for name in names.split(",") if name.strip())
        hosts = tuple(_host(host) for hosts in allow_host for host in hosts.split(","))
        program = click.get_current_context().meta[_PROGRAM]
        command(
            options=RerunOptions(names, hosts, agent, dict(map(_given_value, value)), program, report),
            **others,
        )

    return with_options


def _host(text: str) -> str:
    """A URL is taken too, as it is copied from a setting."""
    host = (
        text.strip()
        if text.startswith("/")
        else text.rpartition("://")[2].split("/")[0].rpartition("@")[2].strip()
    )
    name, port = host_and_port(host)
    if not name or "*" in name or (port or 0) > _LAST_PORT:
        raise BacktrailError(f"--allow-host takes HOST or HOST:PORT, as in localhost:5432, and not {host!r}.")
    return host


def _given_value(text: str) -> tuple[str, str]:
    from backtrail.redact.stand_ins import find_stand_ins

    stand_in, equals, value = text.partition("=")
    if not (equals and (found := find_stand_ins(stand_in))):
        raise BacktrailError("--value takes STAND_IN=VALUE, with the stand-in as `backtrail show` prints it.")
    return found[0].text, value


def goal_options(command: Command) -> Command:
    """What forks are graded by, and what they may spend."""
    positive = click.IntRange(min=1)
    options = (
        click.option(
            "--expect", metavar="TEXT", help="Passes if TEXT is in the answer or the standard output."
        ),
        click.option(
            "--check", metavar="MODULE:FUNCTION", help="Passes if this function of the Run is true."
        ),
        click.option(
            "--jobs", type=positive, default=4, metavar="N", help="Samples at a time. By default 4."
        ),
        click.option("--max-calls", type=positive, metavar="N", help="A cap on live model calls, in all."),
        click.option(
            "--max-cost", type=click.FloatRange(min=0), metavar="USD", help="A cap on their cost, in all."
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command


def read_goal(expect: str | None, check: str | None) -> "Goal":
    from backtrail.loading import load_function
    from backtrail.replay.grading import Goal

    if expect == "":
        raise BacktrailError("--expect is empty, and so would always pass.")
    return Goal(expect, load_function(check) if check else None)
