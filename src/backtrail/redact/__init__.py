"""The one redactor, applied before anything is written."""

from backtrail.redact.redactor import Redactor
from backtrail.redact.stand_ins import SECRET_KINDS, StandIn, find_stand_ins

__all__ = ["SECRET_KINDS", "Redactor", "StandIn", "find_stand_ins"]
