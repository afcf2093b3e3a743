"""How well `why` diagnoses real runs, and how fast.

    python -m benchmarks.diagnosis FOLDER [--half first|second]

FOLDER holds `NAME.jsonl`, one transcript a line, and `NAME.labels.jsonl`, whose lines have `passed`
and perhaps `root_cause_index`. `--half` splits the runs by a hash of their first request.
"""

import argparse
import hashlib
import json
import random
import re
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from backtrail.analysis.diagnosis import diagnose
from backtrail.analysis.diagnosis.kinds import LENGTH_KINDS
from backtrail.analysis.intervals import wilson
from backtrail.assemble import assemble
from backtrail.formats import chat
from backtrail.model.findings import Diagnosis
from backtrail.settings import Settings
from backtrail.workspace import Workspace
from benchmarks.harness import Row, report, under
from benchmarks.planting import PLANTERS, Messages

_NAIVE_WORDS = re.compile("error|exception|traceback|failed", re.IGNORECASE)


class Sample(NamedTuple):
    messages: Messages
    label: dict[str, Any]
    diagnosis: Diagnosis


def diagnosis_of(messages: Messages) -> Diagnosis:
    return diagnose(assemble(chat.to_events(messages)), Settings())


def half_of(messages: Messages) -> str:
    task = next((message["content"] for message in messages if message["role"] == "user"), "")
    return ("first", "second")[hashlib.sha256(task.encode()).digest()[0] % 2]


def load(labels: Path, half: str | None) -> list[Sample]:
    runs = labels.with_name(labels.name.replace(".labels", ""))
    with runs.open(encoding="utf-8") as run_lines, labels.open(encoding="utf-8") as label_lines:
        pairs = [
            (json.loads(run)["messages"], json.loads(label))
            for run, label in zip(run_lines, label_lines, strict=True)
        ]
    return [Sample(run, label, diagnosis_of(run)) for run, label in pairs if half in (None, half_of(run))]


def charged(messages: Messages, index: int) -> int:
    """A tool's result is charged to the message that asked for it."""
    while index > 0 and messages[index]["role"] == "tool":
        index -= 1
    return index


def suspects_of(diagnosis: Diagnosis) -> list[int]:
    return [suspect.message_index for suspect in diagnosis.suspects if suspect.message_index is not None]


def naive_ranking(messages: Messages) -> list[int]:
    """The first result that speaks of an error, then the agent's messages in order."""
    errors = [
        index
        for index, message in enumerate(messages)
        if message["role"] == "tool" and _NAIVE_WORDS.search(message.get("content") or "")
    ]
    return errors[:1] + [index for index, message in enumerate(messages) if message["role"] == "assistant"]


def is_in_top(count: int, ranking: list[int], messages: Messages, cause: int) -> bool:
    places = list(dict.fromkeys(charged(messages, index) for index in ranking))
    return charged(messages, cause) in places[:count]


def share(outcomes: Sequence[bool]) -> float:
    return sum(outcomes) / len(outcomes)


def rate(outcomes: Sequence[bool]) -> str:
    low, high = wilson(sum(outcomes), len(outcomes))
    return f"{share(outcomes):.1%} ({sum(outcomes)}/{len(outcomes)}, 95%: {low:.1%}-{high:.1%})"


def alarms(name: str, samples: list[Sample]) -> Iterator[Row]:
    for passed, runs, target in ((True, "passing", "at most 3%"), (False, "failing", "at least 10%")):
        outcomes = [
            any(found.severity == "high" and found.kind not in LENGTH_KINDS for found in diagnosis.findings)
            for _, label, diagnosis in samples
            if label["passed"] == passed
        ]
        met = share(outcomes) <= 0.03 if passed else share(outcomes) >= 0.10
        yield Row(f"High finding on {runs} runs, {name}", rate(outcomes), "", target, met)


