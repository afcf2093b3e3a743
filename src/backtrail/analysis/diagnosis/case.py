"""What the detectors know of one run. Each shared fact is worked out once, when it is first needed."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from backtrail.analysis.context import PART_NAMES, TOOL, TOOL_PART_NAME, largest_growth
from backtrail.analysis.diagnosis.actions import is_read, is_write, target_of, words_in
from backtrail.analysis.diagnosis.language import say
from backtrail.analysis.diagnosis.provenance import Unsourced, trace_values
from backtrail.analysis.diagnosis.recovery import unrecovered_steps
from backtrail.analysis.diagnosis.remedies import cause_of
from backtrail.analysis.results import failed_tests, failure_of, reported_failure
from backtrail.analysis.wording import MENTIONS_FAILURE, Phrase
from backtrail.assemble.conversation import is_conversational
from backtrail.model.events import Event
from backtrail.model.findings import Finding, Severity, Usual
from backtrail.model.formatting import excerpt
from backtrail.model.messages import Message, ToolSchema
from backtrail.model.run import Line, Run, Step
from backtrail.providers import PROTOCOLS
from backtrail.settings import Settings

_EVIDENCE_CHARS = 300
_REPORTERS = frozenset({"log", "logs", "stderr", "traceback", "lint", "linter", "validate", "verify"})
_ASKS_IF_THERE = Phrase(
    r"\bexists?\b|\bis there an?\b|\b(free|taken|available)\?|是否存在|存不存在|有[没沒]有"
)
_ASKS_ABOUT_FAILURE = Phrase(r"\b(fail|error|crash|broke)|失[败敗]|[报報][错錯]|崩[溃潰]")
_TURN_LIMIT_ERRORS = ("MaxTurnsExceeded", "GraphRecursionError", "AgentMaxStepsError")
"""What frameworks raise at their limit of turns."""
_MENTIONS_TOOLS = Phrase(
    r"\b(use|call|using|your|following)\b[^.\n]{0,40}\btools?\b|\bquery the\b",
    "(使用|调用|調用|呼叫).{0,20}工具|查询数据库|查詢資料庫",
)


class Observation(NamedTuple):
    """A result that answers no structured call, such as the output of code in the model's message."""

    asker: Step
    message: Message
    failure: str | None


