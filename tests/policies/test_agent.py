import enum
import json
from dataclasses import dataclass
from typing import Annotated, Literal

import openai
import pydantic
import pytest

import backtrail
from backtrail import Agent, BacktrailError, Budget, BudgetExceeded
from tests.support.model_server import Say


def calling(name, **arguments):
    return {"tool_calls": [{"id": "1", "function": {"name": name, "arguments": json.dumps(arguments)}}]}


def model_that_says(*replies):
    """Once it has no more replies, it repeats the last message that it was sent."""
    remaining = iter(replies)
    return lambda messages: next(remaining, messages[-1]["content"])


@backtrail.tool(name="math.divide")
def divide(a: float, b: float = 2) -> float:
    """Divide one number by another.

    Args:
        a: The dividend.
    """
    return a / b


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_it_runs_tools_over_the_real_sdk_and_returns_the_answer_and_the_run(
    server, project, asynchronous
):
    server.script(Say(calls=[("math_divide", {"a": 9})]), Say("4.5"))
    client = (openai.AsyncOpenAI if asynchronous else openai.OpenAI)(base_url=f"{server.url}/v1", api_key="k")
    finished = []
    agent = Agent(client, model="gpt-4o", tools=[divide], system="Be exact.", on_finish=finished.append)

    answer, run = await agent.run_async("9 / 2") if asynchronous else agent.run("9 / 2")

    assert (answer, run.answer, run.status, finished) == ("4.5", "4.5", "ok", [run])
    assert [step.name for step in run.steps] == ["gpt-4o", "math.divide", "gpt-4o"]
    sent = server.requests[1].body
    assert (sent["temperature"], sent["messages"][-1]["content"]) == (0.1, "4.5")
    assert sent["tools"][0]["function"] == {
        "name": "math_divide",
        "description": "Divide one number by another.",
        "parameters": {
            "type": "object",
            "properties": {"a": {"description": "The dividend.", "type": "number"}, "b": {"type": "number"}},
            "required": ["a"],
            "additionalProperties": False,
        },
    }
    assert not project.home.exists()


class Speed(enum.Enum):
    FAST = "fast"


@dataclass
class Place:
    city: str


class Traveller(pydantic.BaseModel):
    name: str
    home: Place


def test_arguments_arrive_as_their_declared_types():
    got, schemas = [], []

    def 订票(stops: list[Place], who: Traveller, speed: Speed, seat: Annotated[Literal["A", "B"], "座位"]):
        got.extend([stops, who, speed, seat])

    def model(messages, tools):
        schemas[:] = tools
        who = {"name": "Mei", "home": {"city": "台南"}}
        return "done" if got else calling("tool", stops=[{"city": "台北"}], who=who, speed="fast", seat="A")

    _, run = Agent(model, tools=[订票]).run("book")
    assert got == [[Place("台北")], Traveller(name="Mei", home=Place("台南")), Speed.FAST, "A"]
    assert schemas[0]["function"]["parameters"]["properties"]["seat"]["description"] == "座位"
    assert [(step.name, step.requested_by) for step in run.tool_steps] == [("订票", 1)]


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (calling("math_divide", a=1, b=0), "ZeroDivisionError"),
        (calling("math_divide", a="many"), "Expected `float`, got `str`"),
        (calling("math_divide"), "missing required field `a`"),
        ({"tool_calls": [{"id": "1", "function": {"name": "math_divide", "arguments": "{"}}]}, "truncated"),
        (calling("multiply"), "no tool named multiply. The tools are: math_divide"),
    ],
)
def test_every_tool_error_goes_back_to_the_model(reply, told):
    answer, run = Agent(model_that_says(reply), tools=[divide]).run("go")
    assert told in answer
    assert run.obstacles == []


def test_it_stops_before_a_third_identical_call_with_the_same_result():
    result = Agent(lambda messages: calling("math_divide", a=1), tools=[divide]).run("go")
    assert (result.answer, result.stopped, len(result.run.tool_steps)) == (None, "loop", 2)


def test_polling_whose_result_changes_goes_on_to_the_turn_limit():
    progress = iter(range(100))

    def poll():
        return next(progress)

    result = Agent(lambda messages: calling("poll"), tools=[poll]).run("go")
    assert (result.stopped, len(result.run.llm_steps)) == ("turn_limit", 10)
    assert [note.attrs for note in result.run.notes] == [{"reason": "turn_limit"}]


def test_a_budget_stops_it_and_the_callback_still_gets_the_run():
    finished = []
    model = model_that_says(*(calling("math_divide", a=n) for n in range(9)))
    with pytest.raises(BudgetExceeded):
        Agent(model, tools=[divide], budget=Budget(steps=3), on_finish=finished.append).run("go")
    assert [(run.status, run.reason) for run in finished] == [("failed", "BudgetExceeded")]


def takes_a_socket(connection: type[object] | complex): ...


async def later(messages): ...


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: Agent("gpt-4o"), "needs a client"),
        (lambda: Agent(openai.OpenAI(api_key="k")), "needs a model"),
        (lambda: Agent(later, tools=[takes_a_socket]), "Cannot describe the tool takes_a_socket"),
        (lambda: Agent(later).run("go"), "run_async"),
    ],
)
def test_misuse_names_the_fix(misuse, message):
    with pytest.raises(BacktrailError, match=message):
        misuse()


def test_after_init_each_call_is_a_run_that_replays(project):
    source = """
        import backtrail
        backtrail.init()
        agent = backtrail.Agent(lambda messages: print("asked") or "hello", name="greeter")
        if __name__ == "__main__":
            print(agent.run("hi").run.status)
    """
    project.write("agent.py", source)
    assert project.python("agent.py").stdout == "asked\nok\n"
    assert "asked" not in project.cli("replay", "last").stdout
