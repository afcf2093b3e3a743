"""What in a run deserves a reader's first look."""

from collections.abc import Sequence
from itertools import pairwise

from backtrail.analysis.context import Turn
from backtrail.analysis.kinds import LENGTH_KINDS
from backtrail.model.findings import Diagnosis
from backtrail.model.run import Run


def has_fault(run: Run, diagnosis: Diagnosis) -> bool:
    """Without one, the suspects are only leads."""
    proved = any(note.type == "bisect.result" and note.attrs.get("step") for note in run.notes)
    return proved or any(finding.kind not in LENGTH_KINDS for finding in diagnosis.findings)


def rewrites(turns: Sequence[Turn]) -> list[tuple[int, int]]:
    """The steps of each two requests in a row, where the second does not begin with all of the first."""
    return [
        (before.step, turn.step)
        for before, turn in pairwise(turns)
        if turn.kept_messages is not None and turn.kept_messages < before.messages
    ]
