"""Whether a rerun still prints what the recorded run did after its last call. It may print more."""

import re
from itertools import zip_longest
from typing import NamedTuple

from backtrail.analysis.periods import Period, period_of
from backtrail.model.formatting import excerpt
from backtrail.model.run import Run
from backtrail.record.stdout import closing_output
from backtrail.replay.aftermath import has_agent_answer, seen
from backtrail.replay.difference import Difference
from backtrail.replay.tape import outermost_steps
from backtrail.replay.volatile import FreshUuids, moment_in, shape_of, stand_in_kind

OUTPUT = "standard output"

_COLOUR = r"\x1b\[[0-9;]*m"
_PROGRESS = r"(?m)^(?:\r|.*[\x08\x1b]).*|^.*\r"
"""A line that starts over or moves the cursor, or else the part of a line that is then drawn over."""
_UNIT = "(?:[nuµm]?s|secs?|seconds?|秒|毫秒)(?![a-z])"
_TIMING = (
    rf"(?i)\d ?{_UNIT}|\d ?\w{{0,9}}/s\b|\b(?:elapsed|took|latency|duration)(?![a-z])|耗时|用时"
    r"|(?:time|time taken|seconds|_m?s|(?:done|finished|completed) in)\W{1,3}\d+(?:\.\d|e-)"
)
_FIGURE = (
    r"(?i)[$¥￥€£]|(?<![a-z])(?:cost|price|usd|score|loss|prob|similarity|distance|accuracy|confidence|mean)"
    r"|费用|成本|价格|得分|分数|概率|相似度|准确率|置信度"
)
"""What makes a small number with many decimals a result, and no timing."""
_AMOUNT = rf"(?i)\d+(?:[.,:]\d+)*(?:e-\d+)?(?: ?(?:{_UNIT}|(?:h|m|mins?|minutes?|分钟?)(?![a-z])))?"
"""With its unit, which depends on its size."""
_PLACE = (
    r"\b0x[0-9a-fA-F]{6,}|\b(?i:pid)\W{1,3}\d+|(?<![\w/:])(?:[A-Za-z]:)?(?:[/\\]+[\w.~-]+){2,}"
    r"|\btmp[a-z0-9_]{8}\b"
)
"""An address in memory, a process id, an absolute path or a temporary name."""
_HEX = r"(?i)(?:\w+_)?(?=.*[a-f])[0-9a-f-]+"
_SIGN_OF_ID = r"[a-f][^_]*$|(?:-\w+){4}"
"""Capitals are none, or `ORD12345678` would be an id."""
_DATE_REPR = r"date(?:time)?\((\d{4}), (\d+), (\d+)(?:, (\d+), (\d+))?(?:, \d+)*"
_WORD = r"\0|(?:(?<!\w)-)?\d+(?:\.\d+)?(?:e-\d+)?|[A-Za-z]+|[^\W\d]"
"""Spaces, rules and boxes depend on the terminal. A NUL holds the place of an id or a moment."""
_SHOWN_CHARS = 180


class _Word(NamedTuple):
    text: str
    is_volatile: bool = False
    resembles: str | None = None
    """What volatile thing it is, or could be: an id may happen to have no letter."""

    def allows(self, live: "_Word") -> bool:
        is_chance = live.is_volatile and self.resembles is not None and self.resembles == live.resembles
        return self.is_volatile or is_chance or self.text == live.text


