"""What analysis says of a run."""

from typing import Literal

import msgspec

Severity = Literal["high", "medium", "low"]
Health = Literal["healthy", "unhealthy"]


class Finding(msgspec.Struct, kw_only=True):
    kind: str
    severity: Severity
    step: int | None
    summary: str
    """One plain sentence: what is wrong."""
    evidence: str
    """Quoted from the run."""
    suggestion: str
    message_index: int | None = None


class Suspect(msgspec.Struct, kw_only=True):
    step: int | None
    reason: str
    message_index: int | None = None


class Usual(msgspec.Struct, kw_only=True):
    """What an agent's earlier runs were like: the 95th percentile of each figure."""

    runs: int
    tokens: float | None
    llm_calls: float
    slowest_llm_call_ms: float | None


class Diagnosis(msgspec.Struct, kw_only=True):
    story: str = ""
    """What failed, where it began, how it spread, and where the time and money went."""
    findings: list[Finding] = []
    """Gravest first."""
    suspects: list[Suspect] = []
    """Likeliest first."""

    @property
    def health(self) -> Health:
        return "unhealthy" if any(finding.severity == "high" for finding in self.findings) else "healthy"
