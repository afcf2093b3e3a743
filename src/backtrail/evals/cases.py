"""Cases: what the agent is given, and what is asked of it."""

import difflib
import os
import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import msgspec

from backtrail.errors import BacktrailError
from backtrail.evals.case_files import Mistake, Row, plain_name, read_rows
from backtrail.jsontext import as_text, dumps, loads, loads_or_text
from backtrail.model.formatting import short_id
from backtrail.model.run import Run
from backtrail.redact.stand_ins import find_stand_ins

Limit = Annotated[float, msgspec.Meta(ge=0)] | None


class Case(msgspec.Struct, kw_only=True):
    input: Any
    id: str | None = None
    expected: Any = None
    tags: list[str] = []
    check: list[str] = []
    """How the answer is compared with `expected`, in place of the command's own choice."""
    tolerance: str | None = None
    regex: str | None = None
    schema: Any = None
    rubric: str | None = None
    """What a model judge is to look for."""
    tools: list[str] = []
    tool_order: list[str] = []
    forbidden_tools: list[str] = []
    max_steps: Limit = None
    max_tokens: Limit = None
    max_cost: Limit = None
    max_seconds: Limit = None
    extra: dict[str, Any] = {}
    """The fields that Backtrail does not know, for your own checks."""
    place: str = ""
    """Where it came from, for messages."""


_OTHER_NAMES = {
    "input": "inputs question prompt query task userinput 输入 輸入 问题 問題 提问 提問 题目 題目 "
    "用户输入 用戶輸入 用户问题 用戶問題 测试输入 測試輸入",
    "id": "caseid name 编号 編號 序号 序號 用例编号 用例編號 名称 名稱",
    "expected": "expectedoutput expectedanswer expectedresult expect answer target ideal reference "
    "referenceanswer correctanswer gold goldanswer 正确答案 正確答案 期望回答 预期回答 預期回答 "
    "groundtruth output 期望 期望输出 期望輸出 期望结果 期望結果 期望答案 预期 預期 预期输出 預期輸出 "
    "预期结果 預期結果 答案 标准答案 標準答案 参考答案 參考答案 输出 輸出",
    "tags": "tag 标签 標籤",
    "check": "checks 检查 檢查",
    "tolerance": "容差",
    "regex": "expectedregex 正则 正則",
    "schema": "jsonschema",
    "rubric": "评分标准 評分標準",
    "tools": "tool expectedtools expectedtool requiredtools 工具 期望工具 预期工具 預期工具",
    "tool_order": "toolsinorder 工具顺序 工具順序",
    "forbidden_tools": "forbiddentool forbidden 禁用工具 禁止工具",
    "max_steps": "",
    "max_tokens": "",
    "max_cost": "maxcostusd",
    "max_seconds": "",
}
_FIELDS = {
    name: field for field, names in _OTHER_NAMES.items() for name in (plain_name(field), *names.split())
}
_WEAK_NAMES = ("name", "名称", "名稱", "output", "输出", "輸出")
"""Beside any other name for their field, these are the user's own columns."""
_ROUNDED = re.compile(r"[1-9][.,][0-9]{1,5}E\+1[1-9]")
"""How a spreadsheet saves a long number, such as that of an order."""


def read_cases(path: Path, encoding: str = "UTF-8") -> list[Case]:
    try:
        rows = read_rows(path, encoding, lambda name: _FIELDS.get(plain_name(name)) == "input")
        cases = [_case(row, path.name) for row in rows]
        _check_ids(rows, cases)
    except BacktrailError as error:
        raise BacktrailError(f"{path}{',' * isinstance(error, Mistake)} {error}") from None
    if not cases:
        raise BacktrailError(f"{path} holds no cases.")
    return cases


def holds_cases(source: str) -> bool:
    """Whether `source` is a file of cases, as against a name for recorded runs."""
    from backtrail.formats.recordings import is_header

    path = Path(source)
    if not os.path.exists(source):
        if path.suffix:
            raise BacktrailError(f"There is no file {source}.")
        return False
    if not path.is_file():
        # A pipe could not be read again by the process that takes over from one that died.
        raise BacktrailError(f"{source} is a folder or a pipe. Name a file of cases.")
    with path.open("rb") as file:
        return not is_header(file.readline(1000))


def cases_of_runs(runs: Iterable[Run], say: Callable[[str], None]) -> list[Case]:
    """Each run's input, and its answer if it succeeded."""
    cases, left_out = [], []
    for run in runs:
        place = f"run {short_id(run.id)}"
        if run.attrs.get("content", "full") != "full" or run.input is None:
            left_out.append(f"{place}, whose input was not kept")
        elif find_stand_ins(as_text(run.input)):
            left_out.append(f"{place}, whose input was redacted: a stand-in must not reach a real tool")
        else:
            succeeded = run.status == "ok" and all(score.value is not False for score in run.scores)
            is_usable = succeeded and run.answer != "" and not find_stand_ins(as_text(run.answer))
            expected = run.answer if is_usable else None
            cases.append(
                Case(id=short_id(run.id), input=run.input, expected=expected, tags=run.tags, place=place)
            )
    if left_out:
        say(f"Left out {left_out[0]}" + f", and {len(left_out) - 1} more" * (len(left_out) > 1) + ".")
    if not cases:
        raise BacktrailError("No run was found that can be a case.")
    return cases


