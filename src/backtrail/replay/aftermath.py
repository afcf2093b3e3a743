"""What a rerun did, as its own record tells it."""

from typing import Any

import msgspec

from backtrail.model.run import Run, Step
from backtrail.record.recorder import Recorder
from backtrail.replay.halting import STOP_EVENT


class Effects(msgspec.Struct):
    """What a rerun did to the world. It is no sandbox: all the program's other code runs."""

    files: list[str] = []
    processes: list[str] = []
    connections: list[str] = []
    blocked: list[str] = []
    live_tools: list[str] = []
    unguarded: list[str] = []
    """The processes that could have opened TCP connections, unseen."""


def note_effect(recorder: Recorder, kind: str, subject: str) -> None:
    recorder.note("replay.effect", recorder.content.labels({"kind": kind, "subject": subject}))


def effects_of(rerun: Run) -> Effects:
    notes = [note.attrs for note in rerun.notes if note.type == "replay.effect"]
    files, processes, connections, blocked, tools, unguarded = (
        list(dict.fromkeys(note["subject"] for note in notes if note["kind"] == kind))
        for kind in ("file", "process", "connection", "blocked", "tool", "unguarded")
    )
    ran = (
        step
        for step in rerun.tool_steps
        if end_labels(step, "live") or (step.inferred and step.status == "ok")
    )
    tools = list(dict.fromkeys([*(step.name for step in ran), *tools]))
    return Effects(files, processes, connections, blocked, tools, unguarded)


def stopped_call(rerun: Run) -> Step | None:
    """The call at which Backtrail stopped the program."""
    span_id = next((note.span_id for note in rerun.notes if note.type == STOP_EVENT), None)
    return next((step for step in (*rerun.steps, *rerun.io_calls) if step.id == span_id), None)


def end_labels(step: Step, label: str) -> list[Any]:
    ends = (attempt.end for attempt in step.attempts)
    return [end.attrs[label] for end in ends if end and label in end.attrs]


def has_agent_answer(run: Run) -> bool:
    """Any other answer is only the last reply that was served."""
    return any(span.kind == "agent" and span.output is not None for span in run.spans)


def ending_of(run: Run) -> str:
    if run.status in ("ok", "degraded"):
        return "finished"
    if run.status == "paused":
        return "paused"
    return (
        f"failed with {run.error.type}: {run.error.message[:200]}"
        if run.error
        else f"ended with {run.reason}"
    )


def seen(replayed: Run, what: str) -> list[str]:
    """The `uuids` that its processes made, or the `stand_ins` whose values they knew."""
    return [item for note in replayed.notes if note.type == "replay.seen" for item in note.read_body()[what]]
