"""Finds an expected text or number in an answer, as a person reading it would."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from backtrail.jsontext import as_text, loads

# A sign after a digit or a letter is a dash, as in 3-5 and A-17. Chinese has no spaces, so `\b` will not do.
_NUMBER = re.compile(
    r"(?P<sign>(?<![0-9A-Za-z)%-])-[$¥€£]?)?(?<![0-9A-Za-z_])(?<![0-9]\.)"
    r"(?P<digits>(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)*|(?<![.)\u3400-\u9fff])\.[0-9]+)"
    r"(?P<exponent>[eE][-+]?[0-9]{1,3}(?![0-9A-Za-z]))?"
)
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*|[1-9][0-9]{0,2}(,[0-9]{3})+)(\.[0-9]+)?(e[-+][0-9]{2})?")
_DECIMAL_COMMA = re.compile(r"-?(0,[0-9]+|([1-9][0-9]*|[1-9][0-9]{0,2}(\.[0-9]{3})+),([0-9]{1,2}|[0-9]{4,}))")
_DATE = re.compile(r"(?<![0-9])([0-9]{4}) ?[-/年] ?([0-9]{1,2}) ?[-/月] ?([0-9]{1,2})(?![0-9]) ?[日号號]?")
"""With the year first, the one order that cannot be misread. A spreadsheet saves 2027-01-04 as 2027/1/4."""
_AMOUNT = re.compile(r"[$¥€£]?[0-9]")
_NAME_END = re.compile(r"[a-z][0-9._-]*(?<![._-])\Z")
_SPACE_AFTER_COMMA = re.compile(r"(?<![0-9]), |, (?![0-9])")
_MORE_DIGITS = re.compile(r"[.,]?[0-9]")
_SPELLING = re.compile(r"(?<=[0-9])(?:,(?=[0-9]{3}(?![0-9]))|\.0+(?!\.?[0-9])| (?=%))")
"""What does not change a number: the commas of thousands, zero cents, a space before the per cent sign."""
_SIGN_BACKWARDS = re.compile(r"-(?![0-9a-z)%-])")
_PLAIN_MARKS = str.maketrans("−‘’“”", "-''\"\"")
_FENCE = re.compile(r"\s*```\w*\n(.*)```\s*", re.DOTALL)


def normal(text: str) -> str:
    """Full-width forms as plain ones, and any run of white space as one space."""
    if not text.isascii():
        # The full-width comma parts a list, where the plain one may group thousands.
        text = unicodedata.normalize("NFKC", text.replace("，", ", ")).translate(_PLAIN_MARKS)
    text = " ".join(text.split())
    return _SPACE_AFTER_COMMA.sub(",", text) if ", " in text else text


def with_decimal_point(text: str) -> str:
    """A number such as 1.234,5 as 1234.5. Other text, 1,234 included, is left as it is."""
    return text.replace(".", "").replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text


def contains(answer: str, expected: str) -> bool:
    """Whether `expected` is there as a whole: not as part of a longer word or number. Case is ignored."""
    answer, expected = normal(answer).casefold(), normal(expected).casefold()
    if _PLAIN_NUMBER.fullmatch(expected):
        return Decimal(expected.replace(",", "")) in numbers_in(answer, codes=False)
    if day := _DATE.fullmatch(expected):
        return _numbers_of(day) in map(_numbers_of, _DATE.finditer(answer))
    if (pointed := with_decimal_point(expected)) != expected and contains(answer, pointed):
        return True
    return _has_whole(_SPELLING.sub("", answer), _SPELLING.sub("", expected))


def _numbers_of(day: re.Match[str]) -> tuple[int, ...]:
    return tuple(map(int, day.groups()))


def _has_whole(answer: str, expected: str) -> bool:
    start, is_name = answer.find(expected), _NAME_END.search(expected)
    while start >= 0 and expected:
        end = start + len(expected)
        before, after = answer[max(start - 2, 0) : start][::-1], answer[end : end + 2]
        is_negated = _SIGN_BACKWARDS.match(before) and _AMOUNT.match(expected)
        # "gpt-4" is not in "gpt-4o", nor "A" in "A1".
        is_longer_name = is_name and after[:1].isascii() and after[:1].isalnum()
        if not (
            is_negated or is_longer_name or _runs_on(expected[0], before) or _runs_on(expected[-1], after)
        ):
            return True
        start = answer.find(expected, start + 1)
    return False


def _runs_on(edge: str, beyond: str) -> bool:
    """Whether the word or number that `edge` ends goes on into the characters `beyond` it."""
    if edge.isdigit():
        return _MORE_DIGITS.match(beyond) is not None
    return _is_spaced_letter(edge) and _is_spaced_letter(beyond[:1])


def _is_spaced_letter(character: str) -> bool:
    """Of an alphabet that puts spaces between words: one before the Indic and East Asian blocks."""
    return character.isalpha() and character < "\u0900"


def numbers_in(text: str, *, codes: bool = True) -> Iterator[Decimal]:
    """A version such as 1.2.3 is no number. Nor, without `codes`, is one with a leading zero, such as 007."""
    for found in _NUMBER.finditer(normal(text)):
        digits = found["digits"].replace(",", "")
        if digits.count(".") <= 1 and (codes or not re.match(r"0[0-9]", digits)):
            yield Decimal("-" * bool(found["sign"]) + digits + (found["exponent"] or ""))


def parse_json(answer: Any) -> Any:
    """The data that an answer is or spells, in a code fence or not. Raises `ValueError`."""
    if not isinstance(answer, str):
        return answer
    return loads(fenced[1] if (fenced := _FENCE.fullmatch(answer)) else answer)


def holds(answer: Any, expected: Any) -> bool:
    """`contains` for data: each item of a list is somewhere, and each key of an object has its value."""
    if expected in ("", []):
        return equals(answer, expected)
    if isinstance(expected, list):
        return all(holds(answer, item) for item in expected)
    if not isinstance(expected, dict):
        return contains(_words_of(answer), as_text(expected))
    try:
        data = parse_json(answer)
    except ValueError:
        return False
    if isinstance(data, list):
        return any(holds(item, expected) for item in data)
    return isinstance(data, dict) and all(key in data and holds(data[key], expected[key]) for key in expected)


def equals(answer: Any, expected: Any) -> bool:
    """Texts are equal but for white space at their ends. Data is equal to the text that spells it."""
    if isinstance(answer, str) and isinstance(expected, str):
        return answer.strip() == expected.strip()
    if isinstance(answer, bool) and isinstance(expected, str):
        # A spreadsheet saves it as TRUE.
        expected = expected.lower()
    try:
        return _same(parse_json(answer), parse_json(expected))
    except ValueError:
        return False


def _same(data: Any, wanted: Any) -> bool:
    """Python's own equality takes `True` for 1."""
    if isinstance(data, dict) and isinstance(wanted, dict):
        return data.keys() == wanted.keys() and all(_same(data[key], wanted[key]) for key in data)
    if isinstance(data, list) and isinstance(wanted, list):
        return len(data) == len(wanted) and all(map(_same, data, wanted))
    return bool(data == wanted) and isinstance(data, bool) == isinstance(wanted, bool)


def _words_of(answer: Any) -> str:
    """Data as its values alone, with no escapes, so that a key is never taken for an answer."""
    if isinstance(answer, dict):
        return _words_of(list(answer.values()))
    return " | ".join(map(_words_of, answer)) if isinstance(answer, list) else as_text(answer)
