"""What a multipart upload holds, so that replay can tell a changed one from the recorded one."""

from typing import Any

from xxhash import xxh3_128

from backtrail.jsontext import dumps


def describe_form(stream: Any) -> bytes | None:
    """The fields of httpx's multipart stream as JSON, or `None` for any other stream.

    A file is known by a hash of its content. Its name and the boundary are left out: both are often random.
    """
    try:
        return dumps([{field.name: _content(field)} for field in stream.fields])
    except (AttributeError, OSError, ValueError):
        return None


def _content(field: Any) -> str | None:
    if not hasattr(field, "file"):
        return str(field.value)
    # httpx rewinds a file before it sends it. One that cannot be rewound is only the client's to read.
    if not isinstance(field.file, str | bytes) and not field.file.seekable():
        return None
    digest = xxh3_128()
    for chunk in field.render_data():
        digest.update(chunk)
    return f"file {digest.hexdigest()}"
