"""An evaluation from start to end: prepare every case, resume if need be, run the trials, sum them up."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from backtrail import values
from backtrail.capture import install_hooks
from backtrail.errors import BacktrailError
from backtrail.evals.cases import Case
from backtrail.evals.checks import Rules, checks_of
from backtrail.evals.comparison import compare
from backtrail.evals.crew import Crew
from backtrail.evals.event_loop import SharedLoop
from backtrail.evals.figures import summarize
from backtrail.evals.grading import preview
from backtrail.evals.history import list_evaluations, load_baseline
from backtrail.evals.model import CaseResult, Evaluation, Heading, Trial
from backtrail.evals.own_checks import own_checks
from backtrail.evals.resuming import Bookmark, Note, files_read, makings
from backtrail.evals.subject import Subject
from backtrail.evals.supervision import Worker
from backtrail.evals.trial import Bench, Prepared, fail_dead_trial
from backtrail.jsontext import canonical, loads
from backtrail.model.formatting import count, percent
from backtrail.policies.fault_specs import parse_faults
from backtrail.record import process
from backtrail.record.content import Content
from backtrail.record.context import using
from backtrail.record.ids import new_run_id
from backtrail.redact.stand_ins import find_stand_ins
from backtrail.workspace import Workspace

Progress = Callable[[int], AbstractContextManager[Callable[[], None]]]
"""Takes the number of trials to run, and gives what is called after each."""


class Setup(msgspec.Struct, kw_only=True):
    """All that decides how a trial goes. Only an evaluation with the same setup is resumed."""

    agent: str
    source: str
    name: str | None = None
    repeat: int = 1
    timeout_s: float = 300.0
    rules: Rules = msgspec.field(default_factory=Rules)
    faults: tuple[str, ...] = ()
    seed: int = 0


class Evaluator:
    def __init__(
        self,
        setup: Setup,
        cases: Sequence[Case],
        workspace: Workspace,
        say: Callable[[str], None],
        worker: Worker | None = None,
    ) -> None:
        """Imports the agent, and raises for any mistake that can be found without calling it."""
        self._setup, self._say, self._worker = setup, say, worker
        self._before_death = worker.before_death if worker else []
        self._faults = parse_faults(setup.faults)
        self._process = process.active or process.Process(workspace.settings, {})
        if process.active is None:
            self._process.activate()
            install_hooks()
        with using(False), files_read() as self._read_on_import:
            self._subject = Subject(setup.agent)
            own = own_checks(setup.rules, self._process.settings, setup.timeout_s)
        # The module's own `init()` may have added redaction rules, but the command says where runs are kept.
        home = {"home": workspace.settings.home, "store": workspace.settings.store}
        if (settings := msgspec.structs.replace(self._process.settings, **home)) != self._process.settings:
            self._process.configure(settings)
        self._content = self._process.content
        self._workspace, self._has_own_checks = workspace, bool(own)
        self._prepared = [
            Prepared(case, result, checks_of(case, setup.rules, own))
            for case, result in zip(cases, _named(cases, self._content), strict=True)
        ]
        for case in cases:
            self._subject.arguments(case)
        self._review_checks()

    def run(
        self,
        *,
        jobs: int,
        resume: bool | None = None,
        baseline: str | None = None,
        min_pass_rate: float | None = None,
        progress: Progress = lambda _: nullcontext(lambda: None),
    ) -> Evaluation:
        """`baseline` names a stored evaluation or a saved report."""
        with Bookmark(self._workspace.settings.home_path, self._hash(self._setup)) as bookmark:
            heading, finished, before = self._begin(bookmark, resume, baseline)
            done = {(position, trial.number) for position, trials in finished.items() for trial in trials}
            waiting = [
                (prepared, number)
                for number in range(1, heading.repeat + 1)
                for prepared in self._prepared
                if (prepared.result.position, number) not in done
            ]
            bench = Bench(
                heading=heading,
                subject=self._subject,
                process=self._process,
                workspace=self._workspace,
                loop=SharedLoop(),
                faults=self._faults,
                seed=self._setup.seed,
                checks_may_block=self._has_own_checks,
                fault_targets=set(),
                worker=self._worker,
            )
            with progress(len(waiting)) as advance:

                def keep(prepared: Prepared, trial: Trial) -> None:
                    finished.setdefault(prepared.result.position, []).append(trial)
                    advance()

                self._run_trials(bench, waiting, jobs, keep)
        met = {fault.target for fault in self._faults for call in bench.fault_targets if fault.hits(*call)}
        if waiting and not done and (unmet := {fault.target for fault in self._faults} - met):
            self._say(f"The fault target {' and '.join(sorted(unmet))} never matched a call.")
        results = (prepared.result for prepared in self._prepared)
        evaluation = summarize(
            heading, (msgspec.structs.replace(r, trials=finished[r.position]) for r in results)
        )
        evaluation.comparison = compare(before, evaluation) if before else None
        evaluation.missed_gates = list(_missed_gates(evaluation, min_pass_rate))
        return evaluation

    def _run_trials(
        self,
        bench: Bench,
        waiting: list[tuple[Prepared, int]],
        jobs: int,
        keep: Callable[[Prepared, Trial], None],
    ) -> None:
        """Any trial that was under way may have killed the last worker. If several were, each runs alone."""
        runs = {(begun.position, begun.number): begun.run for begun in self._before_death}
        suspects = [(case, number) for case, number in waiting if (case.result.position, number) in runs]
        others = [(case, number) for case, number in waiting if (case.result.position, number) not in runs]
        if len(suspects) == 1:
            case, number = suspects.pop()
            keep(case, fail_dead_trial(bench, case, number, runs[case.result.position, number]))
        for trials, at_once in ((suspects, 1), (others, jobs)):
            if trials:
                Crew(bench, keep).run(trials, at_once, self._setup.timeout_s)

    def _review_checks(self) -> None:
        unchecked = [case for case, _, checks in self._prepared if not (checks or case.check == ["none"])]
        if not unchecked or "none" in self._setup.rules.checks or self._before_death:
            return
        unknown = dict.fromkeys(name for case in unchecked for name in case.extra)
        if unknown and len(unchecked) == len(self._prepared):
            raise BacktrailError(
                f"No case has a field named `expected`, so any answer would pass. If the answers are under "
                f"{' or '.join(list(unknown)[:5])}, rename that. To look only for crashes, add --check none."
            )
        self._say(
            f"Nothing is expected of {count(len(unchecked), 'case')} (first: {unchecked[0].place}), "
            "so any answer passes there."
        )

    def _review_baseline(self, baseline: Evaluation) -> None:
        known = {case.identity for case in baseline.results}
        if not any(prepared.result.identity in known for prepared in self._prepared):
            raise BacktrailError(
                f"The baseline {baseline.name} has none of these cases. "
                "They are paired by id, or else by input."
            )

    def _begin(
        self, bookmark: Bookmark, resume: bool | None, baseline_ref: str | None
    ) -> tuple[Heading, dict[int, list[Trial]], Evaluation | None]:
        """The heading, the trials that are already finished by their cases' positions, and the baseline."""
        setup, redact = self._setup, self._content.redactor.text
        note = Note(
            evaluation=f"ev-{new_run_id()[:8]}",
            cases=self._hash(
                [msgspec.structs.replace(prepared.case, place="") for prepared in self._prepared]
            ),
            code=self._hash(makings(self._read_on_import)),
        )
        if self._before_death:
            unfinished: str | None = self._before_death[0].evaluation
            note.evaluation = self._before_death[0].evaluation
            self._say("A trial ended the whole process. The evaluation goes on in a new one.")
        else:
            unfinished = bookmark.unfinished(note, resume, self._say)
        baseline, source = None, redact(setup.source)
        if baseline_ref:
            baseline = load_baseline(self._workspace, baseline_ref, source=source, other_than=unfinished)
            self._review_baseline(baseline)
        earlier = (
            next(iter(list_evaluations(self._workspace, evaluation=unfinished)), None) if unfinished else None
        )
        if earlier:
            note.evaluation = earlier.id
            self._say(
                f"Resuming {earlier.id}: "
                f"{earlier.trials} of {earlier.cases * earlier.repeat} trials are done."
            )
        bookmark.keep(note)
        heading = Heading(
            id=note.evaluation,
            name=redact(setup.name or note.evaluation),
            agent=redact(setup.agent),
            source=source,
            started_at=earlier.started_at if earlier else time.time(),
            cases=len(self._prepared),
            repeat=setup.repeat,
            faults=list(setup.faults),
            baseline_id=baseline.id if baseline else None,
        )
        return heading, {case.position: case.trials for case in earlier.results} if earlier else {}, baseline

    def _hash(self, value: Any) -> str:
        return xxh3_64_hexdigest(self._content.redactor.json(canonical(value)))