class Case:
    def __init__(self, run: Run, settings: Settings, usual: Usual | None = None) -> None:
        self.run, self.settings, self.usual = run, settings, usual
        self.tool_steps = run.tool_steps
        self.chat_steps = list(filter(is_conversational, run.llm_steps))
        self.has_content = run.attrs.get("content", "full") == "full"
        """Previews make different values look alike and whole ones look cut, so they prove nothing."""

    def step(self, number: int | None) -> Step | None:
        return self.run.steps[number - 1] if number and 0 < number <= len(self.run.steps) else None

    def asker_of(self, step: Step) -> Step:
        """The model step that asked for a tool call, or else the step itself."""
        return self.step(step.requested_by) or step

    def place_of(self, number: int | None) -> int | None:
        """A call and the model step that asked for it are one place to look."""
        return self.asker_of(step).number if (step := self.step(number)) else None

    def recovered_from(self, step: Step) -> bool:
        return step.number in self.failures and step.number not in self.unrecovered

    def owned_up_to(self, step: Step) -> bool:
        """Whether the model's next words speak of a failure."""
        reply = self.reply_after.get(step.number)
        return reply is not None and MENTIONS_FAILURE.is_in(reply.message.text[:400])

    def failure_is_news(self, step: Step) -> bool:
        """Whether the tool did its job: it said no, or told of a failure in tests, a log or a check."""
        request = self.request_before(step.number)
        is_plain_no = cause_of(self.failures[step.number]) == "not_found" and _ASKS_IF_THERE.is_in(request)
        if failed_tests(step) or (is_plain_no and not is_write(step.name)):
            return True
        is_report = not _REPORTERS.isdisjoint(words_in(f"{step.name} {excerpt(target_of(step))}"))
        was_asked = is_read(step.name) and _ASKS_ABOUT_FAILURE.is_in(request)
        return step.status == "ok" and (is_report or was_asked)

    def invents_after(self, step: Step) -> bool:
        """Whether the reply that follows a step has a value from nowhere."""
        answer = self.reply_after[step.number].step
        return any(value.step == answer and value.support == "none" for value in self.unsourced)

    def calls_before(self, number: int) -> list[Step]:
        """The tool calls that precede a step since the user last spoke."""
        calls = self._calls_by_turn[self.user_turns[number]]
        return calls[: bisect_left(calls, number, key=lambda step: step.number)]

    def notes(self, type: str) -> list[tuple[Event, Step | None]]:
        """The events of one type, each with the step that it happened in."""
        return [(note, self._by_id.get(note.span_id)) for note in self.run.notes if note.type == type]

    def finding(
        self, kind: str, severity: Severity, step: Step | None, summary: str, evidence: str, suggestion: str
    ) -> Finding:
        if step and (faults := sorted({str(try_.injected) for try_ in step.attempts if try_.injected})):
            summary = say(
                "{what} (injected fault: {faults}).", what=summary.rstrip(".。"), faults=", ".join(faults)
            )
        return Finding(
            kind=kind,
            severity=severity,
            step=step.number if step else None,
            summary=summary,
            evidence=excerpt(evidence, _EVIDENCE_CHARS),
            suggestion=suggestion,
            message_index=step.message_index if step else None,
        )

    @cached_property
    def failures(self) -> dict[int, str]:
        """Why each failed step failed, by number. A call that a budget refused was never at fault."""
        return {
            step.number: failure
            for step in self.run.steps
            if (failure := failure_of(step)) and not (step.error and step.error.type == "BudgetStop")
        }

    @cached_property
    def unrecovered(self) -> set[int]:
        return (
            {step.number for step in unrecovered_steps(self.run, self.failures)} if self.failures else set()
        )

    @cached_property
    def replies(self) -> list[Line]:
        """What the model said in words and without calling a tool: to the user, or to another agent."""
        return [
            line
            for line in self.run.transcript
            if line.step
            and line.message.role == "assistant"
            and line.message.text
            and not line.message.tool_calls
        ]

    @property
    def last_reply(self) -> Line | None:
        """The words with which the run ended, if it did end with the model's."""
        is_last = self.replies and self.run.transcript[-1] is self.replies[-1]
        return self.replies[-1] if is_last and self.run.status not in ("running", "paused") else None

    @cached_property
    def reply_after(self) -> dict[int, Line]:
        """For each step, by number, the first of `replies` that follows it."""
        following: dict[int, Line] = {}
        for reply in self.replies:
            following |= dict.fromkeys(range(len(following) + 1, reply.step or 0), reply)
        return following

    @cached_property
    def rounds(self) -> list[tuple[list[Step], str]]:
        """Each stretch of tool calls, with the reply that follows it."""
        answered = (
            step for step in self.tool_steps if step.number in self.reply_after and step.status != "cancelled"
        )
        stretches = groupby(answered, lambda step: self.reply_after[step.number])
        return [(list(calls), reply.message.text) for reply, calls in stretches]

    @cached_property
    def user_turns(self) -> dict[int, int]:
        """For each step, by number, how many times the user had spoken when it began."""
        spoken, at_step = 0, {}
        for line in self.run.transcript:
            spoken += line.message.role == "user"
            if line.step:
                at_step[line.step] = spoken
        spoken = 0
        return {step.number: (spoken := at_step.get(step.number, spoken)) for step in self.run.steps}

    @cached_property
    def requests(self) -> list[Message]:
        """What the user said, in order."""
        return [line.message for line in self.run.transcript if line.message.role == "user"]

    def request_before(self, number: int) -> str:
        """The user's last words before a step."""
        turn = self.user_turns[number]
        return self.requests[turn - 1].text if turn else ""

    @cached_property
    def observations(self) -> list[Observation]:
        found, asker = [], None
        for line in self.run.transcript:
            if line.message.role == "assistant":
                asker = self.step(line.step)
            elif line.message.role == "tool" and line.step is None and asker:
                found.append(Observation(asker, line.message, reported_failure(line.message.text)))
        return found

    @cached_property
    def offered_tools(self) -> Sequence[ToolSchema]:
        """The tools of the last request that had any. Many transcripts leave them out."""
        prompts = (step.prompt for step in reversed(self.chat_steps) if step.prompt)
        return next((prompt.tools for prompt in prompts if prompt.tools), ())

    @cached_property
    def grown_part(self) -> str:
        """The part of the prompt that grew most, in words."""
        if not self.has_content or (part := largest_growth(self.chat_steps)) is None:
            return say("the history")
        return say(PART_NAMES.get(part, TOOL_PART_NAME), tool=part.removeprefix(TOOL))

    @property
    def hit_turn_limit(self) -> bool:
        reasons = (note.attrs.get("reason") for note, _ in self.notes("agent.stopped"))
        return "turn_limit" in reasons or bool(self.run.error and self.run.error.type in _TURN_LIMIT_ERRORS)

    @cached_property
    def has_tools(self) -> bool:
        """A model with no tools has only what it knows, so nothing that it says needs a source."""
        system = (line.message.text for line in self.run.transcript if line.message.role == "system")
        return bool(self.tool_steps or self.offered_tools) or any(map(_MENTIONS_TOOLS.is_in, system))

    @cached_property
    def saw_everything(self) -> bool:
        """Whether the recording holds all that the model read, so that absence from it means something."""
        return (
            self.has_content
            and not any(note.type == "recording.gap" for note in self.run.notes)
            and not self.run.attrs.get("dropped_attributes")
            and all(map(_carries_its_context, self.chat_steps))
            and not any(
                line.message.media or any(call.hosted for call in line.message.tool_calls)
                for line in self.run.transcript
            )
        )

    @cached_property
    def unsourced(self) -> list[Unsourced]:
        """The ids and figures that the model wrote and had not been given."""
        return trace_values(self.run) if self.has_tools and self.saw_everything else []

    @cached_property
    def _calls_by_turn(self) -> dict[int, list[Step]]:
        calls = defaultdict(list)
        for step in self.tool_steps:
            calls[self.user_turns[step.number]].append(step)
        return calls

    @cached_property
    def _by_id(self) -> dict[str, Step]:
        return {step.id: step for step in self.run.steps}


def _carries_its_context(step: Step) -> bool:
    protocol = PROTOCOLS.get(step.attrs.get("protocol", "function"))
    if step.prompt is None or protocol is None or not step.prompt.messages.windows:
        return False
    return not protocol.continues(step.prompt.params)
