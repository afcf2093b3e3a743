"""Prometheus metrics. Those of runs are read from the store, so they cover all runs and outlive restarts."""

from collections.abc import Iterator
from typing import NamedTuple

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.responses import Response

from backtrail.analysis.stats_model import Figures
from backtrail.server.bodies import Uploads
from backtrail.server.fleet import loss_metrics
from backtrail.server.indexer import BURST_RUNS
from backtrail.server.receiver import Receiver
from backtrail.store.base import RunQuery
from backtrail.store.tallies import tally
from backtrail.workspace import Workspace

_MAX_LABEL_VALUES = 200
"""Senders choose the names of agents, models and tools, and each name is a time series."""
_BUCKETS_S = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, float("inf"))
_ENDINGS = ("ok", "degraded", "paused", "failed", "crashed")
_CATCH_UP_S = 2


class _Subject(NamedTuple):
    dimension: str
    label: str
    counters: dict[str, str]
    """What each of the store's sums means."""


_CALLS = {"calls": "Calls", "errors": "Calls that failed", "retries": "Attempts after the first"}
_COST = {"cost_usd": "Known cost in US dollars"}
_TOKENS = {
    "input_tokens": "Prompt tokens, cached ones included",
    "output_tokens": "Reply tokens, reasoning included",
}
_SUBJECTS = {
    "run": _Subject("name", "agent", _TOKENS | _COST),
    "model": _Subject("model", "model", _CALLS | _TOKENS | _COST),
    "tool": _Subject("tool", "tool", _CALLS),
}


def exposition(workspace: Workspace, receiver: Receiver, uploads: Uploads) -> Response:
    return Response(generate_latest(_Metrics(workspace, receiver, uploads)), media_type=CONTENT_TYPE_LATEST)


class _Metrics(Collector):
    def __init__(self, workspace: Workspace, receiver: Receiver, uploads: Uploads) -> None:
        self._workspace = workspace
        self._receiver = receiver
        self._uploads = uploads

    def collect(self) -> Iterator[Metric]:
        store = self._workspace.store
        if (unindexed := self._workspace.indexer.backlog()) <= BURST_RUNS:
            unindexed = self._workspace.sync(within_s=_CATCH_UP_S)
        dimensions = [subject.dimension for subject in _SUBJECTS.values()]
        groups = tally(store, RunQuery(limit=None), dimensions).groups
        yield _runs(_busiest(groups["name"]))
        for name, subject in _SUBJECTS.items():
            yield from _of_subject(name, subject, _busiest(groups[subject.dimension]))
        yield from loss_metrics(self._workspace)
        receiver = self._receiver
        yield CounterMetricFamily("backtrail_received_spans", "New spans stored", receiver.stored_spans)
        yield CounterMetricFamily(
            "backtrail_rejected_records", "Invalid spans and logs", receiver.rejected_records
        )
        yield GaugeMetricFamily(
            "backtrail_waiting_requests", "Uploads in line", self._uploads.waiting_requests
        )
        yield GaugeMetricFamily("backtrail_unindexed_runs", "Runs not yet fully in these figures", unindexed)


def _busiest(groups: dict[str, Figures]) -> dict[str, Figures]:
    ranked = sorted(groups.items(), key=lambda group: -group[1].sums.get("runs", 0))
    return dict(ranked[:_MAX_LABEL_VALUES])


def _runs(agents: dict[str, Figures]) -> Metric:
    runs = CounterMetricFamily("backtrail_runs", "Runs that have ended", labels=["agent", "status"])
    for agent, figures in agents.items():
        for status in _ENDINGS:
            runs.add_metric([agent, status], figures.sums.get(status, 0))
    return runs


def _of_subject(name: str, subject: _Subject, groups: dict[str, Figures]) -> Iterator[Metric]:
    for figure, meaning in subject.counters.items():
        counter = CounterMetricFamily(f"backtrail_{name}_{figure}", meaning, labels=[subject.label])
        for key, figures in groups.items():
            counter.add_metric([key], figures.sums.get(figure, 0))
        yield counter
    latency = HistogramMetricFamily(f"backtrail_{name}_duration_seconds", "Latency", labels=[subject.label])
    for key, figures in groups.items():
        counts = figures.spreads.get("duration_ms", {}).items()
        buckets = [
            (str(bound).replace("inf", "+Inf"), sum(count for ms, count in counts if ms <= bound * 1000))
            for bound in _BUCKETS_S
        ]
        latency.add_metric([key], buckets, figures.sums.get("duration_ms", 0) / 1000)
    yield latency
