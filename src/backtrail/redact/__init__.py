"""The one redactor, applied before anything is written."""

from backtrail.redact.redactor import Redactor

__all__ = ["Redactor"]
