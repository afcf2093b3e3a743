"""Gives a call that ran in the background the reply that the program fetched later."""

from contextlib import suppress

import msgspec

from backtrail.model.run import Run
from backtrail.model.wire import WireResponse
from backtrail.providers import PROTOCOLS
from backtrail.providers.protocol import MALFORMED


def fetch_background_replies(run: Run) -> None:
    waiting = {
        f"/responses/{step.reply.id}": step
        for step in run.llm_steps
        if step.reply and not step.reply.finish_reason and step.attrs.get("protocol") == "openai.responses"
    }
    for call in run.io_calls if waiting else ():
        _, resource, rest = call.attrs.get("path", "").removesuffix("/cancel").rpartition("/responses/")
        step, end = waiting.get(resource + rest), call.attempts[-1].end
        if not (step and end and call.status == "ok" and end.attrs.get("body") == "wire"):
            continue
        protocol = PROTOCOLS["openai.responses"]
        with suppress(*MALFORMED):
            reply = protocol.read_reply(protocol.body_of(msgspec.json.decode(end.body, type=WireResponse)))
            if reply.finish_reason:
                step.reply, step.usage, step.incomplete = reply, reply.usage, False
