"""What forks have spent on live model calls, added up across their processes."""

import time
from typing import Any, NamedTuple

from backtrail.model.messages import Usage
from backtrail.model.run import Run, Step
from backtrail.settings import Settings


class Spent(NamedTuple):
    calls: int
    cost_usd: float


class Ledger(NamedTuple):
    """A file of one short line for each entry, which processes can append to at once."""

    path: str

    def add(self, calls: int = 0, cost_usd: float = 0.0) -> None:
        with open(self.path, "ab", buffering=0) as file:
            file.write(f"{calls} {cost_usd}\n".encode())

    def spent(self) -> Spent:
        with open(self.path, "a+") as file:
            file.seek(0)
            entries = [line.split() for line in file if line.endswith("\n")]
        return Spent(sum(int(calls) for calls, _ in entries), sum(float(cost) for _, cost in entries))


def price_of(model: str, metrics: dict[str, Any], settings: Settings) -> float | None:
    from backtrail.analysis.pricing import price_run

    usage = Usage(*map(metrics.get, Usage.__struct_fields__))
    step = Step(id="", kind="llm", name=model, status="ok", usage=usage, started_at=time.time())
    price_run(Run(id="", trace_id="", steps=[step]), settings)
    return step.cost_usd
