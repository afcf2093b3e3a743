"""Keeps images and the like from the scanner: on random text RE2 is ten times slower, and finds nothing."""

_STRIDE_BYTES = 16_384
_SAMPLE_BYTES = 256
_ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="


def without_media(data: bytes) -> bytes:
    """JSON of the same length, with blanks for each long string or data URL that is all base64."""
    parts: list[bytes] = []
    done, probe = 0, _STRIDE_BYTES
    while probe < len(data):
        if _is_base64(data[probe : probe + _SAMPLE_BYTES]):
            quote, end = data.rfind(b'"', 0, probe), data.find(b'"', probe)
            start = max(quote, data.find(b",", quote, probe)) + 1
            if _is_base64(data[start:end]):
                parts += [data[done:start], b" " * (end - start)]
                done = end
            probe = max(probe, end)
        probe += _STRIDE_BYTES
    return b"".join([*parts, data[done:]]) if parts else data


def _is_base64(text: bytes) -> bool:
    """Padding and hexadecimal are of the same alphabet, but have none of its signs."""
    return b"/" in text and not text.translate(None, _ALPHABET)
