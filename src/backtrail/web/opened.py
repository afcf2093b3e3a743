"""A run with the analyses that its pages show, each worked out once, when first needed."""

from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from backtrail.analysis import timeline
from backtrail.analysis.context import Turn, context_of
from backtrail.analysis.diagnosis import has_fault
from backtrail.analysis.timeline import TimeSplit, ToolTotal
from backtrail.analysis.transcript import Entry, transcript
from backtrail.analysis.views import View, run_outline
from backtrail.analysis.waterfall import Row, shown_status, waterfall
from backtrail.model.findings import Diagnosis, Finding
from backtrail.model.messages import Message
from backtrail.model.run import Run, Score, Span, Step
from backtrail.settings import Settings
from backtrail.store.segments import ANNOTATIONS

CHUNK = 12
"""Rows and messages go to the browser this many at a time, which it lays out and paints within a frame."""
_CHUNKS_ON_SCREEN = 3
RUN_ROW = "run"


@dataclass(eq=False)
class OpenedRun:
    run: Run
    diagnosis: Diagnosis
    settings: Settings
    version: str = ""
    unread_events: int = 0
    """For a preview, how many events the whole run has."""

    @cached_property
    def outline(self) -> View:
        return run_outline(self.run)

    @cached_property
    def rows(self) -> list[Row]:
        """The waterfall, under a row for the run itself. What was said of the run afterwards is left out."""
        start_ms = None if self.split.total_ms is None else 0
        own = Row(
            id=RUN_ROW, kind="span", label=self.run.name, start_ms=start_ms, duration_ms=self.split.total_ms
        )
        reports = {f"note.{index}" for index, note in enumerate(self.run.notes) if note.type in ANNOTATIONS}
        return [own, *(row for row in waterfall(self.run) if row.id not in reports)]

    @cached_property
    def row_index(self) -> dict[str, int]:
        return {row.id: index for index, row in enumerate(self.rows)}

    @cached_property
    def rows_inside(self) -> dict[int, int]:
        """For the index of each row that has rows nested in it, how many they are."""
        inside: dict[int, int] = {}
        around: list[int] = []
        # The run's own row is left out. The depth after the last row closes all that are open.
        for index, depth in enumerate([*(row.depth for row in self.rows[1:]), 0], 1):
            while len(around) > depth:
                if size := index - (outer := around.pop()) - 1:
                    inside[outer] = size
            around.append(index)
        return inside

    @cached_property
    def subjects(self) -> dict[str, Step | Span]:
        """What each row of a step or a span stands for."""
        every: list[Step | Span] = [*self.run.spans, *self.run.io_calls, *self.run.steps]
        return {subject.id: subject for subject in every}

    @cached_property
    def split(self) -> TimeSplit:
        return timeline.time_split(self.run)

    @cached_property
    def tools(self) -> list[ToolTotal]:
        return timeline.tool_totals(self.run)

    @cached_property
    def entries(self) -> list[Entry]:
        return transcript(self.run)

    @cached_property
    def turns(self) -> list[Turn]:
        return context_of(self.run, self.settings)

    @cached_property
    def pools(self) -> list[Sequence[Message]]:
        """The lists of messages that the run's requests share."""
        prompts = (step.prompt for step in self.run.steps if step.prompt)
        return list({id(pool): pool for prompt in prompts for pool, _ in prompt.messages.windows}.values())

    @cached_property
    def pool_numbers(self) -> dict[int, int]:
        return {id(pool): number for number, pool in enumerate(self.pools)}

    @cached_property
    def findings_at(self) -> dict[int | None, list[Finding]]:
        """By step, the gravest first."""
        by_step = defaultdict(list)
        for finding in self.diagnosis.findings:
            by_step[finding.step].append(finding)
        return dict(by_step)

    @cached_property
    def has_fault(self) -> bool:
        return has_fault(self.run, self.diagnosis)

    @cached_property
    def scores_of(self) -> dict[str | None, list[Score]]:
        """By the id of their step. Those of the run as a whole are under `None`."""
        by_step = defaultdict(list)
        for score in self.run.scores:
            is_of_step = isinstance(self.subjects.get(score.span_id or ""), Step)
            by_step[score.span_id if is_of_step else None].append(score)
        return dict(by_step)

    @cached_property
    def marks(self) -> dict[tuple[str, str | None], Any]:
        """The latest value of each score, by its name and its step."""
        return {(score.name, of): score.value for of, scores in self.scores_of.items() for score in scores}

    @property
    def is_live(self) -> bool:
        """Whether its open steps are still taking time. In another tool's trace they may never end."""
        run = self.run
        is_watched = run.origin not in ("imported", "received") and not self.unread_events
        return is_watched and run.status == "running" and run.started_at is not None

    @property
    def chunks(self) -> range:
        return chunks_of(self.rows)

    def chunks_around(self, row: int | None) -> range:
        """Those that a page comes with."""
        first = max((row or 0) // CHUNK - 1, 0)
        return self.chunks[first : first + _CHUNKS_ON_SCREEN]

    def status(self, row: Row) -> str:
        return shown_status(self.run, row.status, inferred="inferred" in row.marks)

    def with_scores(self, added: list[Score], version: str) -> "OpenedRun":
        """The same run with more scores. It keeps each analysis that reads none."""
        scored = copy(self)
        scored.run, scored.version = replace(self.run, scores=[*self.run.scores, *added]), version
        for stale in ("outline", "scores_of", "marks"):
            vars(scored).pop(stale, None)
        return scored

    def step(self, number: int | None) -> Step | None:
        return self.run.steps[number - 1] if number and 0 < number <= len(self.run.steps) else None


def chunks_of(items: Sequence[object]) -> range:
    return range(-(-len(items) // CHUNK))
