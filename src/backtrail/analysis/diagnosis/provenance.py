"""The ids and figures that a model wrote and had not been given, found in one pass over the conversation."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from backtrail.analysis.diagnosis.actions import AMOUNT_KEY, leaves, spelled
from backtrail.analysis.diagnosis.figures import Figure, figures_in
from backtrail.analysis.diagnosis.language import say
from backtrail.analysis.diagnosis.seen import Seen, Support
from backtrail.analysis.wording import Phrase, sentence_at
from backtrail.jsontext import as_text
from backtrail.model.messages import Message, ToolCall
from backtrail.model.run import Run
from backtrail.redact.stand_ins import find_stand_ins

_LONGEST_ID = 64
_ID = re.compile(r"#?(?=[\w-]*\d{3}|(?:[\w-]*\d[A-Za-z]){2}|[A-Z]*\d[A-Z\d]*$)[\w-]{5,}", re.ASCII)
_DATE_OR_MEASURE = re.compile(
    r"\d{4}-?[01]\d(-?[0-3]\d|$)(T.*)?|\d\d-\d\d-\d{4}|\d{4}-?[QWH]\d\d?|\d+[a-z]{1,3}"
)
_NAMED_ID = re.compile(
    r"(?:\b(?:ID|id|[Nn]umber|[Nn]o\.|[Cc]ode|[Rr]eference)|号|號)(?: is|是|为|為)?[ :：*`]{0,6}"
    r"(#?[\w-]{5,64})(?![\w@.-]*@)",
    re.ASCII,
)
_CODE = re.compile(r"```.*?(?:```|$)", re.DOTALL)
_LINK = re.compile(r"(https?://[\w.:-]+)(/[\w./%~+-]*[\w-])?[!-~]*", re.ASCII)
_PLACEHOLDER = re.compile(
    r"(?i)<\w+[_ ][\w ]+>|\{\{? ?\w+_\w+ ?\}?\}|\[(?:your|insert) [\w ]+\]"
    r"|your[_-][\w-]*(?:id|key|name|email|number)"
)
_LIST_MARKER = re.compile(r"(?m)^[ *#-]{0,8}\d\d?[.)、](?!\d)")
_TERMS = 3
_LARGEST_COUNT = 12
"""A smaller `amount` may well be a number of things."""
_DOUBTFUL = ("possible", "none")
_ID_KEY = re.compile(r"(?i:(?:^|_)(?:ids?|no|number|code|sku|ref)$)|[a-z]Ids?$|号$|號$")
_NOT_A_CLAIM = Phrase(
    r"\b(e\.g|example|such as|format|roughly|approx)|例如|比如",
    r"(\b(like|say|about|around|up to|ending( in| with)?)|约|約|最多|尾号|尾號)"
    r"(\W{1,5}(an? |\w+ (or|and|to) )?|[为為是]?)$",
)
_INLINE_CODE = re.compile(r"`[^`\nA-Za-z=]*[A-Za-z=][^`\n]*`")
_NAMES_THE_NUMBER = Phrase(
    r"(\b(version|port|http|status|code|section|line|page|rfc|iso)"
    r"|版本|端口|状态码|狀態碼|第)[ ,:：是为為]{0,2}$",
    r"(?-i:([a-z] |\p{Han} ?)[A-Z][a-z]+ $)",
)
"""What makes a number a label and not a quantity, as in "port 6379" and "on Python 3.12"."""


class Unsourced(NamedTuple):
    step: int
    """The model step that wrote it."""
    kind: Literal["id", "figure", "link", "placeholder"]
    text: str
    quote: str
    call: ToolCall | None = None
    """The call that it is an argument of. Otherwise it is in the model's words."""
    figure: Figure | None = None
    resembles: str | None = None
    """The id that it seems to be a bad copy of."""
    support: Support = "none"
    operands: int = 0
    """How many numbers the model had been given."""
    workings: int = 0
    """How many figures that do follow from others come before it in the same message."""


def trace_values(run: Run) -> list[Unsourced]:
    seen = Seen()
    seen.add(as_text(run.input or ""))
    found: list[Unsourced] = []
    schemas: set[str | None] = set()
    added = 0
    for line in run.transcript:
        message = line.message
        if message.role != "assistant" or line.step is None:
            seen.add(message.text, is_result=message.role == "tool", is_spoken=message.role == "user")
            continue
        # The program may have reworded a result, or called a tool by itself, before the model read it.
        for step in run.steps[added : line.step]:
            if step.kind == "tool" and not step.inferred:
                seen.add(as_text(step.output), is_result=True)
            elif step.prompt and step.prompt.tools and step.prompt.schema_hash not in schemas:
                schemas.add(step.prompt.schema_hash)
                seen.add(as_text(step.prompt.tools))
        added = max(added, line.step)
        found += [*_in_words(message, line.step, seen), *_in_calls(message, line.step, seen)]
        if seen.is_exhausted:
            break
    # A figure that could have been worked out, and that a later result bears out, was worked out.
    return [
        value
        for value in found
        if not (value.figure and value.support == "possible" and value.figure.value in seen.numbers())
    ]


