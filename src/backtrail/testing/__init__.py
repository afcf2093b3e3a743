"""For your tests: replays of pinned runs, and assertions on any run."""

from backtrail.testing.assertions import (
    assert_cost_under,
    assert_no_high_findings,
    assert_tool_called,
    assert_tool_not_called,
    assert_tool_order,
)
from backtrail.testing.pinned import Replayed, replay_agent, replay_command

__all__ = [
    "Replayed",
    "assert_cost_under",
    "assert_no_high_findings",
    "assert_tool_called",
    "assert_tool_not_called",
    "assert_tool_order",
    "replay_agent",
    "replay_command",
]
