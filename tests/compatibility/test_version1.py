"""Files in format version 1 open, whole, in every later release. The samples are never recorded again."""

import shutil
import sys
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parent / "version1"
ANSWER = f"May ('茶', {2**70})"


def assert_whole(run):
    assert (run.status, run.tags, run.input, run.answer) == (
        "ok",
        ["sample"],
        {"question": "我要退款"},
        ANSWER,
    )
    assert [(step.name, step.status) for step in run.steps] == [
        ("gpt-4o", "ok"),
        ("find_order", "ok"),
        ("refund", "error"),
        ("gpt-4o", "ok"),
    ]
    assert (run.steps[1].output["placed"], run.steps[2].error.message) == ("2026-05-04", "too late")
    assert [message.role for message in run.steps[3].prompt.messages] == [
        "system",
        "user",
        "assistant",
        "tool",
    ]
    assert (run.steps[3].reply.message.text, run.input_tokens) == ("抱歉，無法退款。", 20)


def test_a_journal_opens(project):
    shutil.copytree(SAMPLES / "journal", project.home / "journal")
    assert_whole(project.load())


@pytest.mark.parametrize("imported", [False, True])
def test_an_export_opens_and_replays(project, imported):
    ref = str(SAMPLES / "export.jsonl")
    if imported:
        project.cli("import", ref)
        ref = "last"
    assert_whole(run := project.load(ref))
    assert [attempt.injected for attempt in run.steps[1].attempts] == ["timeout", None]
    assert project.cli("replay", ref, "--", sys.executable, SAMPLES / "agent.py").stdout == ANSWER + "\n"