def _missed_gates(evaluation: Evaluation, min_pass_rate: float | None) -> Iterator[str]:
    # A mean of thirds may fall a rounding error short of the rate that it equals.
    if min_pass_rate is not None and evaluation.pass_rate < min_pass_rate - 1e-9:
        yield (
            f"The pass rate is {percent(evaluation.pass_rate)}, "
            f"under the minimum of {percent(min_pass_rate)}."
        )
    if (change := evaluation.comparison) and change.verdict == "regression":
        yield (
            f"The pass rate fell from {percent(change.before)} in {change.baseline} "
            f"to {percent(change.after)}, which is beyond noise."
        )


def _named(cases: Sequence[Case], content: Content) -> Iterator[CaseResult]:
    seen: Counter[str] = Counter()
    for position, case in enumerate(cases, 1):
        subject = case.input if case.id is None else case.id
        text = canonical(loads(content.redactor.json(values.dump(subject)))).decode()
        # Stand-ins differ from key to key, and a baseline may come from another machine.
        for stand_in in reversed(find_stand_ins(text)):
            text = text[: stand_in.start] + stand_in.kind + text[stand_in.end :]
        seen[text] += 1
        yield CaseResult(
            id=str(position) if case.id is None else content.redactor.text(case.id),
            identity=f"case-{xxh3_64_hexdigest(f'{text} {seen[text]}'.encode())}",
            position=position,
            input=preview(case.input, content),
            tags=[content.redactor.text(tag) for tag in case.tags],
        )
