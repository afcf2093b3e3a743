"""A call that is reworded again and again for the same result, and a model that repeats itself."""

import re
from collections import defaultdict
from collections.abc import Iterator

from backtrail.analysis.diagnosis.actions import is_write, leaves, spelled
from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.language import say
from backtrail.analysis.results import is_empty
from backtrail.analysis.wording import overlap, words_of
from backtrail.jsontext import as_text
from backtrail.model.findings import Finding
from backtrail.model.run import Step

_TIMES = 3
_HOPELESS_TIMES = 5
_ALIKE = 0.4
_STUCK_TIMES = 8
_PROBE_CHARS = 20
_LONGEST_PHRASE = 400
_SHORTEST_REPLY = 60
"""Shorter replies are formulas, such as a greeting or a hand-over, which may well recur."""


def detect(case: Case) -> Iterator[Finding]:
    if case.has_content:
        yield from _reworded_calls(case)
        yield from _repeated_replies(case)
        yield from _stuck_replies(case)


def _reworded_calls(case: Case) -> Iterator[Finding]:
    streaks: list[list[Step]] = []
    for step in case.tool_steps:
        if streaks and _rewords(case, streaks[-1][-1], step):
            streaks[-1].append(step)
        else:
            streaks.append([step])
    for streak in streaks:
        if len(streak) >= _TIMES and any(step.input != streak[0].input for step in streak):
            yield case.finding(
                "loop",
                "high" if len(streak) >= _HOPELESS_TIMES else "medium",
                streak[1],
                say(
                    "{tool} was called {n} times in nearly the same words (steps {first}–{last}), "
                    "and gave nothing new.",
                    tool=streak[0].name,
                    n=len(streak),
                    first=streak[0].number,
                    last=streak[-1].number,
                ),
                "; ".join(spelled(step.name, step.input) for step in streak[:_TIMES]),
                say(
                    "Tell the model when a result is one that it has seen, and to change its source or say "
                    "that it found nothing."
                ),
            )


def _rewords(case: Case, before: Step, after: Step) -> bool:
    if before.name != after.name or case.user_turns[before.number] != case.user_turns[after.number]:
        return False
    failed = [step.number in case.unrecovered for step in (before, after)]
    # Several calls in one turn are a batch, and a tool that answers nothing at all is a notepad.
    if (before.requested_by and before.requested_by == after.requested_by) or (
        not any(failed) and (is_write(after.name) or after.output in (None, ""))
    ):
        return False
    is_same = before.output == after.output and after.status == "ok"
    if not (is_same or all(failed) or (is_empty(before.output) and is_empty(after.output))):
        return False
    texts = [" ".join(as_text(value) for _, value in leaves(step.input)) for step in (before, after)]
    numbers = [set(re.findall(r"\d+", text)) for text in texts]
    # Another page, date or id is another question.
    same_question = numbers[0] <= numbers[1] or numbers[1] <= numbers[0]
    return same_question and _is_prose(after) and overlap(*map(words_of, texts)) >= _ALIKE


def _is_prose(step: Step) -> bool:
    return any(
        isinstance(value, str) and (" " in value or not value.isascii()) for _, value in leaves(step.input)
    )


def _repeated_replies(case: Case) -> Iterator[Finding]:
    repeats: dict[tuple[str, int], list[int]] = defaultdict(list)
    for reply in case.replies if len(case.replies) >= _TIMES else ():
        if reply.step and len(reply.message.text) >= _SHORTEST_REPLY:
            repeats[reply.message.text, case.user_turns[reply.step]].append(reply.step)
    for (text, _), numbers in repeats.items():
        if len(numbers) >= _TIMES:
            yield case.finding(
                "loop",
                "medium",
                case.step(numbers[1]),
                say(
                    "The model said the same thing {n} times (steps {first}–{last}).",
                    n=len(numbers),
                    first=numbers[0],
                    last=numbers[-1],
                ),
                text,
                say(
                    "Count repeats in the loop that drives the model, "
                    "and change the plan or stop at the second."
                ),
            )


def _stuck_replies(case: Case) -> Iterator[Finding]:
    """A reply that ends in one phrase over and over, as a model's does when it cannot stop."""
    for reply in case.replies:
        text = reply.message.text.rstrip()
        period = len(text) - _PROBE_CHARS - text.rfind(text[-_PROBE_CHARS:], -_LONGEST_PHRASE, -1)
        phrase = text[-period:]
        if (
            0 < period < len(text) / _STUCK_TIMES
            and text.endswith(phrase * _STUCK_TIMES)
            and len(words_of(phrase)) > 1
        ):
            yield case.finding(
                "loop",
                "high" if reply is case.last_reply else "medium",
                case.step(reply.step),
                say("The reply repeats one phrase over and over."),
                phrase * 2,
                say("Raise the temperature or the repetition penalty, and check the model's stop tokens."),
            )
