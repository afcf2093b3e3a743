"""Files in and out. Every reader yields events, so that every run is assembled the same way."""

from backtrail.formats.reading import read_batches, read_file

__all__ = ["read_batches", "read_file"]
