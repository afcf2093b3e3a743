import json
import random
import time

import pytest
from msgspec import to_builtins
from msgspec.structs import replace

from backtrail.analysis.stats_runs import calls_from, calls_that, runs_against
from backtrail.analysis.stats_slo import parse_slo
from backtrail.errors import BacktrailError
from backtrail.settings import Price
from backtrail.store import tallies
from backtrail.workspace import retention
from tests.store.runs import DAY_S, EVERYTHING, Script, add, listed

GROUPINGS = ("tool", "model", "prompt", "schema", "finding", "tag", "name", "day")
PRICES = {"gpt-4o-mini": Price(input=1, output=10)}


def mixed_runs():
    degraded = Script().llm(ms=100).tool("map", errors=["Timeout"] * 2, output=None, backoff_ms=400)
    degraded.emit("degrade.used", {"reason": "Timeout"}, "guess", span=degraded.events[-1].span_id)
    return [
        Script(tags=["prod"], days_ago=2).llm(system="Be brief.", ms=950).tool().end(),
        Script()
        .llm(ms=1000)
        .tool("map", errors=["Timeout"], backoff_ms=100)
        .tool(output={"success": False})
        .end(),
        degraded.end(),
        Script("other")
        .llm(ms=4000, model="house")
        .emit("agent.stopped", {"reason": "turn_limit"})
        .end("failed"),
        Script(),
        Script(origin="replay").llm().tool(errors=["Timeout"], output=None).end("failed"),
    ]


def test_the_figures_of_a_few_known_runs(reopen):
    workspace = reopen(prices=PRICES)
    add(workspace, *mixed_runs())

    stats = workspace.stats(EVERYTHING, GROUPINGS)

    overall = stats.overall
    assert (overall.runs, overall.success_rate, overall.turn_limit_hits) == (5, 0.75, 1)
    assert (overall.cost_usd, overall.unpriced_steps, overall.input_tokens) == (0.006, 1, 4000)
    assert (overall.retries, overall.fallbacks, overall.llm_calls, overall.tool_calls) == (2, 1, 4, 4)
    # The runs last 600, 1,000, 1,250 and 4,000 ms.
    assert (overall.duration_ms.p50, overall.duration_ms.p95) == pytest.approx((1125, 3587.5), abs=0.01)
    assert [(t.key, t.calls, t.error_rate, t.errors_by_type) for t in stats.call_groups["tool"]] == [
        ("map", 2, 0.5, {"Timeout": 1}),
        ("search", 2, 0.5, {"ReportedFailure": 1}),
    ]
    timeouts = stats.errors[0]
    assert (timeouts.type, timeouts.runs, timeouts.retries, timeouts.mean_backoff_ms) == (
        "Timeout",
        2,
        2,
        250,
    )
    assert [(m.key, m.cost_usd) for m in stats.call_groups["model"]] == [
        ("gpt-4o-mini", 0.006),
        ("house", None),
    ]
    assert stats.exact


def test_every_figure_leads_to_its_runs(workspace):
    served = Script(origin="fork").llm(served_from="1").tool(served_from="2").end()
    add(workspace, *mixed_runs(), served)

    stats = workspace.stats(EVERYTHING, GROUPINGS)

    groups = [g for by in (*stats.run_groups.values(), *stats.call_groups.values(), stats.errors) for g in by]
    assert len(groups) > 12
    for group in groups:
        assert len(listed(workspace, **group.filter)) == group.runs, group.filter
    assert [len(listed(workspace, note=n)) for n in ("retry.scheduled", "degrade.used", "turn_limit")] == [
        2,
        1,
        1,
    ]


def test_each_figure_of_a_tool_and_each_objective_leads_to_its_runs(workspace):
    _, retried, degraded, failed, _, _ = add(workspace, *mixed_runs())
    (crashed,) = add(workspace, Script().llm(ms=10).end("crashed"))
    stats = workspace.stats(EVERYTHING, ["tool", "model"], slos=["success>99%", "tool_errors<1%"])
    route, mini = stats.call_groups["tool"][0], stats.call_groups["model"][0]

    def runs(filters):
        return set(listed(workspace, **filters))

    assert runs(calls_that(route, "failed")) == runs(calls_that(route, "fallback")) == {degraded}
    assert runs(calls_that(route, "retried")) == {retried, degraded}
    assert runs(calls_from(mini, mini.duration_ms.p95, stats) | {"tool": "search"}) == {retried}
    assert [runs(runs_against(slo, stats)) for slo in stats.slos] == [{failed, crashed}, {retried, degraded}]


def test_a_limit_counts_exactly_the_newest_runs(workspace):
    add(workspace, *(Script(at=int(time.time())).end() for _ in range(4)), Script(days_ago=40).end())
    retention.prune(workspace, retention.plan(workspace))

    counted = [workspace.stats(replace(EVERYTHING, limit=limit)).overall.runs for limit in (2, 10, None)]

    assert counted == [2, 4, 5]


def test_no_objective_is_judged_on_the_failures_that_pruning_kept(workspace):
    statuses = ["ok"] * 9 + ["failed"]
    add(workspace, *(Script(days_ago=40, tags=["prod"]).end(status) for status in statuses))
    retention.prune(workspace, retention.plan(workspace))

    whole, tagged = (
        workspace.stats(replace(EVERYTHING, tags=t), slos=["success>80%"]) for t in ([], ["prod"])
    )

    assert (whole.slos[0].met, whole.omitted_runs) == (True, 0)
    assert (tagged.slos[0].met, tagged.omitted_runs) == (None, 9)


