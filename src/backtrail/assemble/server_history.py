"""Puts back the history that a provider keeps on its server, and that a request only points to."""

from typing import NamedTuple

from backtrail.model.messages import History, Message, Prompt
from backtrail.model.run import Run
from backtrail.providers import PROTOCOLS


class _Held(NamedTuple):
    """What the server holds after a reply: the first `length` of `messages`, which later turns share."""

    messages: list[Message]
    length: int
    prompt: Prompt
    size: int


def stitch_history(run: Run) -> None:
    calls = [
        (step, step.prompt, PROTOCOLS[name])
        for step in run.llm_steps
        if step.prompt and (name := step.attrs.get("protocol", "")) in PROTOCOLS
    ]
    wanted = {protocol.continues(prompt.params) for _, prompt, protocol in calls} - {None}
    held: dict[str | None, _Held] = {}
    for step, prompt, protocol in calls if wanted else ():
        earlier = held.get(protocol.continues(prompt.params)) or _Held([], 0, prompt, 0)
        keys = wanted & {step.reply.id if step.reply else None, protocol.conversation(prompt.params)}
        if not (earlier.length or keys):
            continue
        sent = list(prompt.messages)
        # Responses' `instructions` hold for one request only, and come before the history.
        opening = int(not protocol.keeps_instructions and bool(sent) and sent[0].role == "system")
        instructions, added = sent[:opening], sent[opening:]
        if earlier.length:
            before = History([(earlier.messages, range(earlier.length))])
            prompt.messages = History.of(instructions) + before + History.of(added)
            prompt.size += earlier.size
            if protocol.keeps_instructions:
                _inherit(prompt, earlier.prompt)
        if keys and step.reply and step.status == "ok":
            held |= dict.fromkeys(keys, _extended(earlier, prompt, [*added, step.reply.message]))


def _inherit(prompt: Prompt, earlier: Prompt) -> None:
    prompt.prompt_hash = earlier.prompt_hash
    if not prompt.tools:
        prompt.tools, prompt.schema_hash = earlier.tools, earlier.schema_hash


def _extended(earlier: _Held, prompt: Prompt, added: list[Message]) -> _Held:
    # The usual chain grows one list; a branch from an earlier reply copies it.
    is_latest = len(earlier.messages) == earlier.length
    messages = earlier.messages if is_latest else earlier.messages[: earlier.length]
    messages += added
    return _Held(messages, len(messages), prompt, earlier.size + sum(message.size for message in added))
