"""Decorated code is recorded, and behaves as it does undecorated."""

import json

import pytest

SHAPES = """
    import asyncio, inspect
    import backtrail

    @backtrail.tool
    def plain(a: int, b=2, *rest, **more) -> int:
        "Adds."
        return a + b

    @backtrail.tool(name="map.route")
    async def coroutine(city):
        await asyncio.sleep(0)
        return city

    @backtrail.tool
    def generator():
        print("generator started")
        print("sent", (yield 1))
        try:
            yield 2
        except KeyError:
            yield "caught"
        return "done"

    @backtrail.llm
    async def async_generator(prompt):
        try:
            yield "你"
            yield "好"
        finally:
            print("async generator closed")

    class Tools:
        @backtrail.tool
        def method(self, x):
            return x

    async def main():
        print(await coroutine("台北"), [part async for part in async_generator("hi")])
        left = async_generator("again")
        await anext(left)
        await left.aclose()

    print(inspect.signature(plain), plain.__doc__, inspect.iscoroutinefunction(coroutine))
    print(inspect.isgeneratorfunction(generator), inspect.isasyncgenfunction(async_generator))
    print(plain(1, 2, 3, unit="m"), Tools().method(None))
    items = generator()
    print("made", next(items), items.send("x"), items.throw(KeyError()))
    try:
        next(items)
    except StopIteration as stop:
        print(stop.value)
    asyncio.run(main())
"""


def test_every_kind_of_function_is_recorded_and_unchanged(project):
    recorded = project.record(SHAPES)
    undecorated = "\n".join(line for line in SHAPES.splitlines() if "@backtrail" not in line)
    assert recorded.stdout == project.python(project.write("plain.py", undecorated)).stdout

    assert [(step.name, step.input, step.output, step.incomplete) for step in project.load().steps] == [
        ("plain", {"a": 1, "b": 2, "rest": [3], "unit": "m"}, 3, False),
        ("method", {"self": "<Tools>", "x": None}, None, False),
        ("generator", {}, [1, 2, "caught"], False),
        ("map.route", {"city": "台北"}, "台北", False),
        ("async_generator", None, ["你", "好"], False),
        ("async_generator", None, ["你"], True),
    ]


def test_nothing_is_recorded_without_init_or_run(project):
    project.python(project.write("agent.py", SHAPES))
    assert not project.home.exists()


def test_a_failed_tool_keeps_its_error_its_traceback_and_its_line(project):
    source = """
        import backtrail

        @backtrail.tool
        def divide(a, b):
            return a / b

        divide(1, 0)
    """
    assert "ZeroDivisionError" in project.record(source, code=1).stderr

    run = project.load()
    (step,) = run.steps
    assert (step.status, step.error.type, step.error.message) == (
        "error",
        "ZeroDivisionError",
        "division by zero",
    )
    assert "return a / b" in step.error.traceback
    assert (step.code, step.attrs["source"]) == ("agent.py:8", "divide(1, 0)")
    assert (run.status, run.reason, run.error.type) == ("failed", "exit code 1", "ZeroDivisionError")


def test_awkward_values_are_marked_and_left_alone(project):
    project.record("""
        import backtrail

        class Hostile:
            def __repr__(self):
                raise RuntimeError

        @backtrail.tool
        def echo(value):
            return value

        cyclic = []
        cyclic.append(cyclic)
        numbers = (n for n in range(3))
        for value in (cyclic, list(range(10**6)), Hostile(), numbers, "a\\0b\\ud800", 2**70, float("nan")):
            assert echo(value) is value
        assert list(numbers) == [0, 1, 2]
    """)
    cyclic, huge, hostile, generator, text, big, nan = (step.output for step in project.load().steps)
    assert (cyclic, huge, hostile) == (["<list: cyclic>"], "<list: too large>", "<Hostile>")
    assert generator.startswith("<generator")
    assert ("\\ud800" in text, big, nan) == (True, 2**70, "nan")


