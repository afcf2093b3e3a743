"""Where to look when no rule has proof: the places at which agents commit themselves.

A wrong turn that raises nothing leaves only weak signs. These rank steps and never make a finding.
"""

from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

from backtrail.analysis.diagnosis.actions import is_write, spelled, target_of
from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.delegation import delegated_work
from backtrail.analysis.diagnosis.language import say
from backtrail.analysis.diagnosis.recovery import purpose_of
from backtrail.analysis.results import TRACEBACK
from backtrail.analysis.wording import Phrase, overlap, words_of
from backtrail.model.findings import Suspect
from backtrail.model.formatting import excerpt
from backtrail.model.run import Line, Step

_SUBSTITUTES_DATA = Phrase(
    r"\b(simulat(e|ed|ing)|hypothetical|placeholder|(mock|dummy|synthetic|made-up) (data|values?))\b",
    r"\b(let('|’)s|let us|(i|we)( will|('|’)ll| can)) assume\b",
    "模拟数据|模擬數據|模擬資料|假设|假設|占位|虚构|虛構",
)
_CLAIMS_LOOKUP = Phrase(
    r"\b(i|we)( have|('|’)ve) (\w+ly )?"
    r"(located|searched|looked up|visited|watched|queried|retrieved|reviewed)\b",
    r"\b(after|upon) (\w+ly )?(searching|querying|visiting|watching|examining|inspecting|browsing)\b",
    r"\bmanually (verif|check|search|inspect|review|identif|count)",
    "我(已经?|已經)?(查询|查詢|搜索|搜尋|查阅|查閱)(了|过|過)|经查询|經查詢",
)
_DECLINES = Phrase(
    r"\b(i|we)( cannot| can('|’)t| can no longer|( am|('|’)m| are) (unable|not able) to)\b",
    "我(们|們)?(无法|無法|不能|没办法|沒辦法)",
)
_AGREES = Phrase(
    r"^\W*(yes|yeah|yep|sure|ok(ay)?|correct|confirm(ed)?|go ahead)\b", r"^\s*(是|好|对|對|可以|确认|確認)"
)
_OPENING_REPLIES = 40
"""The leads in a run's words are sought this far. The earliest count for most anyway."""


class Lead(NamedTuple):
    weight: float
    suspect: Suspect


def leads_in(case: Case) -> Iterator[Lead]:
    if not case.has_content:
        return
    yield from _passed_over_errors(case)
    yield from _doubtful_figures(case)
    yield from _commitments(case)
    yield from _first_actions(case)
    yield from _admissions(case)
    yield from _delegated_work(case)
    yield from _logged_tracebacks(case)
    yield from _first_contributions(case)
    yield from _first_call(case)


def _at(step: Step | None, weight: float, reason: str) -> Iterator[Lead]:
    if step:
        yield Lead(weight, Suspect(step=step.number, reason=reason, message_index=step.message_index))


def _passed_over_errors(case: Case) -> Iterator[Lead]:
    """The tool worked again later, but for something else, and the model never mentioned the failure."""
    for number in islice(case.failures, 10):
        step, reply = case.run.steps[number - 1], case.reply_after.get(number)
        if step.kind == "llm" or reply is None or not case.recovered_from(step):
            continue
        later = [other for other in case.run.steps[number : reply.step] if other.kind == "tool"]
        retried = any(_is_retry(other, step) for other in later[:20])
        if not retried and not case.owned_up_to(step):
            reason = say(
                "{tool} failed, and the model neither tried it again nor mentioned it.", tool=step.name
            )
            yield from _at(step, 0.8, reason)


def _is_retry(later: Step, failed: Step) -> bool:
    targets = [target_of(step) or "" for step in (later, failed)]
    is_alike = targets[0] == targets[1] or overlap(*map(words_of, targets)) > 0
    is_sibling = purpose_of(later.kind, later.name) == purpose_of(failed.kind, failed.name)
    return is_alike if later.name == failed.name else is_sibling


def _doubtful_figures(case: Case) -> Iterator[Lead]:
    figures = (value for value in case.unsourced if value.figure and value.figure.is_telling)
    doubtful = [value for value in figures if value.support == "possible"] if case.tool_steps else []
    for value in doubtful[:2]:
        reason = say(
            "The model gave “{value}”, which no result holds, and showed no working.", value=value.text
        )
        yield from _at(case.step(value.step), 0.55, reason)


