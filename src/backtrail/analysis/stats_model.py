"""The figures that a store adds up, from which statistics are worked out."""

import msgspec


class Figures(msgspec.Struct):
    sums: dict[str, float] = {}
    """`x` is a sum, and `x#` counts the runs or steps in which x is known."""
    spreads: dict[str, dict[float, float]] = {}
    """How often each value of a figure occurs."""


class Tally(msgspec.Struct, kw_only=True):
    groups: dict[str, dict[str, Figures]] = {}
    """By dimension, such as `tool`, and then by key, such as a tool's name."""
    exact: bool = True
    pruned_runs: int = 0
    utc_offset_s: int = 0
