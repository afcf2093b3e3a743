"""The formats that a run can be exported in."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from backtrail.model.findings import Diagnosis
    from backtrail.model.run import Run

Diagnose = Callable[["Run"], "Diagnosis"]
Writer = Callable[["Run", Diagnose], Iterable[bytes]]


def _jsonl(run: "Run", _: Diagnose) -> Iterator[bytes]:
    from backtrail.formats import jsonl

    yield jsonl.write(run)


def _otlp(run: "Run", diagnose: Diagnose) -> Iterator[bytes]:
    from backtrail.formats.traces import encode, outgoing

    for spans in encode.in_requests(outgoing.spans_of(run, diagnose)):
        yield encode.as_json(spans) + b"\n"


def _chat(run: "Run", _: Diagnose) -> Iterator[bytes]:
    from backtrail.formats import chat_export

    yield chat_export.write(run)


def _atif(run: "Run", _: Diagnose) -> Iterator[bytes]:
    from backtrail.formats import atif_export

    yield atif_export.write(run)


WRITERS: dict[str, Writer] = {"jsonl": _jsonl, "otlp": _otlp, "chat": _chat, "atif": _atif}
"""Each writes whole lines, so that the output for several runs is JSON Lines."""
