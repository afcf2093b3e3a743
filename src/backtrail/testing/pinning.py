"""Turns a run into a test and its recording, and leaves them only if the test passes."""

import os
import re
import secrets
import shlex
import subprocess
import sys
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from backtrail.errors import BacktrailError
from backtrail.model.formatting import short_id
from backtrail.model.run import Run
from backtrail.redact.redactor import Redactor
from backtrail.replay.aftermath import end_labels
from backtrail.replay.plan import REQUEST_FIELDS, Entry, Plan
from backtrail.replay.program import Program
from backtrail.replay.tape import redaction_of
from backtrail.settings import Settings
from backtrail.store.base import RunQuery
from backtrail.testing.pin_source import Call, Code, has_failed, source_of_test
from backtrail.testing.recordings import recording_of
from backtrail.workspace import Workspace

_BASE_URLS = {
    "OPENAI_BASE_URL": r"(?!/v1/(?:chat|responses|embeddings))(.*)/(?:chat/completions|responses|embeddings)",
    "ANTHROPIC_BASE_URL": r"(.+)/v1/messages",
}
"""Each matches the paths that do not come from the SDK's own default address."""
_RUN_TEST = """\
import runpy, sys
try:
    runpy.run_path(sys.argv[1])[sys.argv[2]]()
except Exception as error:
    said = str(error).partition("\\nIf the change is meant")[0]
    open(sys.argv[3], "w", encoding="utf-8").write(said or "One of its assertions on the run does not hold.")
    raise
"""


class PinFailedError(BacktrailError):
    """The new test does not pass."""

    exit_code = 1


def name_of_test(run: Run, chosen: str | None) -> str:
    label = Path(run.name).stem if run.name.endswith(".py") else run.name
    words = unicodedata.normalize("NFKC", chosen or f"{label[:40]}_{short_id(run.id)}")
    return "test_" + re.sub(r"\W+", "_", words).strip("_").lower().removeprefix("test_")


def edit_of(run: Run) -> dict[str, Any]:
    """What a fork's flags changed, as against what the program did."""
    fork = run.attrs.get("fork")
    edit = fork.get("edit") if isinstance(fork, dict) else None
    return edit if isinstance(edit, dict) else {}


def fixed_fork(workspace: Workspace, run: Run) -> str | None:
    """The id of a healthy fork of `run` whose fix is in the code."""
    forks = workspace.summaries(RunQuery(parent_run_id=run.id, origin="fork"))
    healthy = (workspace.get(fork.id) for fork in forks if fork.status == "ok" and fork.health == "healthy")
    return next((fork.id for fork in healthy if not (edit_of(fork) or has_failed(fork))), None)


def _check_change_is_in_the_code(run: Run) -> None:
    """A recording holds each request as the program made it, before a fork's flags changed it."""
    if not (changes := {name: edit_of(run)[name] for name in REQUEST_FIELDS if name in edit_of(run)}):
        return
    at = run.attrs["fork"].get("at")
    fork = ["backtrail", "fork", short_id(run.parent_run_id or run.id), "--at", str(at)]
    if allowed := sorted({step.name for step in run.tool_steps if end_labels(step, "live")}):
        fork.append(f"--live-tools={','.join(allowed)}")
    expected = (note.attrs.get("expected") for note in run.notes if note.type == "fork.result")
    fork += [f"--expect={text}" for text in expected if text]
    site = next((step.attrs.get("code") for step in run.llm_steps if step.number >= at), None)
    raise BacktrailError(
        f"This fork was changed by {' and '.join(f'--{name}' for name in changes)}, and your code still "
        "sends the old request. Its test would pass with the fault, and fail once that is fixed.\n"
        f"1. Make the change in your code{f', for the model call at {site}' if site else ''}:\n"
        + "".join(f"     {name}: {value}\n" for name, value in changes.items())
        + "2. Fork with no edit, which calls the model again, and pin that:\n"
        f"     {shlex.join(fork)} && backtrail pin last"
    )


