"""Sends stored runs to OTLP endpoints: redacted, at least once, with a cursor for each destination."""

from backtrail.forward.destinations import destinations_of as check
from backtrail.forward.forwarder import Forwarder

__all__ = ["Forwarder", "check"]