class Printout(NamedTuple):
    """What one execution printed, and what tells which of that changes from run to run."""

    text: str
    period: Period
    uuids: FreshUuids

    def words(self, line: str) -> list[_Word]:
        line = re.sub(_DATE_REPR, _spelled_date, re.sub(_PLACE, "", line.replace("\0", "")))
        text, held = "", []
        for fixed, token in zip_longest(*shape_of(line), fillvalue=""):
            text += fixed
            is_fraction = text[-1:] == "." and text[-2:-1].isdigit() and token.rstrip("e").isdigit()
            word = self._token(token)
            if is_fraction or not token or (token.isdigit() and not word.is_volatile):
                text += token
            else:
                text += "\0"
                held.append(word)
        if re.search(_TIMING, text):
            text = re.sub(_AMOUNT, "", text)
            held = [word._replace(is_volatile=word.is_volatile or ":" in word.text) for word in held]
        tokens, is_figure = iter(held), bool(re.search(_FIGURE, text))
        words = re.findall(_WORD, text)
        return [next(tokens) if word == "\0" else self._plain(word, is_figure) for word in words]

    def _token(self, token: str) -> _Word:
        is_hex = re.fullmatch(_HEX, token)
        is_id = (is_hex and re.search(_SIGN_OF_ID, token)) or self.uuids.explains(token, token)
        is_duration = re.match(r"0?0:\d\d:\d\d", token)
        is_volatile = bool(is_id or is_duration or stand_in_kind(token)) or self.period.owns(moment_in(token))
        may_be_id = is_id or (is_hex and not is_volatile)
        return _Word(token, is_volatile, f"id of {len(token)}" if may_be_id else None)

    def _plain(self, word: str, is_figure: bool) -> _Word:
        """`print(time.time() - started)` gives more decimals than a result has, within the run's time."""
        if word.isdigit():
            return _Word(word, resembles=f"id of {len(word)}")
        decimals = re.fullmatch(r"\d+\.(\d{4,})(?:e-\d+)?", word)
        if (
            is_figure
            or not decimals
            or float(word) > self.period.end - self.period.start
            or _is_a_ratio(word)
        ):
            return _Word(word)
        # Rounding to six decimals may leave zeros at the end, which are not printed.
        return _Word(word, len(decimals[1]) >= 6, "duration")


def lost_line(recorded: Run, replayed: Run) -> Difference | None:
    was, now = closing_output(recorded.events), closing_output(replayed.events)
    # An agent that is called by itself skips the code that printed its result.
    if was is None or now is None or was == now or ("entry" in replayed.attrs) != ("entry" in recorded.attrs):
        return None
    return first_lost(
        Printout(was, period_of(recorded), FreshUuids()),
        Printout(now, period_of(replayed), FreshUuids(seen(replayed, "uuids"))),
    )


def first_lost(was: Printout, now: Printout) -> Difference | None:
    """The first recorded line that is gone, beside the likeliest to have taken its place."""
    old_lines = re.sub(_PROGRESS, "", re.sub(_COLOUR, "", was.text)).splitlines()
    new_lines = re.sub(_COLOUR, "", now.text).splitlines()
    old, new = {line: was.words(line) for line in old_lines}, {line: now.words(line) for line in new_lines}
    whole, gists = "".join(_gist(new[line]) for line in new_lines) + " ", set(map(_gist, old.values()))
    added = [line for line, words in new.items() if _gist(words) not in gists]
    for line, words in old.items():
        if f"{_gist(words)} " in whole or line in new:
            continue
        # A word may be volatile on one side only, as a fixed "Monday" is on a Monday.
        if not any(len(live) == len(words) and all(map(_Word.allows, words, live)) for live in new.values()):
            from rapidfuzz.process import extractOne

            nearest = extractOne(line, added)
            shown = excerpt(nearest[0], _SHOWN_CHARS) if nearest else None
            return Difference(OUTPUT, excerpt(line, _SHOWN_CHARS), shown)
    return None


def is_judged_by_output(recorded: Run, replayed: Run) -> bool:
    """With the same code, other output comes of something that was not recorded, such as a random token."""
    was, now = (run.attrs.get("sources") or {} for run in (recorded, replayed))
    # A file that only a served tool imports is missing from `now`, and is no change.
    is_changed = bool(was) and not now.items() <= was.items()
    return is_changed and not has_agent_answer(recorded) and not _ends_in_a_race(recorded)


def _ends_in_a_race(run: Run) -> bool:
    """Then which lines come after the last call is a matter of chance."""
    times = sorted((step.ended_at or 0, step.started_at or 0) for step in outermost_steps(run))
    return len(times) > 1 and times[-2][0] > times[-1][1]


def _gist(words: list[_Word]) -> str:
    return "".join(f" {word.text}" for word in words if not word.is_volatile)


def _spelled_date(found: re.Match[str]) -> str:
    year, month, day, hour, minute = found.groups()
    return f"{year}-{month}-{day}" + (f" {hour}:{minute:0>2}" if hour else "")


def _is_a_ratio(number: str) -> bool:
    """As two out of three is. No clock gives such a number."""
    from fractions import Fraction

    return len(number) > 15 and float(Fraction(number).limit_denominator(1000)) == float(number)
