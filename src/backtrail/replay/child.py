"""The inside of a replayed process."""

from pathlib import Path

from backtrail.assemble import assemble
from backtrail.formats import jsonl
from backtrail.record.process import Process
from backtrail.replay.director import ReplayDirector


def follow_plan(process: Process, plan_path: str) -> None:
    director = ReplayDirector(assemble(next(jsonl.read(Path(plan_path)))))
    process.on_run.append(lambda recorder: recorder.directors.append(director))
