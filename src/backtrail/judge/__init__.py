"""A model's opinion of a run. It goes over the network, so nothing calls it unless the user asks."""

from backtrail.judge.client import ChatClient
from backtrail.judge.opinion import Opinion, judge_run

__all__ = ["ChatClient", "Opinion", "judge_run"]
