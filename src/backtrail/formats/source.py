"""A file as a stream of records, whatever its compression and layout."""

import io
import json
import os
import re
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import IO, NamedTuple, cast

from msgspec import DecodeError, Raw

from backtrail.errors import BacktrailError
from backtrail.formats.limits import MAX_DOCUMENT_BYTES, TooLargeError, checked_json

_GZIP_MAGIC = b"\x1f\x8b"
_BOM = b"\xef\xbb\xbf"
_HEAD_BYTES = 512
_HEAD_LINES = 100
_TOO_LARGE = (
    f"it has a line or a document of over {MAX_DOCUMENT_BYTES // 2**20} MiB. "
    "Write it as JSON Lines, with one run or request a line"
)
UNREADABLE = (EOFError, OSError, zlib.error)
"""What reading raises when a file is cut short or corrupt."""

Report = Callable[[str, str], None]
"""Takes the place of a problem in a file, and its cause."""


class Record(NamedTuple):
    place: str
    data: Raw


class Source:
    def __init__(self, file: IO[bytes]) -> None:
        # Not `seekable`, which on Windows is true of pipes too.
        self._file = file if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else io.BytesIO(_bounded(file))
        if self._peek().startswith(_GZIP_MAGIC):
            import gzip

            self._file = cast(IO[bytes], gzip.GzipFile(fileobj=self._file))
        self.is_protobuf = _is_protobuf(self._peek())

    def lines(self) -> Iterator[tuple[int, bytes]]:
        """Each line that is not blank, with its number."""
        for number, line in enumerate(self._every_line(), 1):
            # Files that were joined with `cat` can have a byte order mark on any line.
            if (line := line.removeprefix(_BOM)) and not line.isspace():
                yield number, line

    def records(self, report: Report) -> Iterator[Record]:
        """The one document of a JSON file, or each good line of a JSON Lines file."""
        lines = self.lines()
        number, line = next(lines, (0, b""))
        if not line:
            raise BacktrailError("it is empty")
        try:
            first = _json(line)
        except ValueError:
            if (document := self._document()) is not None:
                yield Record("", document)
                return
            lines = self.lines()
        else:
            yield Record(f"line {number}", first)
        for number, line in lines:
            try:
                data = _json(line)
            except ValueError as error:
                report(f"line {number}", str(error))
            else:
                yield Record(f"line {number}", data)

    def protobuf_messages(self) -> Iterator[Record]:
        """One whole message or, as the OpenTelemetry Collector writes them, each after its length."""
        if self._peek().startswith(b"\n"):
            yield Record("", Raw(_bounded(self._file)))
            return
        for number, prefix in enumerate(iter(lambda: self._file.read(4), b""), 1):
            if (size := int.from_bytes(prefix)) > MAX_DOCUMENT_BYTES:
                raise TooLargeError(_TOO_LARGE)
            yield Record(f"message {number}", Raw(self._file.read(size)))

    def _every_line(self) -> Iterator[bytes]:
        self._file.seek(0)
        while line := self._file.readline(MAX_DOCUMENT_BYTES + 1):
            if len(line) > MAX_DOCUMENT_BYTES:
                raise TooLargeError(_TOO_LARGE)
            yield from io.BytesIO(_with_line_feeds(line)) if b"\r" in line else (line,)

    def _document(self) -> Raw | None:
        """The whole file as one value, or `None` if it is JSON Lines that starts with a bad line."""
        self._file.seek(0)
        try:
            return _json(data := _bounded(self._file).removeprefix(_BOM))
        except (TooLargeError, ValueError) as error:
            if self._has_whole_line():
                return None
            if not (offset := re.search(r"\(byte (\d+)\)", str(error))):
                raise BacktrailError(str(error)) from None
            line = _with_line_feeds(data[: int(offset[1])]).count(b"\n") + 1
            raise BacktrailError(f"line {line}: {error}") from None

    def _has_whole_line(self) -> bool:
        for _, line in islice(self.lines(), _HEAD_LINES):
            with suppress(ValueError):
                if line.startswith((b"{", b"[")) and _json(line):
                    return True
        return False

    def _peek(self) -> bytes:
        self._file.seek(0)
        head = self._file.read(_HEAD_BYTES)
        self._file.seek(0)
        return head


def _json(data: bytes) -> Raw:
    try:
        return checked_json(data)
    except DecodeError:
        # Python's own `json` writes these two, though they are not JSON. They become text.
        if b"NaN" in data or b"Infinity" in data:
            with suppress(ValueError):
                return checked_json(json.dumps(json.loads(data, parse_constant=str)).encode())
        raise


def _with_line_feeds(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _is_protobuf(head: bytes) -> bool:
    """A request opens with the tag of its first field, a line feed, and holds bytes that text never does."""
    opens = head[:1] == b"\n" or (head[:1] < b"\x09" and head[4:5] == b"\n")
    return opens and re.search(rb"[\x01-\x08\x0e-\x1f]", head) is not None


def _bounded(file: IO[bytes]) -> bytes:
    data = file.read(MAX_DOCUMENT_BYTES + 1)
    if len(data) > MAX_DOCUMENT_BYTES:
        raise TooLargeError(_TOO_LARGE)
    return data
