"""Integrations. Each is one file that adapts a library to the seam, and loads when that library does."""

from backtrail.capture.registry import install_hooks

__all__ = ["install_hooks"]