def test_each_outermost_agent_call_is_a_labelled_run(project):
    source = """
        import backtrail
        backtrail.init(tags=["prod"], metadata={"region": "tw"})
        backtrail.init()

        @backtrail.tool
        def search(query):
            backtrail.event("billed", cost_usd=0.25, vendor="acme")

        @backtrail.agent
        def helper():
            search("q")

        @backtrail.agent(name="planner")
        def plan(goal, user):
            backtrail.label(session_id="s1", user_id=user, tags=["vip"])
            with backtrail.span("choose", phase=1):
                backtrail.decision("road is closed", chosen="train", alternatives=["bus"])
                helper()
            backtrail.score("useful", 0.5, comment="ok")
            return {"by": "train"}

        plan("go", "u1")
        plan("go", user="u2")
        assert [run.user_id for run in backtrail.runs(name="planner")] == ["u2", "u1"]
        assert backtrail.load("last~1").user_id == "u1"
    """
    project.python(project.write("agent.py", source))

    run = project.load()
    assert (run.name, run.status, run.session_id, run.user_id) == ("planner", "ok", "s1", "u2")
    assert (run.tags, run.metadata) == (["prod", "vip"], {"region": "tw"})
    assert (run.input, run.answer, run.cost_usd) == ({"goal": "go", "user": "u2"}, {"by": "train"}, 0.25)
    planner, choose, helper = run.spans
    assert (choose.parent_id, helper.parent_id, run.steps[0].parent_id) == (planner.id, choose.id, helper.id)
    decision = next(note for note in run.notes if note.type == "decision")
    assert (decision.span_id, decision.attrs["chosen"]) == (choose.id, "train")
    assert [(score.name, score.value) for score in run.scores] == [("useful", 0.5)]
    assert "msgspec" in run.attrs["packages"]


def test_a_span_inside_a_generator_does_not_leak_to_its_consumer(project):
    project.record("""
        import backtrail

        @backtrail.tool
        def work(where): ...

        @backtrail.agent
        def stream():
            with backtrail.span("inner"):
                yield "a"
                work("inside")
                yield "b"

        for part in stream():
            work("outside")
    """)
    run = project.load()
    spans = {span.id: span.name for span in run.spans}
    assert [spans.get(step.parent_id) for step in run.steps] == [None, "inner", None]
    assert run.answer == "ab"


def test_recording_leaves_the_programs_random_numbers_alone(project):
    source = """
        import random, backtrail
        random.seed(7)
        draw = backtrail.tool(lambda: None)
        print([(draw(), random.random()) for _ in range(3)])
    """
    assert project.record(source).stdout == project.python("agent.py").stdout


@pytest.mark.parametrize(
    ("mode", "kept"), [("preview", {"text": "字" * 120 + "…", "items": list(range(20))}), ("none", None)]
)
def test_reduced_content_is_kept_as_asked_and_does_not_replay(project, mode, kept):
    source = """
        import backtrail
        backtrail.tool(lambda text, items: None)("字" * 500, list(range(50)))
    """
    project.record(source, env={"BACKTRAIL_CONTENT": mode})
    assert project.load().steps[0].input == kept
    assert mode in project.cli("replay", "last", code=3).stderr


def test_events_can_go_to_logging_as_json(project):
    source = """
        import logging, sys, backtrail
        logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(message)s")
        backtrail.init(log_events=True)
        backtrail.tool(name="add")(lambda a: a + 1)(1)
    """
    events = [
        json.loads(line) for line in project.python(project.write("agent.py", source)).stdout.splitlines()
    ]
    end = next(event for event in events if event["type"] == "tool.call.end")
    assert end["body"] == 2
    assert {"ts", "run_id", "trace_id", "span_id", "parent_id"} <= end.keys()
    assert (events[-1]["type"], events[-1]["metrics"]) == ("run.end", {"tool_calls": 1})