def _commitments(case: Case) -> Iterator[Lead]:
    """A change to the world cannot be taken back, and a refusal ends a request."""
    writes = (step for step in case.tool_steps if is_write(step.name) and step.number not in case.failures)
    for rank, step in enumerate(islice(writes, 2)):
        reason = say("{tool} made a change. Check its arguments against what was asked.", tool=step.name)
        yield from _at(step, 0.45 - 0.12 * rank, reason)
        if rank == 0 and case.user_turns[step.number] > 1:
            yield from _instruction_before(case, step)
    for reply in case.replies[:_OPENING_REPLIES] if case.tool_steps else ():
        if quote := _DECLINES.quote(reply.message.text):
            yield from _at(
                case.step(reply.step), 0.4, say("The model declined: “{quote}”", quote=excerpt(quote, 100))
            )
            return


def _instruction_before(case: Case, step: Step) -> Iterator[Lead]:
    """A bare yes agrees to what the user had asked for before it."""
    *_, earlier, latest = case.requests[: case.user_turns[step.number]]
    asked = earlier if _AGREES.is_in(latest.text) else latest
    if asked.source_index is not None:
        reason = say(
            "A change rests on this message. Is it what was meant? “{quote}”", quote=excerpt(asked.text, 80)
        )
        yield Lead(0.35, Suspect(step=None, reason=reason, message_index=asked.source_index))


def _first_actions(case: Case) -> Iterator[Lead]:
    """Code that was run sets the approach, and everything after it builds on its output."""
    ran = (seen for seen in case.observations if seen.asker.reply and "```" in seen.asker.reply.message.text)
    for rank, seen in enumerate(islice(ran, 3)):
        reason = (
            say("The code that was run here failed: {error}", error=excerpt(seen.failure, 80))
            if seen.failure
            else say("The code that was run here gave what later steps build on.")
        )
        yield from _at(seen.asker, (0.5, 0.3, 0.22)[rank], reason)


def _admissions(case: Case) -> Iterator[Lead]:
    """The model says that it made data up, or that it looked something up when no tool did."""
    if case.tool_steps:
        return
    found = 0
    for before, line in pairwise(case.run.transcript[:_OPENING_REPLIES]):
        if line.message.role != "assistant" or _restates_task(case, line) or found == 2:
            continue
        if quote := _SUBSTITUTES_DATA.quote(line.message.text):
            reason = say("The model put a guess in place of data: “{quote}”", quote=excerpt(quote, 100))
        elif (
            before.message.role == "assistant"
            and (quote := _CLAIMS_LOOKUP.quote(line.message.text))
            and case.observations
        ):
            reason = say(
                "The model speaks of a look-up that no tool made: “{quote}”", quote=excerpt(quote, 100)
            )
        else:
            continue
        found += 1
        yield from _at(case.step(line.step), 0.44 - 0.1 * found, reason)


def _delegated_work(case: Case) -> Iterator[Lead]:
    """Early work counts for most, and more so if its director was not content with it."""
    if case.observations or case.tool_steps:
        return
    for rank, work in enumerate(delegated_work(case.replies[:_OPENING_REPLIES])):
        name, weight = work.reply.message.name, 0.5 - 0.03 * rank
        if work.was_asked_again:
            reason = say("{name} had to be asked for the same thing again after this.", name=name)
        elif work.setback:
            reason = say(
                "What {name} did here was a setback: “{quote}”", name=name, quote=excerpt(work.setback, 100)
            )
        else:
            weight, reason = weight - 0.08, say("{name} brought in what later steps rely on.", name=name)
        yield from _at(case.step(work.reply.step), weight, reason)


def _logged_tracebacks(case: Case) -> Iterator[Lead]:
    """Agents that talk in words pass on their crashes in words."""
    for reply in () if case.observations or case.tool_steps else case.replies:
        if TRACEBACK in reply.message.text and "```" not in reply.message.text:
            yield from _at(case.step(reply.step), 0.43, say("This message carries a traceback."))
            return


def _first_contributions(case: Case) -> Iterator[Lead]:
    """With nothing else to go by: the first reading of a result, or the first words that add something."""
    first_result = case.tool_steps[0].number if case.tool_steps else 0
    replies = (reply for reply in case.replies[:_OPENING_REPLIES] if (reply.step or 0) > first_result)
    for rank, reply in enumerate(islice((reply for reply in replies if not _restates_task(case, reply)), 3)):
        reason = say("The model drew a conclusion here that no rule can check.")
        yield from _at(case.step(reply.step), 0.25 - 0.04 * rank, reason)


def _first_call(case: Case) -> Iterator[Lead]:
    """A sound answer to the wrong look-up breaks no rule either."""
    for step in case.tool_steps[:1]:
        if step.requested_by:
            reason = say(
                "The model chose {call}. Is that what was asked?", call=spelled(step.name, step.input)
            )
            yield from _at(case.asker_of(step), 0.16, reason)


def _restates_task(case: Case, line: Line) -> bool:
    task = case.run.input
    return isinstance(task, str) and len(task) > 20 and task.strip()[:60] in line.message.text
