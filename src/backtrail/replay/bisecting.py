"""Finds the turn after which a run was lost, by forking where samples tell most."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

import msgspec

from backtrail.analysis.intervals import wilson
from backtrail.errors import BacktrailError, NoVerdictError
from backtrail.model.run import Run, Step
from backtrail.replay.forking import Forker
from backtrail.replay.grading import Grade, Sample, cost_of, tools_to_allow
from backtrail.replay.plan import Fork
from backtrail.replay.search import Belief, Tally
from backtrail.replay.tape import outermost_steps
from backtrail.replay.verdict import judge

CONFIDENCE = 0.98
MAX_CALLS = 700
JOBS = 4

_STOPS_BEFORE_GIVING_UP = 16
_LEAST_GRADED_SHARE = 0.1

Draw = Callable[[list[int]], Iterable[tuple[Grade, int]]]
"""Forks once at each of these turns, and gives each sample's grade and its number of model calls."""


class Searched(NamedTuple):
    turn: int | None
    """The index of the turn that was proved."""
    tallies: list[Tally]
    belief: Belief
    calls: int
    reason: Literal["proved", "hopeless", "blameless", "stopped", "cap"]


class Point(msgspec.Struct, kw_only=True):
    turn: int
    step: int
    passed: int
    failed: int
    stopped: int
    pass_rate: float | None
    interval: tuple[float, float] | None
    chance: float
    """That this is the deciding turn."""
    runs: list[str]


class BisectReport(msgspec.Struct, kw_only=True):
    verdict: Literal["found", "undecided"]
    step: int | None
    """The model call of the turn after which the run was lost."""
    turn: int | None
    confidence: float
    """The probability of the likeliest turn."""
    message: str
    runs: list[str]
    points: list[Point]
    live_calls: int
    cost_usd: float | None
    tools_to_allow: list[str]

    @property
    def exit_code(self) -> int:
        return 0 if self.verdict == "found" else 3


def search(
    turns: int,
    draw: Draw,
    *,
    hints: Sequence[int] = (),
    confidence: float = CONFIDENCE,
    max_calls: int = MAX_CALLS,
    jobs: int = JOBS,
) -> Searched:
    """Sample until one turn is proved, none can be, or the calls run out. `draw` gives nothing at a cap."""
    tallies, costs, calls = [Tally() for _ in range(turns)], range(turns, 0, -1), 0
    while True:
        belief = Belief(tallies)
        if (turn := belief.proved_turn(confidence)) is not None:
            return Searched(turn, tallies, belief, calls, "proved")
        if belief.blameless >= confidence:
            return Searched(
                None, tallies, belief, calls, "hopeless" if belief.hopeless > 0.5 else "blameless"
            )
        graded, stopped = sum(tally.graded for tally in tallies), sum(tally.stopped for tally in tallies)
        if stopped >= _STOPS_BEFORE_GIVING_UP and graded < _LEAST_GRADED_SHARE * (graded + stopped):
            return Searched(None, tallies, belief, calls, "stopped")
        batch = _batch(tallies, belief, costs, hints, jobs, max_calls - calls)
        if not (results := list(draw(batch)) if batch else []):
            return Searched(None, tallies, belief, calls, "cap")
        for turn, (grade, made) in zip(batch, results, strict=True):
            tallies[turn] = _counted(tallies[turn], grade)
            # A sample that makes no call still takes time, and must not let the search go on for ever.
            calls += max(made, 1)


def _batch(
    tallies: list[Tally],
    belief: Belief,
    costs: Sequence[int],
    hints: Sequence[int],
    jobs: int,
    calls_left: int,
) -> list[int]:
    """Samples that run at once. Each is chosen as if those before it had gone as expected."""
    batch: list[int] = []
    imagined = list(tallies)
    while len(batch) < jobs:
        if (calls_left := calls_left - costs[turn := belief.next_turn(costs, hints)]) < 0:
            break
        batch.append(turn)
        if len(batch) < jobs:
            imagined[turn] = _counted(
                imagined[turn], "passed" if sum(belief.chances[turn:]) > 0.5 else "failed"
            )
            belief = Belief(imagined)
    return batch


def _counted(tally: Tally, grade: Grade) -> Tally:
    return Tally(
        tally.passed + (grade == "passed"),
        tally.failed + (grade == "failed"),
        tally.stopped + (grade == "stopped"),
    )