def root_causes(name: str, samples: list[Sample]) -> Iterator[Row]:
    for count, goal in ((1, 0.33), (3, 0.55)):
        ours, naive = [], []
        for messages, label, diagnosis in samples:
            ours.append(is_in_top(count, suspects_of(diagnosis), messages, label["root_cause_index"]))
            naive.append(is_in_top(count, naive_ranking(messages), messages, label["root_cause_index"]))
        target = f"above naive; goal {goal:.0%}"
        met = share(ours) > share(naive) and share(ours) >= goal
        yield Row(f"Root cause in top {count}, {name}", rate(ours), f"naive {rate(naive)}", target, met)


def planted_faults(sets: dict[str, list[Sample]]) -> Iterator[Row]:
    generator = random.Random(0)
    groups: dict[str, list[bool]] = {name: [] for name in (*PLANTERS, *sets, "all")}
    for name, samples in sets.items():
        for sample in (sample for sample in samples if sample.label["passed"]):
            for fault, plant in PLANTERS.items():
                if planted := plant(sample.messages, generator):
                    messages, cause = planted
                    found = is_in_top(1, suspects_of(diagnosis_of(messages)), messages, cause)
                    for group in (fault, name, "all"):
                        groups[group].append(found)
    for group, outcomes in groups.items():
        yield Row(
            f"Planted step is first, {group}", rate(outcomes), "", "at least 90%", share(outcomes) >= 0.9
        )


def time_per_run(path: Path) -> Row:
    """All that `why FILE` does but print: reading, redacting, assembling and diagnosing."""
    with tempfile.TemporaryDirectory() as home, Workspace(Settings(home=home)) as workspace:
        workspace.diagnose(next(workspace.load_all(str(path))))  # Imports are not a cost per run.
        started = time.process_time()
        runs = sum(1 for _ in map(workspace.diagnose, workspace.load_all(str(path))))
        return under(f"`why` per run, {path.stem}", (time.process_time() - started) / runs * 1000, 20, "ms")


def long_run(steps: int) -> Messages:
    """An agent that looks up orders, fails now and then, and reports figures."""
    messages: Messages = [{"role": "user", "content": "Total the orders from A10000 on."}]
    for turn in range(steps // 2):
        call = {"id": f"c{turn}", "function": {"name": "get_order", "arguments": {"id": f"A{10_000 + turn}"}}}
        order = json.dumps({"total": turn * 1.25, "next": f"A{10_001 + turn}"})
        messages += [
            {"role": "assistant", "content": f"So far ${turn * 7.77:.2f}.", "tool_calls": [call]},
            {
                "role": "tool",
                "tool_call_id": call["id"],
                "content": order if turn % 9 else "Error: timed out",
            },
        ]
    return messages


def growth() -> Row:
    per_step = []
    for steps in (1_000, 10_000):
        messages, started = long_run(steps), time.process_time()
        diagnosis_of(messages)
        per_step.append((time.process_time() - started) / steps * 1e6)
    result = f"{per_step[0]:.0f} µs at 1,000 steps, {per_step[1]:.0f} µs at 10,000"
    return Row("`why` per step", result, "", "linear", per_step[1] < 2 * per_step[0])


def pooled(sets: dict[str, list[Sample]]) -> Iterable[tuple[str, list[Sample]]]:
    together = [sample for samples in sets.values() for sample in samples]
    return [*sets.items(), ("pooled", together)] if sets else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--half", choices=["first", "second"])
    options = parser.parse_args()
    files = {path.name.partition(".")[0]: path for path in sorted(options.folder.glob("*.labels.jsonl"))}
    if not files:
        parser.error(f"{options.folder} holds no NAME.labels.jsonl")
    sets = {name: load(path, options.half) for name, path in files.items()}
    labelled = {name: samples for name, samples in sets.items() if "root_cause_index" in samples[0].label}
    graded = {name: samples for name, samples in sets.items() if name not in labelled}

    report(*(row for name, samples in pooled(graded) for row in alarms(name, samples)))
    report(*(row for name, samples in pooled(labelled) for row in root_causes(name, samples)))
    report(*planted_faults(graded))
    report(*(time_per_run(options.folder / f"{name}.jsonl") for name in files), growth())


if __name__ == "__main__":
    main()
