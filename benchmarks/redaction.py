"""The redactor's speed, its misses on generated and typed secrets, and what it flags in real runs.

python -m benchmarks.redaction [FOLDER] [--list]
"""

import argparse
import random
import tempfile
import time
import timeit
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from backtrail.jsontext import dumps, loads
from backtrail.redact.redactor import Redactor
from backtrail.redact.stand_ins import find_stand_ins
from backtrail.settings import Settings
from benchmarks.harness import Row, prose, python, report, under
from benchmarks.typed_secrets import PLACES
from tests.redact import samples

_START = """
import time, backtrail.model.wire, backtrail.settings
started = time.process_time()
from backtrail.redact.redactor import Redactor
Redactor(backtrail.settings.Settings()).json(b'{"city":"Taipei"}')
print(time.process_time() - started)
"""


def speed(redactor: Redactor) -> Iterator[Row]:
    def cpu_us(data: bytes) -> float:
        number = max(20, 200_000 // len(data))
        times = timeit.repeat(lambda: redactor.json(data), timer=time.thread_time, number=number, repeat=15)
        return min(times) / number * 1e6

    text = prose(random.Random(0), 20_000)
    small = dumps({"origin": "Taipei", "stops": ["Hsinchu", "台中"], "max_tokens": 512, "day": "2027-01-04"})
    yield under("Redact clean arguments", cpu_us(small), 1.5, "µs")
    yield under("Redact 20 KB of clean prose", cpu_us(dumps(text)), 30, "µs")
    yield under(
        "The same with one key in it", cpu_us(dumps(f"{text} {samples.api_key(random.Random(0))}")), 150, "µs"
    )
    rng = random.Random(0)
    customers = [{"手机": f"138{rng.randrange(10**8):08}", "email": f"u{n}@corp.cn"} for n in range(2000)]
    yield under("Each value found, among 4,000", cpu_us(dumps(customers)) / 4000, 50, "µs")
    with tempfile.TemporaryDirectory() as folder:
        with_bytecode = {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        start_ms = min(float(python("-c", _START, env=with_bytecode)) for _ in range(7)) * 1000
    yield under("Import the redactor and scan once", start_ms, 8, "ms")


def misses(redactor: Redactor, each: int = 500) -> Row:
    rng, missed = random.Random(1), Counter[str]()
    for name in samples.CASES:
        for _ in range(each):
            (value, text), depth = samples.sample(rng, name), rng.randint(1, 4)
            kept = samples.unnested(redactor.json(samples.nested(rng, text, depth)), depth)
            if value[:8] in kept or value[-8:] in kept:
                missed[name] += 1
    result = f"{missed.total()} of {each * len(samples.CASES):,} {dict(missed) or ''}".strip()
    return Row("Generated secrets missed", result, "", "0", not missed)


def typed_misses(redactor: Redactor, *, listed: bool) -> None:
    texts = [(value, place.replace("@@", value, 1)) for value, places in PLACES.items() for place in places]
    missed = [text for value, text in texts if value in redactor.text(text)]
    print(f"Missed of {len(texts)} values as people write them: {len(missed)}")
    for text in missed if listed else ():
        print(f"missed       {text!r}")


def documents(folder: Path) -> Iterator[bytes]:
    for path in sorted(folder.rglob("*.json*")):
        data = path.read_bytes()
        yield from filter(None, data.split(b"\n")) if path.suffix == ".jsonl" else [data]


def flagged(redactor: Redactor, folder: Path, *, listed: bool) -> None:
    """Which of these are false alarms takes a reader: `--list` prints each with what precedes it."""
    size, found = 0, {}
    for data in documents(folder):
        size += len(data)
        redacted = redactor.json(data)
        loads(redacted)
        text, values = redacted.decode(), redactor.replacements(data)
        for stand_in in find_stand_ins(text):
            value = values.get(stand_in.text)
            kind = stand_in.kind if value else "mistaken for a stand-in"
            found[kind, value or stand_in.text] = text[max(0, stand_in.start - 50) : stand_in.start]
    print(f"Distinct values flagged in {size / 1e6:.1f} MB:", dict(Counter(kind for kind, _ in found)))
    for (kind, value), before in sorted(found.items()) if listed else ():
        print(f"{kind:12} {before!r} {value[:80]!r}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="a folder of JSON and JSON Lines files")
    parser.add_argument(
        "--list", action="store_true", help="print each miss, and each value flagged in the folder"
    )
    arguments = parser.parse_args()
    redactor = Redactor(Settings(redact_key="benchmark"))
    report(*speed(redactor), misses(redactor))
    typed_misses(redactor, listed=arguments.list)
    if arguments.folder:
        flagged(redactor, arguments.folder, listed=arguments.list)


if __name__ == "__main__":
    main()
