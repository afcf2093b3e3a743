"""Runs every benchmark in turn, and prints the rows of `docs/benchmarks.md`."""

import argparse
import subprocess
import sys

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--mlflow-python", help="a Python that has MLflow; without it, the server has no peer")
parser.add_argument("--data", help="a folder of labelled runs; without it, diagnosis is skipped")
options = parser.parse_args()

benchmarks = [
    [name]
    for name in (
        "recording",
        "capture",
        "redaction",
        "policies",
        "replay",
        "rerunning",
        "bisect",
        "diff",
        "evals",
    )
]
mlflow = ["--mlflow-python", options.mlflow_python] if options.mlflow_python else []
benchmarks += [["ingest", *mlflow], ["viewer", *mlflow]]
benchmarks += [[name] for name in ("store", "fleet", "crashes", "soak")]
benchmarks += [["diagnosis", options.data]] if options.data else []

failed = []
for name, *arguments in benchmarks:
    print(f"\n## {name}\n", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments]).returncode:
        failed.append(name)
sys.exit(f"These did not finish: {', '.join(failed)}" if failed else 0)