def _case(row: Row, file_name: str) -> Case:
    if not isinstance(row.fields, dict):
        raise Mistake(row.line, 'a case is a set of fields, such as {"input": "…", "expected": "…"}.')
    try:
        names = _fields_named(tuple(map(str, row.fields)))
        fields: dict[str, Any] = {"extra": {}}
        for (name, value), field in zip(row.fields.items(), names, strict=True):
            if field is None:
                fields["extra"][str(name)] = value
            elif value is not None and (value != "" or field == "input"):
                fields[field] = _read(field, value, row.from_cells)
        if "input" not in fields:
            raise ValueError("the case has no `input`")
        if row.from_cells and "tolerance" not in fields:
            _check_not_rounded(fields["input"], fields.get("expected"))
        dumps(fields)
        fields["place"] = f"{file_name}, line {row.line}"
        return msgspec.convert(fields, Case, strict=False)
    except (ValueError, TypeError, RecursionError) as error:
        raise Mistake(row.line, f"{str(error).replace('`$.', '`')}.") from None


@cache
def _fields_named(names: tuple[str, ...]) -> list[str | None]:
    """The field that each name stands for. A field's own name comes before its other names."""
    plain = [plain_name(name) for name in names]
    fields: list[str | None] = [None] * len(names)
    for field in _OTHER_NAMES:
        claims = [index for index, name in enumerate(plain) if _FIELDS.get(name) == field]
        own = [index for index in claims if plain[index] == plain_name(field)]
        claims = own or [index for index in claims if plain[index] not in _WEAK_NAMES] or claims
        if field == "id":
            del claims[1:]
        if len(claims) > 1:
            raise ValueError(f"both {names[claims[0]]} and {names[claims[1]]} could be `{field}`. Rename one")
        for index in claims:
            fields[index] = field
    # A misspelt `expected` would let every answer pass.
    absent = {plain_name(field): field for field in _OTHER_NAMES if field not in fields}
    for name, simple in zip(names, plain, strict=True):
        if simple not in _FIELDS and (near := difflib.get_close_matches(simple, absent, 1, 0.8)):
            raise ValueError(f"there is no field {name}. Write `{absent[near[0]]}`, or a name less like it")
    return fields


def _read(field: str, value: Any, from_cells: bool) -> Any:
    match field:
        case "id" | "tolerance" | "regex" | "rubric":
            return as_text(value)
        case "tags" | "check" | "tools" | "tool_order" | "forbidden_tools":
            return _names(value)
        case "schema" if isinstance(value, str):
            return loads(value)
        case "input" if from_cells and value.startswith("{"):
            return loads_or_text(value)
        case _ if field.startswith("max_") and isinstance(value, str):
            return _limit(field, value)
    return value


def _names(value: Any) -> list[str]:
    if isinstance(value, str) and value.startswith("["):
        value = loads_or_text(value)
    names = value if isinstance(value, list) else re.split(r"[,;|\n，；、→]|->|>", as_text(value).strip("[]"))
    return [name for item in names if (name := as_text(item).strip(" '\"\u3000"))]


def _limit(field: str, text: str) -> float:
    plain = unicodedata.normalize("NFKC", text).strip("$ ")
    # Of a count, 1.500 can only be fifteen hundred. Of an amount, 1,500 could be either.
    if field in ("max_steps", "max_tokens") and re.fullmatch(r"[1-9]\d{0,2}([,.' ]\d{3})+", plain):
        plain = re.sub(r"\D", "", plain)
    elif not re.fullmatch(r"[1-9]\d{0,2},\d{3}", plain):
        plain = plain.replace(",", ".")
    with suppress(ValueError):
        if (limit := float(plain)) >= 0:
            return limit
    raise ValueError(f"`{field}` is {text!r}. Write a plain number, such as 1500 or 0.05")


def _check_not_rounded(*cells: Any) -> None:
    for cell in cells:
        if isinstance(cell, str) and _ROUNDED.fullmatch(cell):
            raise ValueError(
                f"a spreadsheet has rounded a long number to {cell}. Format the column as Text and type it "
                "again, or give the case a tolerance"
            )


def _check_ids(rows: list[Row], cases: list[Case]) -> None:
    lines: dict[str, int] = {}
    for row, case in zip(rows, cases, strict=True):
        if case.id in lines:
            raise Mistake(row.line, f"the id {case.id} is already that of line {lines[case.id]}.")
        if case.id is not None:
            lines[case.id] = row.line