def test_served_steps_add_nothing_to_what_was_spent(reopen):
    workspace = reopen(prices=PRICES)
    partly = Script(origin="fork").llm(served_from="1").tool(served_from="2").llm().end()
    add(workspace, partly, Script(origin="fork").llm(served_from="1").end())

    stats = workspace.stats(EVERYTHING, ["tool", "model"])

    assert (stats.overall.cost_usd, stats.overall.input_tokens) == (0.002, 1000)
    assert [(model.calls, model.cost_usd) for model in stats.call_groups["model"]] == [(1, 0.002)]
    assert stats.call_groups["tool"] == []


def test_daily_tallies_agree_with_the_rows_as_runs_change(workspace, monkeypatch):
    draw = random.Random(3)
    runs = [
        Script(draw.choice("ab"), days_ago=draw.uniform(0, 4), tags=[draw.choice("xxy")])
        .llm(ms=draw.uniform(10, 3000), tokens=(draw.randrange(9000), 5), system=draw.choice("pq"))
        .tool(errors=["Timeout"] * draw.randrange(2))
        .end(draw.choice(["ok", "failed"]))
        for _ in range(40)
    ]
    workspace.add(event for run in runs for event in run.events[:3])
    workspace.sync()
    workspace.store.tallied()
    add(workspace, *runs)
    now = max(run.now for run in runs)
    windows = [
        {},
        {"name": "a", "since": now - 2.6 * DAY_S, "until": now - 0.3 * DAY_S},
        {"since": now - 9000},
        # On SQLite, the commoner of these is worked out from the other.
        *({"tags": [tag], "since": now - 3.5 * DAY_S} for tag in "xy" if not workspace.settings.store),
    ]

    for window in windows:
        query = replace(EVERYTHING, **window)
        monkeypatch.setattr(tallies, "EXACT_UP_TO_RUNS", 5000)
        exact = workspace.stats(query, ["tool", "tag", "day"], drift=False)
        monkeypatch.setattr(tallies, "EXACT_UP_TO_RUNS", 0)
        tallied = workspace.stats(query, ["tool", "tag", "day"], drift=False)

        assert not tallied.exact
        _assert_same(to_builtins(replace(tallied, exact=True)), to_builtins(exact))


def _assert_same(actual, expected, key=""):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for name in expected:
            _assert_same(actual[name], expected[name], name)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            _assert_same(*pair)
    elif not isinstance(expected, float):
        assert actual == expected, key
    else:
        assert actual == pytest.approx(expected, rel=0.011 if key in ("p50", "p95", "p99") else 1e-6), key


def test_drift_is_named_with_what_changed(workspace):
    draw = random.Random(5)

    def runs(name, system, tokens):
        return [
            Script(name)
            .llm(system=system, tokens=(tokens + draw.randrange(99), 9), ms=draw.lognormvariate(6, 0.5))
            .end()
            for _ in range(15)
        ]

    before, after = runs("drifts", "Be brief.", 1000), runs("drifts", "Be thorough.", 3000)
    add(workspace, *before, *after, *runs("steady", "A", 500), *runs("steady", "B", 500))

    (drift,) = workspace.stats(EVERYTHING).drift

    assert (drift.name, drift.figure, drift.at) == ("drifts", "cost_usd", after[0].events[0].ts)
    assert [change.split()[:2] for change in drift.changed] == [["system", "prompt"], ["input", "tokens"]]


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("p95<2s", ("duration", "p95", "<", 2000)),
        (" P99 ＜ 1,500 ms", ("duration", "p99", "<", 1500)),
        ("p50＜2秒", ("duration", "p50", "<", 2000)),
        ("cost<0.05", ("cost", "mean", "<", 0.05)),
        ("p95_cost <= $.5", ("cost", "p95", "<=", 0.5)),
        ("success_rate≥99.9%", ("success", "mean", ">=", 0.999)),
        ("input_tokens.p50<10k", ("input_tokens", "p50", "<", 10_000)),
    ],
)
def test_objectives_are_read_as_people_type_them(text, read):
    slo = parse_slo(text)

    assert (slo.figure, slo.statistic, slo.comparison, slo.limit) == read


@pytest.mark.parametrize(
    "text", ["p95", "p95<2", "p97<2s", "success>99", "success.p95>0.9", "cost<5s", "cost<0,050", "errors<1"]
)
def test_an_unclear_objective_is_refused(text):
    with pytest.raises(BacktrailError, match="Cannot read the objective"):
        parse_slo(text)


def test_the_command_and_its_exit_codes(project):
    for run in mixed_runs():
        run.write_journal(project.home)

    page = project.cli("stats", "--slo", "p95<4s", "--slo", "tool_errors<=50%").stdout
    broken = project.cli("stats", "--json", "--slo", "p95<2s", code=1)
    unpriced = project.cli("stats", "--slo", "cost<1", code=3)

    assert max(map(len, page.splitlines())) <= 80
    assert all(words in page for words in ("Timeout", "1 turn-limit hit", "1 unpriced model call", "SLO met"))
    assert json.loads(broken.stdout)["slos"][0]["met"] is False
    assert "no price" in unpriced.stderr
    assert [(row["tool"], row["calls"]) for row in project.json("stats", "--by", "tool")] == [
        ("map", 2),
        ("search", 2),
    ]
    assert "prod" in project.cli("stats", "--by", "tag").stdout
