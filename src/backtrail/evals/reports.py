"""An evaluation as files: JSON for a later baseline, JUnit XML for CI, CSV for a spreadsheet."""

import re
from collections.abc import Callable
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import msgspec

from backtrail.errors import BacktrailError
from backtrail.evals.model import CaseResult, Evaluation, Trial
from backtrail.jsontext import dumps
from backtrail.model.spreadsheet import write_csv

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def report_writer(source: str, **files: Path | None) -> Callable[[Evaluation], None]:
    """What writes the `report`, `junit` and `csv` files. They are checked now, before anything is spent."""
    writers = {"report": _write_json, "junit": _write_junit, "csv": _write_table}
    kinds: dict[Path, str] = {}
    for kind, file in files.items():
        if file is None:
            continue
        if (path := file.resolve()) in (*kinds, Path(source).resolve()):
            raise BacktrailError(f"--{kind} {file} would overwrite the cases or another report.")
        path.parent.mkdir(parents=True, exist_ok=True)
        kinds[path] = kind

    def write(evaluation: Evaluation) -> None:
        for path, kind in kinds.items():
            writers[kind](evaluation, path)

    return write


def _write_json(evaluation: Evaluation, path: Path) -> None:
    path.write_bytes(msgspec.json.format(dumps(evaluation)) + b"\n")


def _write_table(evaluation: Evaluation, path: Path) -> None:
    """One row for each trial."""
    columns = ("passed", "failure", "step", "reason", "duration_ms", "cost_usd", "run")
    rows = (
        [case.id, case.input, ", ".join(case.tags), trial.number, *(getattr(trial, name) for name in columns)]
        for case in evaluation.results
        for trial in case.trials
    )
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        write_csv(file, [["case", "input", "tags", "trial", *columns], *rows])


def _write_junit(evaluation: Evaluation, path: Path) -> None:
    """One test for each trial. A crash is an error, and any other class a failure."""
    errors = evaluation.failures.get("crash", 0)
    totals = {
        "tests": evaluation.trials,
        "errors": errors,
        "failures": sum(evaluation.failures.values()) - errors,
    }
    root = Element("testsuites")
    suite = _add(root, "testsuite", name=evaluation.name, **totals)
    properties = _add(suite, "properties")
    for name in ("id", "pass_rate", "pass_k"):
        _add(properties, "property", name=name, value=getattr(evaluation, name))
    for case in evaluation.results:
        for trial in case.trials:
            _add_trial(suite, evaluation, case, trial)
    indent(root)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _add_trial(suite: Element, evaluation: Evaluation, case: CaseResult, trial: Trial) -> None:
    name = case.id + f" [{trial.number}]" * (evaluation.repeat > 1)
    seconds = f"{(trial.duration_ms or 0) / 1000:.3f}"
    test = _add(suite, "testcase", classname=evaluation.agent, name=name, time=seconds)
    if not trial.passed:
        kind = "error" if trial.failure == "crash" else "failure"
        problem = _add(test, kind, type=trial.failure, message=trial.reason)
        suspect = f"\nSuspect: step {trial.step}" * bool(trial.step)
        problem.text = _legal(f"Input: {case.input}\n{trial.reason}{suspect}\nbacktrail why {trial.run}")


def _add(parent: Element, tag: str, **attributes: object) -> Element:
    return SubElement(parent, tag, {name: _legal(str(value)) for name, value in attributes.items()})


def _legal(text: str) -> str:
    return _NOT_IN_XML.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
