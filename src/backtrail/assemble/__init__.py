"""From events to a `Run`. Pure, and the only way that a run is ever made."""

from backtrail.assemble.run import assemble

__all__ = ["assemble"]
