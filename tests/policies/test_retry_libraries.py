import pytest

PROGRAM = """
    import asyncio, backtrail, stamina, tenacity

    thrice = tenacity.stop_after_attempt(3)
    with_tenacity = tenacity.retry(stop=thrice, wait=tenacity.wait_fixed(0.002), reraise=True)
    with_stamina = stamina.retry(on=OSError, attempts=3, wait_initial=0.002, wait_jitter=0, wait_exp_base=1)
    failures = {{"soon": 2, "never": 9}}

    def route(place):
        failures[place] -= 1
        if failures[place] >= 0:
            raise OSError(place)
        return place

    async def route_async(place):
        return route(place)

    for place in failures:
        try:
            print({call})
        except OSError as error:
            print("failed:", error)
"""


@pytest.mark.parametrize(
    "call",
    [
        "with_tenacity(backtrail.tool(route))(place)",
        "backtrail.tool(with_tenacity(route))(place)",
        "asyncio.run(with_stamina(backtrail.tool(route_async))(place))",
        "asyncio.run(backtrail.tool(with_stamina(route_async))(place))",
    ],
)
def test_a_librarys_retries_are_attempts_of_one_step_and_replay(project, call):
    said = project.record(PROGRAM.format(call=call)).stdout
    assert said == "soon\nfailed: never\n"
    steps = project.load().steps
    assert [[attempt.status for attempt in step.attempts] for step in steps] == [
        ["error", "error", "ok"],
        ["error"] * 3,
    ]
    assert [(note.attrs["attempt"], note.attrs["reason"], note.metrics) for note in steps[0].notes] == [
        (1, "OSError", {"backoff_ms": 2}),
        (2, "OSError", {"backoff_ms": 2}),
    ]
    assert project.cli("replay", "last").stdout == said