def listed(values: Sequence[Unsourced]) -> str:
    first = say(", ").join(f"“{value.text}”" for value in values[:3])
    return say("{values} and {n} more", values=first, n=len(values) - 3) if len(values) > 3 else first


def _in_words(message: Message, step: int, seen: Seen) -> Iterator[Unsourced]:
    if not message.text:
        return
    prose = _CODE.sub(" ", message.text)
    for link in _LINK.finditer(prose):
        # A site that the model had not been shown is one that it may know by heart.
        if link[2] and not seen.has_text(link[2]) and seen.has_text(link[1]):
            yield Unsourced(step, "link", link[1] + link[2], sentence_at(prose, *link.span()))
    text = _LINK.sub(" ", prose)
    if not (figures := list(figures_in(text))) and not _NAMED_ID.search(text):
        return
    not_figures = [range(stand_in.start, stand_in.end) for stand_in in find_stand_ins(text)]
    not_figures += [
        range(*hit.span()) for form in (_INLINE_CODE, _LIST_MARKER) for hit in form.finditer(text)
    ]
    for hit in _NAMED_ID.finditer(text):
        if _is_id(hit[1]):
            not_figures.append(range(*hit.span(1)))
            if _is_claim(text, hit.start()) and _is_unseen(hit[1], seen):
                quote = sentence_at(text, *hit.span())
                yield Unsourced(step, "id", hit[1], quote, resembles=seen.nearest_id(hit[1]))
    taken = {position for span in not_figures for position in span}
    workings = 0
    for index, figure in enumerate(figures, 1):
        # Among a few numbers, even a small one that is none of them stands out.
        is_worth_tracing = figure.is_telling or (figure.value > 1 and seen.has_few_numbers())
        support = (
            seen.support_for(figure, figures[index : index + _TERMS])
            if is_worth_tracing and figure.start not in taken
            else "given"
        )
        if support in _DOUBTFUL and _is_claim(text, figure.start) and not _is_label(text, figure):
            quote = sentence_at(text, figure.start, figure.start + len(figure.text))
            yield _figure(step, figure, quote, support, seen)._replace(workings=workings)
        workings += figure.is_telling and support in ("derived", "possible")
        seen.said(figure)


def _in_calls(message: Message, step: int, seen: Seen) -> Iterator[Unsourced]:
    for call in message.tool_calls:
        for key, value in leaves(call.arguments):
            if type(value) not in (str, int, float) or len(text := str(value)) > _LONGEST_ID:
                continue
            is_named_id = bool(_ID_KEY.search(key))
            if _PLACEHOLDER.fullmatch(text) and not seen.has_text(text) and not find_stand_ins(text):
                yield Unsourced(step, "placeholder", text, spelled(call.name, call.arguments), call)
            elif not is_named_id and AMOUNT_KEY.search(key) and (figure := next(figures_in(text), None)):
                money = figure._replace(is_amount=True)
                if (
                    figure.value > _LARGEST_COUNT
                    and money.is_telling
                    and (support := seen.support_for(money)) in _DOUBTFUL
                ):
                    yield _figure(step, figure, spelled(call.name, call.arguments), support, seen, call)
            elif (is_named_id or isinstance(value, str)) and _is_id(text) and _is_unseen(text, seen):
                resembles = seen.nearest_id(text)
                if resembles or is_named_id:
                    quote = spelled(call.name, call.arguments)
                    yield Unsourced(step, "id", text, quote, call, resembles=resembles)


def _figure(
    step: int, figure: Figure, quote: str, support: Support, seen: Seen, call: ToolCall | None = None
) -> Unsourced:
    operands = len(seen.numbers())
    return Unsourced(step, "figure", figure.text, quote, call, figure, support=support, operands=operands)


def _is_claim(text: str, position: int) -> bool:
    """Examples, rough guesses and the last digits of a card claim nothing."""
    return not _NOT_A_CLAIM.is_in(text[max(0, position - 24) : position])


def _is_label(text: str, figure: Figure) -> bool:
    return not figure.is_amount and _NAMES_THE_NUMBER.is_in(text[max(0, figure.start - 24) : figure.start])


def _is_id(text: str) -> bool:
    return bool(_ID.fullmatch(text)) and not _DATE_OR_MEASURE.fullmatch(text)


def _is_unseen(value: str, seen: Seen) -> bool:
    if seen.has_id(value) or find_stand_ins(value):
        return False
    # Two spellings of one phone number can be redacted differently.
    return not (seen.has_stand_ins and value.replace("-", "").isdigit())
