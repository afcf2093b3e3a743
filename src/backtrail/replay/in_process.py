"""Replays a recording in this process, around a block or an agent call. Tests are built on this."""

import io
import os
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import msgspec

from backtrail.assemble import assemble
from backtrail.capture import install_hooks
from backtrail.model.run import Run
from backtrail.record import context, process
from backtrail.record.context import using
from backtrail.record.randomness import follow_states
from backtrail.record.recorder import RunAddress
from backtrail.record.runs import end_run, start_run
from backtrail.record.stdin import recorded_stdin
from backtrail.replay.child import directing, is_stop
from backtrail.replay.directors.replay import Session
from backtrail.replay.entry import prepare_call
from backtrail.replay.keys import dummy_keys
from backtrail.replay.plan import Plan
from backtrail.replay.program import entry_of
from backtrail.replay.rerun import Rerun, check_replayable
from backtrail.replay.scratch import read_journals, scratch_settings
from backtrail.replay.swapping import swapped
from backtrail.replay.tape import cut_tape
from backtrail.replay.verdict import Verdict, judge
from backtrail.settings import Settings, load_settings


class Replay:
    """Filled in when the block ends, however it ends."""

    run: Run
    """What the replay recorded."""
    verdict: Verdict
    result: Any = None
    """What the agent returned, after `replay_call`."""
    error: Exception | None = None
    """What it raised."""


@contextmanager
def replaying(recorded: Run, plan: Plan | None = None, settings: Settings | None = None) -> Iterator[Replay]:
    """Serve every call that this process makes during the block, from any thread or task.

    A miss ends the block quietly, so check the verdict. The block's own exceptions pass through.
    """
    plan, settings, replay = plan or Plan(), settings or load_settings(), Replay()
    check_replayable(recorded, (*plan.live_tools, *settings.live_tools))
    install_hooks()
    with scratch_settings(settings) as scratch:
        active = process.Process(scratch, {})
        labels = {"name": recorded.name, "origin": "replay", "parent_run_id": recorded.id}
        recorder, failure = start_run(scratch, active.content, labels), None
        try:
            with _as_recorded(recorded), _directed(active, recorder.address, plan, recorded):
                yield replay
        except BaseException as error:
            failure = error
            if not is_stop(error):
                raise
        finally:
            end_run(recorder, failure)
            replay.run = read_journals(scratch, recorder.address.run_id)
            replay.verdict = judge(recorded, Rerun(replay.run))


def replay_call(
    recorded: Run, agent: Callable[..., Any], plan: Plan | None = None, settings: Settings | None = None
) -> Replay:
    """Call an `@agent` function, plain, async or a generator, with the recorded arguments."""
    # The recording knows a script's classes as those of `__main__`, and the caller has imported the script.
    if (entry := recorded.attrs.get("entry")) is None or entry.get("module") == "__main__":
        recorded = _as_imported(recorded, agent.__module__)
    call = prepare_call(agent, entry_of(recorded, agent.__module__, agent.__qualname__), {})
    raised = None
    try:
        with replaying(recorded, plan, settings) as replay:
            try:
                replay.result = call()
            except Exception as error:
                raised = replay.error = error
                raise
    except Exception as error:
        if error is not raised:
            raise
    return replay


@contextmanager
def _directed(active: process.Process, address: RunAddress, plan: Plan, recorded: Run) -> Iterator[None]:
    with directing(active, Session(plan=plan, tape=cut_tape(recorded))) as director:
        active.join(address)
        scope = active.root_scope()
        try:
            with (
                swapped(process, "active", active),
                swapped(context, "fallback", active.root_scope),
                using(scope),
            ):
                yield
        finally:
            director.finish()
            scope.recorder.close()


@contextmanager
def _as_recorded(recorded: Run) -> Iterator[None]:
    """Keys and standard input for the block. They, and `random`, are the caller's again afterwards."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(follow_states, [])
        for name, value in dummy_keys(recorded, for_models=True).items():
            stack.callback(_restore_variable, name, os.environ.get(name))
            os.environ[name] = value
        if typed := recorded_stdin(recorded.events):
            stack.enter_context(swapped(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed), "utf-8")))
        yield


def _restore_variable(name: str, value: str | None) -> None:
    os.environ.pop(name, None)
    if value is not None:
        os.environ[name] = value


def _as_imported(run: Run, module: str) -> Run:
    old, new = b'"type":"__main__:', f'"type":"{module}:'.encode()
    if not any(old in bytes(event.body) for event in run.events):
        return run
    bodies = (msgspec.Raw(bytes(event.body).replace(old, new)) for event in run.events)
    return assemble(
        msgspec.structs.replace(event, body=body) for event, body in zip(run.events, bodies, strict=True)
    )