def pin(run: Run, program: Program, plan: Plan, settings: Settings, test: Path, *, force: bool) -> None:
    """Write `test`, and its recording beside it."""
    _check_change_is_in_the_code(run)
    recording, project = test.with_suffix(".jsonl"), Path(program.cwd).resolve()
    if taken := [path for path in (test, recording) if path.exists() and not force]:
        raise BacktrailError(f"{taken[0]} already exists. Choose another --name, or replace it with --force.")
    calls = list(_calls(run, program, plan, settings))
    is_new_folder = not test.parent.exists()
    test.parent.mkdir(parents=True, exist_ok=True)
    # Tried where it will stand, under a name that replaces nothing.
    draft = test.with_name(f"draft_{secrets.token_hex(4)}.py")
    try:
        draft.with_suffix(".jsonl").write_bytes(recording_of(run, project))
        for call in calls:
            draft.write_text(source_of_test(run, test.stem, call, test.parent.resolve(), project), "utf-8")
            if (problem := _problem_of(draft, test.stem, run)) is None:
                draft.with_suffix(".jsonl").replace(recording)
                draft.replace(test)
                return
        raise PinFailedError(f"The test would not pass, so nothing was written.\n{problem}")
    finally:
        draft.unlink(missing_ok=True)
        draft.with_suffix(".jsonl").unlink(missing_ok=True)
        if is_new_folder:
            with suppress(OSError):
                test.parent.rmdir()


def _calls(run: Run, program: Program, plan: Plan, settings: Settings) -> Iterator[Call]:
    """The ways in which a test could replay the program, the quickest first."""
    options: dict[str, Any] = {
        "env": _base_urls(run),
        "live_tools": plan.live_tools,
        "allow_hosts": plan.allowed_hosts,
    }
    if program.entry is None:
        typed = " ".join(program.command)
        if Redactor(settings, create_key=False).text(typed) != typed:
            raise BacktrailError(
                "The command holds a secret or personal data, which must not be written into a test. "
                "Name it with a made-up value in that place: -- COMMAND"
            )
        yield Call("replay_command", [_portable(word, program.cwd) for word in program.command], options)
        return
    agent, root = _importable(program.entry, program.cwd)
    options = {"import_from": root, **options}
    yield Call("replay_agent", agent, options)
    yield Call("replay_agent", agent, {**options, "own_process": True})


def _base_urls(run: Run) -> dict[str, str]:
    """A call is matched by its path, and an SDK takes the start of that from a variable that CI will lack."""
    urls = {}
    for step in run.llm_steps:
        for variable, pattern in _BASE_URLS.items():
            if found := re.fullmatch(pattern, str(step.attrs.get("path"))):
                urls[variable] = f"https://model.invalid{found[1]}"
    return urls


def _importable(entry: Entry, cwd: str) -> tuple[str, str | None]:
    """`MODULE:FUNCTION`, and the folder to import it from unless that is `cwd` or it is installed."""
    if entry.file is None or "site-packages" in entry.file:
        return f"{entry.module}:{entry.function}", None
    file = Path(entry.file)
    module = file.stem if entry.module == "__main__" else entry.module
    root = file.parents[module.count(".") + (file.stem == "__init__")]
    # A script that was run with `python -m` belongs to the packages around it.
    while entry.module == "__main__" and (root / "__init__.py").exists() and root != Path(cwd):
        module, root = f"{root.name}.{module}", root.parent
    folder = Path(os.path.relpath(root, cwd)).as_posix()
    return f"{module}:{entry.function}", None if folder == "." else folder


def _portable(word: str, cwd: str) -> str:
    """A word of a command, without this machine's paths."""
    if re.fullmatch(r"(python|pypy)[\d.]*(\.exe)?", os.path.basename(word), re.IGNORECASE):
        return Code("sys.executable")
    if not os.path.isabs(word):
        return word
    if Path(word).parent == Path(sys.executable).parent:
        return Path(word).stem
    return Path(word).relative_to(cwd).as_posix() if Path(word).is_relative_to(cwd) else word


def _problem_of(test: Path, name: str, run: Run) -> str | None:
    """Run the test as another machine would: with no key, no data folder and another redaction key."""
    secret = set(redaction_of(run).get("secret_variables") or ())
    kept = {
        key: value for key, value in os.environ.items() if key not in secret and not key.endswith("_API_KEY")
    }
    with TemporaryDirectory(prefix="backtrail-") as folder:
        said = Path(folder, "problem")
        ours = {"BACKTRAIL_HOME": os.path.join(folder, "home"), "BACKTRAIL_REDACT_KEY": secrets.token_hex(32)}
        result = subprocess.run(
            [sys.executable, "-c", _RUN_TEST, str(test.resolve()), name, str(said)],
            cwd=folder,
            env=kept | ours,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        if result.returncode == 0:
            return None
        return said.read_text("utf-8") if said.exists() else f"It ended with exit code {result.returncode}."
