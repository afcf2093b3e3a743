"""Whether a rerun still prints what the recorded run did after its last call. It may print more."""

import re

from backtrail.analysis.periods import Period, period_of
from backtrail.model.formatting import excerpt
from backtrail.model.run import Run
from backtrail.record.stdout import closing_output
from backtrail.replay.difference import Difference
from backtrail.replay.tape import outermost_steps
from backtrail.replay.volatile import shape_of, stand_in_kind

OUTPUT = "standard output"

_COLOUR = r"\x1b\[[0-9;]*m"
_PROGRESS = r"(?m)^(?:\r|.*[\x08\x1b]).*|^.*\r"
"""A line that starts over or moves the cursor, or else the part of a line that is then drawn over."""
_TIMING = (
    r"(?i)\d ?(?:[nuµm]?s|secs?|seconds?|秒|毫秒)(?![a-z])|\d ?\w{0,9}/s\b|\b0?0:\d\d:\d\d"
    r"|\b(?:elapsed|took|latency|duration)(?![a-z])|耗时|用时"
    r"|(?:time|time taken|seconds|_m?s|(?:done|finished|completed) in)\W{1,3}\d+\.\d"
)
_PLACE = r"\b0x[0-9a-fA-F]{6,}|\b(?i:pid)\W{1,3}\d+|(?<![\w/:])(?:[A-Za-z]:)?(?:[/\\]+[\w.~-]+){2,}"
"""An address in memory, a process id or an absolute path."""
_DATETIME_REPR = r"datetime\((\d{4}), (\d+), (\d+), (\d+), (\d+)(?:, \d+)*"
_NUMBER = r"\d+(?:[.,]\d+)*(?:e-\d+)?"
_WORD = r"(?<!\w)-\d+(?:\.\d+)?|\d+(?:\.\d+)?|[A-Za-z]+|[^\W\d]"
"""Spaces, rules and boxes depend on the terminal."""
_SHOWN_CHARS = 180


def lost_line(recorded: Run, replayed: Run) -> Difference | None:
    """The first recorded line that is gone, beside the likeliest to have taken its place."""
    was, now = closing_output(recorded.events), closing_output(replayed.events)
    # An agent that is called by itself skips the code that printed its result.
    if was is None or now is None or was == now or ("entry" in replayed.attrs) != ("entry" in recorded.attrs):
        return None
    old_lines = re.sub(_PROGRESS, "", re.sub(_COLOUR, "", was)).splitlines()
    new_lines = re.sub(_COLOUR, "", now).splitlines()
    old = [_gist(line, period_of(recorded)) for line in old_lines]
    new = [_gist(line, period_of(replayed)) for line in new_lines]
    whole = "".join(new) + " "
    for line, gist in zip(old_lines, old, strict=True):
        if gist and f"{gist} " not in whole and not _is_a_timing(line, recorded):
            from rapidfuzz.process import extractOne

            added = [line for line, gist in zip(new_lines, new, strict=True) if gist not in old]
            nearest = extractOne(line, added)
            shown = excerpt(nearest[0], _SHOWN_CHARS) if nearest else None
            return Difference(OUTPUT, excerpt(line, _SHOWN_CHARS), shown)
    return None


def is_judged_by_output(recorded: Run, replayed: Run) -> bool:
    """With the same code, other output comes of something that was not recorded, such as a random token."""
    has_answer = any(span.kind == "agent" and span.output is not None for span in recorded.spans)
    was, now = (run.attrs.get("sources") or {} for run in (recorded, replayed))
    # A file that only a served tool imports is missing from `now`, and is no change.
    is_changed = bool(was) and not now.items() <= was.items()
    return is_changed and not has_answer and not _ends_in_a_race(recorded)


def _ends_in_a_race(run: Run) -> bool:
    """Then which lines come after the last call is a matter of chance."""
    times = sorted((step.ended_at or 0, step.started_at or 0) for step in outermost_steps(run))
    return len(times) > 1 and times[-2][0] > times[-1][1]


def _gist(line: str, period: Period) -> str:
    """Without what changes from run to run: its own dates and times, ids, places and timings."""
    line = re.sub(_DATETIME_REPR, lambda found: "{}-{}-{} {}:{:0>2}".format(*found.groups()), line)
    fixed, tokens = shape_of(re.sub(_PLACE, "", line))
    kept = ("" if _is_volatile(token, period) else token for token in tokens)
    line = "".join(part for pair in zip(fixed, (*kept, ""), strict=True) for part in pair)
    if re.search(_TIMING, line):
        line = re.sub(_NUMBER, "", line)
    return "".join(f" {word}" for word in re.findall(_WORD, line))


def _is_volatile(token: str, period: Period) -> bool:
    is_id = re.fullmatch(r"(?i)(?:\w+_)?(?=.*[a-f])[0-9a-f-]+", token)
    return bool(is_id or stand_in_kind(token)) or period.owns(token)


def _is_a_timing(line: str, run: Run) -> bool:
    """As `print(time.time() - started)` gives: more decimals than a result has, and within the run's time."""
    return any(
        float(number) * 1000 <= (run.duration_ms or 0) for number in re.findall(r"\b\d+\.\d{6,}", line)
    )
