"""A trip planner with a flaky map. Make it flaky, then compare its baseline settings with --tuned:

backtrail run --fault map.route:timeout=0.6,429=0.1 --seed 19 -- python -m backtrail.examples.trip_planner
"""

import itertools
from dataclasses import dataclass

import backtrail
from backtrail import Breaker, Retry
from backtrail.examples.support.options import read_options

MINUTES_FROM_TAIPEI = {"台北": 0, "台中": 49, "台南": 87, "高雄": 99}

options = read_options(__doc__, task="台北 台中 台南 高雄", switches=["--tuned"])


@dataclass
class Route:
    origin: str
    destination: str
    minutes: int


def estimate_route(origin: str, destination: str) -> Route:
    return Route(origin, destination, minutes=60)


@backtrail.tool(name="weather.get")
def weather(city: str) -> str:
    return f"{city}: sunny, 26 °C"


@backtrail.tool(
    name="map.route",
    timeout=0.1 if options.tuned else 0.3,
    retry=Retry(attempts=2, backoff_s=0.02) if options.tuned else Retry(attempts=3, backoff_s=0.1),
    breaker=Breaker(failures=2 if options.tuned else 3),
    fallback=estimate_route,
    idempotent=True,
)
def route(origin: str, destination: str) -> Route:
    return Route(origin, destination, abs(MINUTES_FROM_TAIPEI[destination] - MINUTES_FROM_TAIPEI[origin]))


@backtrail.agent(name="trip_planner")
def plan_trip(cities: list[str]) -> str:
    forecast = weather(cities[-1])
    with backtrail.span("choose route"):
        legs = [route(*pair) for pair in itertools.pairwise(cities)]
        backtrail.decision("fastest between cities", chosen="train", alternatives=["bus"])
    facts = [forecast, *(f"{leg.origin} → {leg.destination}: {leg.minutes} min" for leg in legs)]
    messages = [
        {"role": "system", "content": "Write a one-line trip plan from these facts."},
        {"role": "user", "content": "\n".join(facts)},
    ]
    completion = options.client.chat.completions.create(model=options.model, messages=messages)
    return str(completion["choices"][0]["message"]["content"])


if __name__ == "__main__":
    print(plan_trip(options.task.split()))