def turns_of(run: Run) -> list[Step]:
    """The model call that opens each turn. Those inside a tool are served with it."""
    calls = (step for step in outermost_steps(run) if step.kind == "llm")
    return [step for step in calls if not step.attrs.get("protocol", "").endswith(".embeddings")]


def bisect(
    forker: Forker,
    *,
    max_calls: int = MAX_CALLS,
    suspects: Iterable[int] = (),
    confidence: float = CONFIDENCE,
    jobs: int = JOBS,
    on_sample: Callable[[Sample], None] = lambda _: None,
) -> BisectReport:
    """`suspects` are the steps to try first."""
    if not (turns := turns_of(forker.rerunner.run)):
        raise BacktrailError("This run has no model call to bisect.")
    forks = [Fork(at=step.number) for step in turns]
    forker.check(forks[0])
    _check_baseline(forker)
    samples: list[Sample] = []

    def draw(batch: list[int]) -> Iterable[tuple[Grade, int]]:
        for sample in () if forker.cap_reached() else forker.samples([forks[turn] for turn in batch], jobs):
            samples.append(sample)
            on_sample(sample)
            yield sample.grade, sample.live_calls

    hints = [max(sum(step.number <= number for step in turns) - 1, 0) for number in suspects]
    searched = search(
        len(turns),
        draw,
        hints=list(dict.fromkeys(hints)),
        confidence=confidence,
        max_calls=max_calls,
        jobs=jobs,
    )
    return _report(turns, searched, samples)


def _check_baseline(forker: Forker) -> None:
    """A free replay shows that the program is still the recorded one, and that the run does miss its goal."""
    source = forker.rerunner
    # Tools that can be served are, though the forks may run them. Others have to run here too.
    watched = {step.name for step in source.run.tool_steps if not step.inferred}
    unserved = {
        source.run.steps[obstacle.step - 1].name for obstacle in source.run.obstacles if obstacle.step
    }
    served = tuple(watched - unserved)
    rerun = source.rerun(msgspec.structs.replace(forker.plan, served_tools=served), keep=False)
    if (verdict := judge(source.run, rerun)).verdict != "faithful":
        raise NoVerdictError(f"A bisect needs the program as it was recorded. {verdict}")
    if forker.goal.is_met(rerun, forker.redactor):
        raise BacktrailError("This run already passes, so there is no turn at which it was lost.")


def _report(turns: list[Step], searched: Searched, samples: list[Sample]) -> BisectReport:
    chances, found = searched.belief.chances, searched.turn
    points = [
        Point(
            turn=index + 1,
            step=step.number,
            **msgspec.structs.asdict(tally),
            pass_rate=tally.passed / tally.graded if tally.graded else None,
            interval=(*wilson(tally.passed, tally.graded),) if tally.graded else None,
            chance=round(chance, 4),
            runs=[sample.run for sample in samples if sample.run and sample.at == step.number],
        )
        for index, (step, tally, chance) in enumerate(zip(turns, searched.tallies, chances, strict=True))
        if tally != Tally() or chance == max(chances)
    ]
    stopped = [sample for sample in samples if sample.grade == "stopped"]
    return BisectReport(
        verdict="undecided" if found is None else "found",
        step=None if found is None else turns[found].number,
        turn=None if found is None else found + 1,
        confidence=round(max(chances), 4),
        message=_message(turns, searched, stopped),
        runs=[sample.run for sample in samples if sample.run],
        points=points,
        live_calls=sum(sample.live_calls for sample in samples),
        cost_usd=cost_of(samples),
        tools_to_allow=tools_to_allow(samples) if found is None or 4 * len(stopped) >= len(samples) else [],
    )


def _message(turns: list[Step], searched: Searched, stopped: list[Sample]) -> str:
    if searched.turn is not None:
        step = turns[searched.turn].number
        return f"The run was lost in turn {searched.turn + 1}, which starts at step {step}."
    if searched.reason == "stopped":
        return f"Nearly every sample stopped before its end. The last: {stopped[-1].message}"
    return {
        "hopeless": "Forks hardly ever pass, even from the first turn. The cause is in what they all share: "
        "the prompt, the model, or a tool's recorded result. Change one with `backtrail fork`.",
        "blameless": "The pass rate ebbs over several turns, and no one of them decides the run.",
        "cap": "The cap was reached before the evidence pointed to one turn.",
    }[searched.reason]
