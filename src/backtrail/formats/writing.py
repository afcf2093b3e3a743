"""The formats that a run can be exported in."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from backtrail.model.findings import Diagnosis
    from backtrail.model.run import Run

FORMATS = ("jsonl", "otlp", "chat", "atif")


def write(run: "Run", format_name: str, diagnose: "Callable[[Run], Diagnosis]") -> Iterator[bytes]:
    """Whole lines, so that the output for several runs is JSON Lines."""
    from backtrail.formats import atif_export, chat_export, jsonl
    from backtrail.formats.traces import encode, outgoing

    if format_name == "otlp":
        for spans in encode.in_requests(outgoing.spans_of(run, diagnose)):
            yield encode.as_json(spans) + b"\n"
    else:
        yield {"jsonl": jsonl, "chat": chat_export, "atif": atif_export}[format_name].write(run)
