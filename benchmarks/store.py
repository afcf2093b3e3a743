"""`ls`, `show`, `why`, `search` and `stats` on a large store, and its size.

    python -m benchmarks.store --store chdb --runs 1000000 --folder DIR

Reading and diagnosing a million runs would take most of an hour. So about a thousand varied runs go through
the whole path, and the rest are copies of them, each with an id, a time and an order number of its own. A
copy is written through the store's ordinary `append` and `index`. A `--folder` is kept, and grown next time.
"""

import argparse
import random
import tempfile
import time
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

from msgspec.structs import replace

from backtrail.model.events import Event, as_body
from backtrail.settings import Settings
from backtrail.store import queries
from backtrail.store.base import RunQuery, Segment
from backtrail.store.entries import Entry
from backtrail.store.interface import DAY_S, Sql
from backtrail.store.segments import from_journal
from backtrail.store.words import words_of
from backtrail.workspace import Workspace
from benchmarks.harness import Row, median_ms, python, report, under

TEMPLATES = 997
BATCH_RUNS = 5000
RUNS_PER_SLOT = 32
"""Of 100 seconds, so that a million runs fill the 37 days for which they are kept."""
FIRST_SLOT = 17_900_000
AGENTS = ("support", "planner", "research")
MODELS = ("gpt-4o-mini", "gpt-4o", "deepseek-chat")
TOOLS = ("search", "orders.get", "refund", "weather", "map.route", "calendar", "crm.update", "calculate")
PHRASE = '"order 退款 order order 退款 退款 order"'

