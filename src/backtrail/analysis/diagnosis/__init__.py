"""What went wrong in a run."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

from backtrail.analysis.diagnosis.kinds import LENGTH_KINDS
from backtrail.analysis.diagnosis.language import say, speaking
from backtrail.model.findings import Diagnosis, Finding, Usual
from backtrail.model.run import Run
from backtrail.settings import Settings

RULES_VERSION = 5
"""Raised whenever findings change, so that stores work them out again."""

_GRAVITY = {"high": 0, "medium": 1, "low": 2}
_MOST_OF_A_KIND = 5


def diagnose(run: Run, settings: Settings, usual: Usual | None = None, language: str = "en") -> Diagnosis:
    """The findings, the likeliest causes and the story of a run. It raises for no run and no detector."""
    with speaking(language):
        return _diagnose(run, settings, usual)


def _diagnose(run: Run, settings: Settings, usual: Usual | None) -> Diagnosis:
    # Most readers need only `RULES_VERSION`, to know that what is stored is current.
    from backtrail.analysis.diagnosis.case import Case
    from backtrail.analysis.diagnosis.detectors import DETECTORS
    from backtrail.analysis.diagnosis.story import tell
    from backtrail.analysis.diagnosis.suspects import rank_suspects

    case, findings = Case(run, settings, usual), []
    for detect in DETECTORS:
        findings += _guarded(detect.__module__, partial(detect, case))
    for name in settings.detectors:
        findings += _guarded(name, partial(_run_custom, name, run))
    diagnosis = Diagnosis(
        findings=_gravest(finding for finding in findings if finding.kind not in settings.mute)
    )

    def explain() -> Iterable[Finding]:
        diagnosis.suspects = rank_suspects(case, diagnosis.findings)
        diagnosis.story = tell(case, diagnosis)
        return ()

    diagnosis.findings += _guarded("backtrail.analysis.diagnosis.suspects", explain)
    return diagnosis


def has_fault(run: Run, diagnosis: Diagnosis) -> bool:
    """Without one, the suspects are only leads."""
    proved = any(note.type == "bisect.result" and note.attrs.get("step") for note in run.notes)
    return proved or any(
        finding.kind not in {*LENGTH_KINDS, "failed_check"} for finding in diagnosis.findings
    )


def _run_custom(name: str, run: Run) -> list[Finding]:
    from backtrail.analysis.diagnosis.custom import run_detector

    return run_detector(name, run)


def _guarded(name: str, detect: Callable[[], Iterable[Finding]]) -> list[Finding]:
    """One odd run or one broken detector must not keep a store from being indexed."""
    try:
        return list(detect())
    except (Exception, SystemExit) as error:
        failure = Finding(
            kind="detector_failed",
            severity="low",
            step=None,
            summary=say("The detector {name} failed, so its findings are missing.", name=name),
            evidence=f"{type(error).__name__}: {error}"[:300],
            suggestion=say("This is a bug in Backtrail: please report it.")
            if name.startswith("backtrail.")
            else say(
                "Fix it, or take it out of the `detectors` setting. It takes a Run and yields Findings."
            ),
        )
        return [failure]


def _gravest(findings: Iterable[Finding]) -> list[Finding]:
    """Gravest and then earliest first, with no repeats, and only the first few of each kind."""
    kinds: Counter[str] = Counter()
    kept: dict[tuple[str, str, str], Finding] = {}
    for finding in sorted(findings, key=lambda found: (_GRAVITY[found.severity], found.step or float("inf"))):
        key = (finding.kind, finding.summary, finding.evidence)
        if key not in kept and kinds[finding.kind] < _MOST_OF_A_KIND:
            kinds[finding.kind] += 1
            kept[key] = finding
    return list(kept.values())
