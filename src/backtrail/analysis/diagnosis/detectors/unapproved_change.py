"""A refused change that the model pushed through on other terms than the user had agreed to."""

from collections.abc import Iterator
from itertools import islice

from backtrail.analysis.diagnosis.actions import edits_text, is_write, leaves, spelled
from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.language import say
from backtrail.model.findings import Finding
from backtrail.model.formatting import excerpt
from backtrail.model.run import Step

_MOST_CHECKED = 20
_SHORTEST_VALUE = 5


def detect(case: Case) -> Iterator[Finding]:
    for number in islice(case.failures, _MOST_CHECKED) if case.has_content else ():
        refused = case.run.steps[number - 1]
        if (
            refused.kind == "tool"
            and is_write(refused.name)
            and not edits_text(refused.name)
            and (retry := _silent_retry(case, refused))
        ):
            kept = " ".join(_texts(retry))
            proposal = _proposal(case, refused)
            if dropped := [text for text in _texts(refused) if text in proposal and text not in kept]:
                yield case.finding(
                    "unapproved_change",
                    "high",
                    retry,
                    say(
                        "The user had agreed to “{value}”. When {tool} refused that at step {step}, "
                        "the model went ahead without it and did not ask.",
                        value=dropped[0],
                        tool=refused.name,
                        step=refused.number,
                    ),
                    f"{excerpt(case.failures[number], 100)} → {spelled(retry.name, retry.input)}",
                    say("Tell the model to go back to the user whenever a change cannot be made as agreed."),
                )


def _silent_retry(case: Case, refused: Step) -> Step | None:
    """The next call of the same tool, if it succeeded before the user spoke again."""
    later = (step for step in case.run.steps[refused.number :] if step.name == refused.name)
    retry = next((step for step in later if step.requested_by != refused.requested_by), None)
    if retry is None or retry.number in case.failures or retry.status != "ok":
        return None
    is_same_thing = _texts(retry)[:1] == _texts(refused)[:1]
    return (
        retry if is_same_thing and case.user_turns[retry.number] == case.user_turns[refused.number] else None
    )


def _proposal(case: Case, step: Step) -> str:
    """The model's last words to which the user replied before the step."""
    turn = case.user_turns[step.number]
    answered = (reply for reply in reversed(case.replies) if case.user_turns[reply.step or 0] < turn)
    return next((reply.message.text for reply in answered), "")


def _texts(step: Step) -> list[str]:
    return [
        value for _, value in leaves(step.input) if isinstance(value, str) and len(value) >= _SHORTEST_VALUE
    ]
