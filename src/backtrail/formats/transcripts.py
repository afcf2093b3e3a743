"""Chat transcripts on their way in."""

from typing import Any

from backtrail.formats import chat
from backtrail.formats.intake import Intake
from backtrail.model.events import Event


def read(transcript: dict[str, Any], intake: Intake) -> list[list[Event]]:
    if not isinstance(transcript["messages"], list) or not transcript["messages"]:
        raise ValueError('"messages" is not a list of messages')
    return [intake.admit(chat.to_events(intake.redact(transcript), intake.name), redacted=True)]
