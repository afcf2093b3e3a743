"""The overhead of an evaluation's trial, beside pydantic-evals and Inspect AI, and the time of a pinned test.

python -m benchmarks.evals [--trials N] [--inspect PYTHON]

`--inspect` names the interpreter of an environment that has inspect-ai.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Row, median_ms, python, report, under, versus

_COMMAND_SIZES = (10, 1000, 10_000)
_AGENT = """
def plain(question):
    return question

async def awaited(question):
    return question
"""

# Each is timed from its cases in a file to its pass rate, after a small evaluation has warmed it up.
_TIMED = """
import json, sys, time
import agent
task = getattr(agent, sys.argv[1])
evaluate("few.jsonl")
started = time.perf_counter()
assert evaluate("many.jsonl") == 1
print(time.perf_counter() - started)
"""
_OURS = """
from pathlib import Path
from backtrail.evals.cases import read_cases
from backtrail.evals.evaluating import Evaluator, Setup
from backtrail.settings import load_settings
from backtrail.workspace import Workspace

def evaluate(file):
    setup = Setup(agent=f"agent:{task.__name__}", source=file)
    return Evaluator(setup, read_cases(Path(file)), Workspace(load_settings()), print).run(jobs=4).pass_rate
"""
_PYDANTIC_EVALS = """
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected

def evaluate(file):
    rows = map(json.loads, open(file))
    cases = [Case(inputs=row["input"], expected_output=row["expected"]) for row in rows]
    dataset = Dataset(name="instant", cases=cases, evaluators=[EqualsExpected()])
    return dataset.evaluate_sync(task, progress=False, max_concurrency=4).averages().assertions
"""
_INSPECT = """
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import solver

@solver
def instant():
    async def solve(state, generate):
        state.output.completion = await task(state.input_text)
        return state
    return solve

def evaluate(file):
    samples = [Sample(input=row["input"], target=row["expected"]) for row in map(json.loads, open(file))]
    [log] = eval(Task(dataset=samples, solver=instant(), scorer=includes()), model="none", display="none")
    return log.results.scores[0].metrics["accuracy"].value
"""

_TRIP = """
import backtrail

@backtrail.llm
def model(messages):
    return f"look up {len(messages)}"

@backtrail.tool
def look_up(query):
    return {"query": query, "text": "a result " * 100}

@backtrail.agent
def research(goal):
    messages = [goal]
    for _ in range(10):
        messages.append(str(look_up(model(messages))))
    return "done"

if __name__ == "__main__":
    backtrail.init()
    research("a goal")
"""
_TIME_TEST = """
import glob, runpy, statistics, sys, time
test = runpy.run_path(f"tests/test_{sys.argv[1]}.py")[f"test_{sys.argv[1]}"]
test()
times = []
for _ in range(9):
    started = time.perf_counter()
    test()
    times.append(time.perf_counter() - started)
print(statistics.median(times) * 1000)
"""


def _trials(folder: Path, trials: int, inspect_python: str | None) -> list[Row]:
    (folder / "agent.py").write_text(_AGENT)
    for name, size in (("few", 5), ("many", trials), *((str(size), size) for size in _COMMAND_SIZES)):
        cases = ({"input": f"question {number}", "expected": f"question {number}"} for number in range(size))
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))

    def microseconds(source: str, task: str, interpreter: str = sys.executable) -> float:
        output = subprocess.check_output([interpreter, "-c", source + _TIMED, task], cwd=folder, text=True)
        return float(output.split()[-1]) / trials * 1e6

    rows = []
    for task, kind in (("plain", "a sync"), ("awaited", "an async")):
        turns = [(microseconds(_OURS, task), microseconds(_PYDANTIC_EVALS, task)) for _ in range(5)]
        ours, pydantic_evals = map(min, zip(*turns, strict=True))
        peers = {"pydantic-evals": pydantic_evals}
        if inspect_python and task == "awaited":
            peers["Inspect AI"] = microseconds(_INSPECT, task, inspect_python)
        rows += [
            versus(f"Overhead per trial of {kind} agent", ours, *peer, "µs", 2) for peer in peers.items()
        ]
    for size in _COMMAND_SIZES:
        started = time.perf_counter()
        python("-m", "backtrail", "eval", f"{size}.jsonl", "--agent", "agent:plain", cwd=str(folder))
        measure, elapsed_s = f"`eval` of {size:,} instant trials", time.perf_counter() - started
        rows.append(under(measure, elapsed_s, 5 * max(1, size / 1000), "s"))
    return rows


def _pinned(folder: Path) -> list[Row]:
    (folder / "trip.py").write_text(_TRIP)
    cwd = str(folder)
    python("trip.py", cwd=cwd)
    python("-m", "backtrail", "pin", "last", "--name", "agent", cwd=cwd)
    (folder / "program.py").write_text("import trip\ntrip.research('a goal')\n")
    python("-m", "backtrail", "run", "--", sys.executable, "program.py", cwd=cwd)
    python("-m", "backtrail", "pin", "last", "--name", "command", cwd=cwd)
    agent_ms, command_ms = (float(python("-c", _TIME_TEST, name, cwd=cwd)) for name in ("agent", "command"))
    own_ms = median_ms(lambda: python("program.py", cwd=cwd))
    return [
        under("A pinned `@agent` run of 20 steps", agent_ms, 100, "ms"),
        under("What a pinned command adds to the program's time", command_ms - own_ms, 100, "ms"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--inspect", metavar="PYTHON")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        os.environ["BACKTRAIL_HOME"] = os.path.join(folder, ".backtrail")
        report(*_trials(Path(folder), options.trials, options.inspect))
        report(*_pinned(Path(folder)))


if __name__ == "__main__":
    main()
