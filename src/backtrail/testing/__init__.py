"""For your tests: replays of pinned runs, and assertions on any run."""

from backtrail.replay.in_process import Replay, replay_call, replaying
from backtrail.testing.assertions import (
    assert_cost_under,
    assert_no_high_findings,
    assert_tool_called,
    assert_tool_not_called,
    assert_tool_order,
)
from backtrail.testing.pinned import Replayed, replay_agent, replay_command

__all__ = [
    "Replay",
    "Replayed",
    "assert_cost_under",
    "assert_no_high_findings",
    "assert_tool_called",
    "assert_tool_not_called",
    "assert_tool_order",
    "replay_agent",
    "replay_call",
    "replay_command",
    "replaying",
]
