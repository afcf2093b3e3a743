"""Runs every benchmark in turn, and prints the rows of `docs/benchmarks.md`."""

import argparse
import subprocess
import sys
import time

NAMES = (  # noqa: SIM905
    "recording capture redaction policies replay rerunning bisect diff evals ingest viewer "
    "store fleet crashes soak"
).split()

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a folder of labelled runs; without it, diagnosis is skipped")
options = parser.parse_args()

benchmarks = [[name] for name in NAMES] + ([["diagnosis", options.data]] if options.data else [])
failed = []
for name, *arguments in benchmarks:
    print(f"\n## {name}\n", flush=True)
    started = time.monotonic()
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments]).returncode:
        failed.append(name)
    print(f"That took {time.monotonic() - started:.0f} s.", file=sys.stderr)
sys.exit(f"These did not finish: {', '.join(failed)}" if failed else 0)
