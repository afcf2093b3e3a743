"""Reads a file of cases into rows, each with its line. The meaning of the fields is in `cases.py`."""

import csv
import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from backtrail.errors import BacktrailError

MAX_FILE_MB = 256
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".et", ".ods", ".numbers")
_LIST_NAMES = ("cases", "tests", "examples", "samples", "data", "用例")
_SEPARATORS = ",;\t|，；"
_HEADER_WITHIN_ROWS = 50
_TOKEN = re.compile(r"[^\s,:\ufeff]")

IsInput = Callable[[str], bool]
"""Whether a column or a key has one of the names of `input`."""


class Row(NamedTuple):
    line: int
    fields: Any
    from_cells: bool = False
    """Every value is text as it was typed in a spreadsheet's cell."""


class Mistake(BacktrailError):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


@lru_cache(maxsize=1024)
def plain_name(name: object) -> str:
    """`Expected Output`, `expectedOutput` and full-width `ｅｘｐｅｃｔｅｄ－ｏｕｔｐｕｔ` as one."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", str(name))).casefold()


def read_rows(path: Path, encoding: str, is_input: IsInput) -> list[Row]:
    if path.stat().st_size > MAX_FILE_MB * 2**20:
        raise BacktrailError(f"is larger than {MAX_FILE_MB} MB. Split it.")
    if (suffix := path.suffix.lower()) in _WORKBOOKS:
        raise BacktrailError('is a workbook. Save it as "CSV UTF-8".')
    try:
        text = path.read_text(encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise BacktrailError(
            f'is not in {encoding}. Save it as "CSV UTF-8", or name its --encoding. Excel and WPS write gbk '
            "in Simplified Chinese, cp950 in Traditional, cp1252 in English, and utf-16 as Unicode Text."
        ) from None
    except LookupError:
        raise BacktrailError(f"cannot be read as {encoding}, which is no encoding.") from None
    if suffix in (".yaml", ".yml"):
        return list(_yaml_rows(text, is_input))
    if suffix in (".json", ".jsonl", ".ndjson") or (suffix != ".csv" and re.match(r"\s*[\[{]", text)):
        return list(_json_rows(text, is_input))
    return list(_csv_rows(text, is_input))


def _json_rows(text: str, is_input: IsInput) -> Iterator[Row]:
    """One value after another, which covers a JSON file and JSON Lines alike."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    offset, line, in_list = 0, 1, False
    while (start := _after_gap(text, offset)) < len(text):
        line += text.count("\n", offset, start)
        if text[start] == ("]" if in_list else "["):
            offset, in_list = start + 1, not in_list
            continue
        value, offset = _json_value(decoder, text, start, line)
        if not in_list and (name := _listed(value, is_input)):
            begin, end = _span_of(name, text, start)
            above = line + text.count("\n", start, begin) - 1
            yield from (Row(above + row.line, row.fields) for row in _json_rows(text[begin:end], is_input))
        else:
            yield Row(line, value)
        line += text.count("\n", start, offset)
    if in_list:
        raise Mistake(line, "the list is never closed. The file may be cut short.")


def _after_gap(text: str, offset: int) -> int:
    token = _TOKEN.search(text, offset)
    return token.start() if token else len(text)


def _json_value(decoder: json.JSONDecoder, text: str, start: int, line: int) -> tuple[Any, int]:
    try:
        return decoder.raw_decode(text, start)
    except json.JSONDecodeError as error:
        # An object that is left open is only noticed where the next begins.
        begun = f" (in the value that starts on line {line})" * (error.lineno != line)
        raise Mistake(error.lineno, f"not valid JSON: {error.msg}{begun}.") from None
    except RecursionError:
        raise Mistake(line, "the value is nested too deeply.") from None
    except ValueError as error:
        raise Mistake(line, f"{error}.") from None


def _span_of(name: str, text: str, start: int) -> tuple[int, int]:
    """Where the value under the key `name` is, in the object at `start`."""
    decoder, offset = json.JSONDecoder(), start + 1
    while True:
        key, offset = decoder.raw_decode(text, _after_gap(text, offset))
        begin = _after_gap(text, offset)
        offset = decoder.raw_decode(text, begin)[1]
        if key == name:
            return begin, offset


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError(f"{_repeated(name for name, _ in pairs)} is given twice")
    return fields


def _repeated(names: Iterable[str]) -> str | None:
    return next((name for name, times in Counter(names).items() if times > 1), None)


def _listed(value: Any, is_input: IsInput) -> str | None:
    """The key under which a whole file's object lists its cases."""
    if not isinstance(value, dict) or any(map(is_input, value)):
        return None
    lists = (key for key, item in value.items() if isinstance(item, list) and plain_name(key) in _LIST_NAMES)
    return next(lists, None)


def _csv_rows(text: str, is_input: IsInput) -> Iterator[Row]:
    csv.field_size_limit(MAX_FILE_MB * 2**20)
    lines = io.StringIO(text).readlines()
    above, separator, header = _find_header(lines, is_input)
    reader = csv.reader(lines[above + 1 :], delimiter=separator, skipinitialspace=True, strict=True)
    line = above + 2
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells[len(header) :]):
                raise Mistake(
                    line, f'more cells than the header has. Put "quotes" round text that holds {separator!r}.'
                )
            if any(cells) and cells != header:
                named = zip(header, cells, strict=False)
                yield Row(line, {name: cell for name, cell in named if name and cell}, from_cells=True)
            line = above + 2 + reader.line_num
    except csv.Error as error:
        raise Mistake(line, f"a quotation mark is unbalanced ({error}).") from None


def _find_header(lines: list[str], is_input: IsInput) -> tuple[int, str, list[str]]:
    """The first line that names an input column, under the separator that gives it the most columns."""
    for index, line in enumerate(lines[:_HEADER_WITHIN_ROWS]):
        splits = (
            (mark, [cell.strip() for cell in next(csv.reader([line], delimiter=mark, skipinitialspace=True))])
            for mark in _SEPARATORS
        )
        if found := [(mark, cells) for mark, cells in splits if any(map(is_input, cells))]:
            separator, header = max(found, key=lambda split: len(split[1]))
            if repeated := _repeated(filter(None, header)):
                raise Mistake(index + 1, f"two columns are named {repeated}.")
            return index, separator, header
    first = next((line.strip() for line in lines if line.strip()), "")
    raise BacktrailError(f"has no header row with an `input` column. It starts: {first[:80]!r}")


def _yaml_rows(text: str, is_input: IsInput) -> Iterator[Row]:
    from backtrail.evals.case_yaml import InvalidYaml, documents

    try:
        for line, value, item_lines in documents(text):
            if isinstance(value, list):
                yield from map(Row, item_lines[None], value)
            elif name := _listed(value, is_input):
                yield from map(Row, item_lines[name], value[name])
            elif value is not None:
                yield Row(line, value)
    except InvalidYaml as error:
        raise Mistake(error.line, f"not valid YAML: {error}.") from None