_draw = random.Random(1)
_WORDS = ["order", "退款", *("".join(_draw.choices("abcdefghiklmnoprtuvw", k=6)) for _ in range(20_000))]
_ZIPF = list(accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


def text(words: int) -> str:
    return " ".join(_draw.choices(_WORDS, cum_weights=_ZIPF, k=words))


def run_id_of(number: int) -> str:
    return f"{(number + 1) * 0x9E3779B97F4A7C15 % 2**64:016x}"


def template_events(run_id: str) -> Iterator[Event]:
    """Five model calls that carry a growing history, and five tool calls. It lasts under 100 seconds."""
    now, root = FIRST_SLOT * 100 + _draw.uniform(0, 30), _draw.randbytes(8).hex()
    agent = _draw.randrange(len(AGENTS))

    def event(type: str, span: str, attrs: dict, body=None, metrics=None, after_s: float = 0.0001) -> Event:
        nonlocal now
        now += min(after_s, 6)
        parent = None if span == root else root
        return Event(
            round(now, 6), run_id, run_id * 2, span, parent, type, attrs, metrics or {}, as_body(body)
        )

    labels = {"name": AGENTS[agent], "tags": ["prod"], "user_id": f"u{_draw.randrange(300)}"}
    yield event("run.start", root, labels)
    new = [
        {"role": "system", "text": f"You are {AGENTS[agent]}."},
        {"role": "user", "text": f"#ORDER# {text(25)}"},
    ]
    sent = 0
    for turn in range(5):
        span, tool = _draw.randbytes(8).hex(), _draw.choice(TOOLS)
        yield event("content", root, {"table": "m", "first": sent}, new)
        sent += len(new)
        request = {"messages": {"$bt": "pieces", "table": "m", "ranges": [[0, sent]]}}
        yield event("llm.request", span, {"name": MODELS[agent], "protocol": "native"}, request)
        call = {"name": tool, "arguments": {"query": text(3)}, "id": span}
        reply = {"role": "assistant", "text": text(12), "tool_calls": [call]}
        usage = {
            "input_tokens": _draw.randrange(200, 600) * (turn + 1),
            "output_tokens": _draw.randrange(20, 200),
        }
        yield event(
            "llm.response", span, {"body": "reply"}, {"message": reply}, usage, _draw.lognormvariate(0, 0.6)
        )
        tool_span, result = _draw.randbytes(8).hex(), text(25)
        yield event("tool.call.start", tool_span, {"name": tool, "call_id": span}, call["arguments"])
        if _draw.random() < 0.03:
            failure = {"status": "timeout", "error_type": "TimeoutError"}
            yield event(
                "tool.call.error", tool_span, failure, {"message": (result := "timed out")}, after_s=2
            )
        else:
            yield event("tool.call.end", tool_span, {}, result, after_s=_draw.lognormvariate(-2, 0.8))
        new = [reply, {"role": "tool", "text": result, "tool_call_id": span}]
    yield event("run.end", root, {"status": "failed" if _draw.random() < 0.03 else "ok"})


def make_templates() -> list[tuple[bytes, Entry]]:
    with tempfile.TemporaryDirectory() as home, Workspace(Settings(home=home)) as workspace:
        run_ids = [f"feedbeef{number:08x}" for number in range(TEMPLATES)]
        workspace.add(event for run_id in run_ids for event in template_events(run_id))
        lines = [segments[0].lines for segments in workspace.store.read(run_ids)]
        return list(zip(lines, workspace.indexer.entries(run_ids), strict=True))


def copy_of(template: tuple[bytes, Entry], number: int, utc_offset_s: int) -> Entry:
    lines, entry = template
    run_id, order, slots = run_id_of(number), f"N{number:07}", number // RUNS_PER_SLOT
    lines = lines.replace(entry.row["id"].encode(), run_id.encode()).replace(b"#ORDER#", order.encode())
    lines = lines.replace(b'{"ts":%d' % FIRST_SLOT, b'{"ts":%d' % (FIRST_SLOT + slots))
    at = entry.row["time"] + slots * 100
    row = entry.row | {"id": run_id, "time": at, "started_at": at, "day": int((at + utc_offset_s) // DAY_S)}
    segment = from_journal(Segment(run_id, "main", 0, len(lines), lines))
    return replace(entry, row=row, words=entry.words | words_of([order]).hashes, segments=[segment])


def grow(workspace: Workspace, runs: int) -> None:
    store = workspace.store
    if workspace.indexer.outdated():
        raise SystemExit("This store was built with other rules or prices. Give an empty --folder.")
    if (stored := queries.count(store, Sql("1"))) >= runs:
        return
    templates, started, utc_offset_s = make_templates(), time.process_time(), store.utc_offset_s()
    for first in range(stored, runs, BATCH_RUNS):
        numbers = range(first, min(first + BATCH_RUNS, runs))
        entries = [copy_of(templates[number % TEMPLATES], number, utc_offset_s) for number in numbers]
        store.append([entry.segments[0] for entry in entries])
        store.index(entries)
    store.tallied()
    print(f"Wrote {runs - stored:,} runs in {time.process_time() - started:.0f} s of CPU.", flush=True)


def measure(settings: Settings, label: str, runs: int) -> None:
    middle, rare, everything = run_id_of(runs // 2), f"N{runs // 3:07}", RunQuery(limit=None)
    with Workspace(settings) as workspace:
        grow(workspace, runs)
        assert len(workspace.get(middle).steps) == 10
        assert [hit.run.id for hit in workspace.search(rare, RunQuery())] == [run_id_of(runs // 3)]
        assert workspace.stats(everything).overall.runs == runs
        report(Row(f"{label}: bytes per run", f"{workspace.store.size_bytes() / runs:,.0f}", "", "", True))
        dashboard = ("day", "tool", "model", "finding", "prompt")
        cases = [
            ("ls", 300, ["ls"], lambda: workspace.summaries(RunQuery())),
            ("ls --user", 300, ["ls", "--user", "u7"], lambda: workspace.summaries(RunQuery(user_id="u7"))),
            ("show", 300, ["show", middle[:10]], lambda: workspace.load(middle[:10])),
            ("why last", 300, ["why", "last"], lambda: workspace.diagnose(workspace.load("last"))),
            ("search, rare word", 300, ["search", rare], lambda: workspace.search(rare, RunQuery(limit=20))),
            (
                "search, common word",
                300,
                ["search", "退款"],
                lambda: workspace.search("退款", RunQuery(limit=20)),
            ),
            (
                "search, rare phrase of common words",
                300,
                ["search", PHRASE],
                lambda: workspace.search(PHRASE, RunQuery(limit=20)),
            ),
            (
                "stats --tag",
                1000,
                ["stats", "--tag", "prod"],
                lambda: workspace.stats(replace(everything, tags=["prod"]), ["tool", "model"]),
            ),
            ("stats", 1000, ["stats"], lambda: workspace.stats(everything, ["tool", "model"])),
            (
                "stats --by day",
                1000,
                ["stats", "--by", "day"],
                lambda: workspace.stats(everything, ["day"], drift=False),
            ),
            ("dashboard figures", 1000, None, lambda: workspace.stats(everything, dashboard)),
        ]
        for name, limit_ms, _, action in cases:
            report(under(f"{label}: {name}, in process", median_ms(action, 3), limit_ms, "ms"))
    # The engine of chdb:// starts anew with each command, which no client of a real server pays for.
    environment = {"BACKTRAIL_HOME": settings.home, "BACKTRAIL_STORE": settings.store}
    for name, limit_ms, arguments, _ in cases:
        if arguments:
            took_ms = median_ms(lambda given=arguments: python("-m", "backtrail", *given, env=environment), 3)
            report(under(f"{label}: {name}, whole command", took_ms, limit_ms, "ms"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--store", default="sqlite", help="sqlite, chdb, or the URL of an empty ClickHouse database"
    )
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--folder", type=Path, help="where to keep the store; by default it is thrown away")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        home = (options.folder or Path(scratch)).absolute()
        home.mkdir(parents=True, exist_ok=True)
        url = {"sqlite": "", "chdb": f"chdb://{home / 'clickhouse'}"}.get(options.store, options.store)
        label = f"{options.store.partition(':')[0]}, {options.runs:,} runs"
        measure(Settings(home=str(home), store=url), label, options.runs)


if __name__ == "__main__":
    main()
