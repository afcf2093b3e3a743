"""In a run where one agent directs others in words, the pieces of work and how each was received."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from backtrail.analysis.wording import Phrase, overlap, words_of
from backtrail.model.run import Line

_REPORTS_SETBACK = Phrase(
    r"\b(irrelevant|unrelated|no (relevant|useful|results?|progress)|unable to|failed to|without success)\b",
    r"\b(did|does|could|was|were)( not|n('|’)t) (\w+ )?(find|found|return|yield|provide|work|load|contain)\b",
    "无关|無關|没有找到|沒有找到|未能|没有进展|沒有進展",
)
_SAME_INSTRUCTION = 0.45
_INSTRUCTION_CHARS = range(40, 600)
"""What a director says at greater length is its thinking, which is always much alike."""


class Work(NamedTuple):
    reply: Line
    was_asked_again: bool
    setback: str | None
    """The director's words, if it found the work wanting."""


def delegated_work(replies: Sequence[Line]) -> Iterator[Work]:
    """Nothing, unless whoever speaks first also speaks most, and others speak too."""
    speakers = [_speaker(reply) for reply in replies]
    work = [index for index, speaker in enumerate(speakers) if speaker != speakers[0]]
    if len(work) * 2 > len(replies):
        return
    edges = [-1, *work, len(replies)]
    for previous, index, following in zip(edges, work, edges[2:], strict=False):
        before, after = replies[previous + 1 : index], replies[index + 1 : following]
        setbacks = (_REPORTS_SETBACK.quote(reply.message.text) for reply in after)
        yield Work(replies[index], _say_the_same(before, after), next(filter(None, setbacks), None))


def _speaker(reply: Line) -> str:
    """Logs often add a note to a speaker's name, as in `planner (to coder)`."""
    return (reply.message.name or "").partition(" (")[0]


def _say_the_same(before: Sequence[Line], after: Sequence[Line]) -> bool:
    earlier, later = (
        [words_of(line.message.text) for line in side if len(line.message.text) in _INSTRUCTION_CHARS]
        for side in (before, after)
    )
    return any(overlap(first, second) >= _SAME_INSTRUCTION for first in earlier for second in later)
