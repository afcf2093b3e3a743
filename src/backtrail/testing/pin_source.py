"""The text of a pinned test. All that comes from the run enters it as a literal."""

import json
import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from backtrail.jsontext import as_text
from backtrail.model.formatting import count, excerpt, short_id
from backtrail.model.run import Run
from backtrail.redact.stand_ins import find_stand_ins
from backtrail.replay.tape import cut_tape

_WIDTH = 88
_LONGEST_ANSWER = 400
_MOST_TOOLS = 12
_VOLATILE = re.compile(
    r"(?i)\d:\d\d|[0-9a-f]{8}-?[0-9a-f]{4}| at 0x|\d\s*[月点點时時]|星期|[周週][一二三四五六日]"
    r"|\b(mon|tues|wednes|thurs|fri|satur|sun)day"
    r"|\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\w*\.? \d"
)


class Code(str):
    """Python source, as against a string that is to be quoted."""


class Call(NamedTuple):
    """How the test replays its program."""

    function: str
    program: str | list[str]
    options: dict[str, Any]


def source_of_test(run: Run, name: str, call: Call, folder: Path, project: Path) -> str:
    checks = list(_assertions(run))
    imported = sorted(
        {call.function, *(line.partition("(")[0] for line in checks if line.startswith("assert_"))}
    )
    arguments = [Code("RECORDING"), call.program, *_keywords({"cwd": Code("PROJECT"), **call.options})]
    lines = [
        f'"""{_docstring(run)}\n"""',
        "",
        *["import sys"] * any(isinstance(word, Code) for word in call.program),
        "from pathlib import Path",
        "",
        f"from backtrail.testing import {', '.join(imported)}",
        "",
        'RECORDING = Path(__file__).with_suffix(".jsonl")',
        f"PROJECT = {_path_to(project, folder)}",
        "",
        "",
        f"def {name}():",
        textwrap.indent("\n".join([_called(f"replay = {call.function}", arguments), "", *checks]), "    "),
    ]
    return "\n".join(lines) + "\n"


def has_failed(run: Run) -> bool:
    is_marked_down = any(score.name == "passed" and score.value is False for score in run.scores)
    return run.status in ("failed", "crashed") or is_marked_down or missed_goal(run)


def missed_goal(run: Run) -> bool:
    return any(note.type == "fork.result" and note.attrs.get("grade") == "failed" for note in run.notes)


def _docstring(run: Run) -> str:
    day = f" of {datetime.fromtimestamp(run.started_at):%Y-%m-%d}" if run.started_at else ""
    steps = f"{count(len(run.llm_steps), 'model call')} and {count(len(run.tool_steps), 'tool call')}"
    parts = [
        f"Replays run {short_id(run.id)}{day}, offline.",
        *([f"Input: {excerpt(run.input, 240)}"] if run.input is not None else []),
        f"Its {steps} are answered from the recording. "
        "The test fails if a prompt, a tool call or the answer changes.",
    ]
    if has_failed(run):
        parts.append(
            "This run failed. The test proves that the failure repeats, not that the agent is right."
        )
    text = (
        "\n\n".join(textwrap.fill(part, _WIDTH) for part in parts)
        .replace("\\", "\\\\")
        .replace('"""', '\\"\\"\\"')
    )
    return "".join(character if character.isprintable() or character == "\n" else " " for character in text)


def _assertions(run: Run) -> Iterator[str]:
    if run.error:
        yield f"assert replay.error.type == {_literal(run.error.type)}"
    elif _is_steady(run):
        yield f"assert replay.answer == {_literal(run.answer)}"
    elif run.status not in ("crashed", "running"):
        yield f"assert replay.run.status == {_literal(run.status)}"
    if names := [name for name, _ in groupby(_tools_in_turn(run))][:_MOST_TOOLS]:
        yield _called(
            "assert_tool_order" if names[1:] else "assert_tool_called", [Code("replay.run"), *names]
        )


def _tools_in_turn(run: Run) -> Iterator[str]:
    """Those whose order is sure to repeat: not calls made side by side, nor inside a step that is served."""
    outermost = {take.number for take in cut_tape(run).takes if take.inside is None}
    ended_at, turn = 0.0, None
    for step in run.tool_steps:
        is_later = (step.started_at or 0) >= ended_at and (turn is None or step.requested_by != turn)
        if is_later and step.number in outermost and step.status not in ("cancelled", "running"):
            yield step.name
        ended_at, turn = max(ended_at, step.ended_at or 0), step.requested_by


def _is_steady(run: Run) -> bool:
    """Whether the answer is short, and reads the same on another day and under another redaction key."""
    text = as_text(run.answer)
    year = str(datetime.fromtimestamp(run.started_at or 0).year)
    is_volatile = year in text or _VOLATILE.search(text) or find_stand_ins(text)
    return run.answer is not None and len(text) <= _LONGEST_ANSWER and not is_volatile


def _path_to(project: Path, folder: Path) -> str:
    parts = Path(os.path.relpath(project, folder)).parts
    ups = parts.count("..")
    start = f"Path(__file__).parents[{ups}]" if ups else "Path(__file__).parent"
    return " / ".join([start, *map(_literal, parts[ups:])])


def _keywords(options: dict[str, Any]) -> list[Code]:
    return [Code(f"{name}={_literal(value)}") for name, value in options.items() if value]


def _called(function: str, arguments: Sequence[Any]) -> str:
    spelled = [_literal(argument) for argument in arguments]
    if len(line := f"{function}({', '.join(spelled)})") <= _WIDTH - 4:
        return line
    return "\n".join([f"{function}(", *(f"    {argument}," for argument in spelled), ")"])


def _literal(value: Any) -> str:
    match value:
        case Code():
            return value
        case str():
            return (
                json.dumps(value, ensure_ascii=False)
                if value.replace("\n", "").isprintable()
                else repr(value)
            )
        case list() | tuple():
            return f"[{', '.join(map(_literal, value))}]"
        case dict():
            return f"{{{', '.join(f'{_literal(key)}: {_literal(item)}' for key, item in value.items())}}}"
    return repr(value)
