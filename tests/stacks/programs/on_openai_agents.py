import asyncio
import contextlib
import os
import random

import agents
import scenario
from agents import Agent, Runner, function_tool
from agents.tracing.processors import BackendSpanExporter, BatchTraceProcessor
from openai.resources import responses  # noqa: F401 - imported on first use otherwise
from pydantic import BaseModel

import backtrail


@function_tool
def weather(city: str) -> str:
    """The weather in a city."""
    return scenario.look_up(city)


class Forecast(BaseModel):
    city: str


def forecaster(system="You report the weather.", **options):
    return Agent(name="Forecaster", instructions=system, model="gpt-4o", **{"tools": [weather], **options})


def plain(system, question):
    return Runner.run_sync(forecaster(system), question).final_output


async def asynchronous(system, question):
    return (await Runner.run(forecaster(system), question)).final_output


async def async_streamed(system, question):
    result = Runner.run_streamed(forecaster(system), question)
    kinds = [event.type async for event in result.stream_events()]
    return f"{result.final_output}, in {len(kinds)} events"


async def handoff():
    @agents.input_guardrail(run_in_parallel=False)
    def on_topic(context, agent, asked):
        return agents.GuardrailFunctionOutput("about weather", tripwire_triggered=False)

    expert = forecaster(output_type=Forecast)
    triage = Agent(name="Triage", model="gpt-4o", handoffs=[expert], input_guardrails=[on_topic])
    return repr((await Runner.run(triage, "Paris?")).final_output)


async def sub_agent():
    boss = Agent(name="Boss", model="gpt-4o", tools=[forecaster().as_tool("ask", "Ask the forecaster.")])
    return (await Runner.run(boss, "Paris?")).final_output


async def approval():
    @function_tool(needs_approval=True)
    def weather(city: str) -> str:
        return scenario.look_up(city)

    result = await Runner.run(agent := forecaster(tools=[weather]), "Paris?")
    if os.environ.get("RESUME"):
        state = result.to_state()
        state.approve(result.interruptions[0])
        result = await Runner.run(agent, state)
    return result.final_output


async def decorated():
    @function_tool
    @backtrail.tool(name="sky.weather", retry=backtrail.Retry(2, backoff_s=0), idempotent=True, live=True)
    def weather(city: str) -> str:
        if not failures:
            failures.append(city)
            raise TimeoutError("try again")
        return scenario.look_up(city)

    failures = []
    return (await Runner.run(forecaster(tools=[weather]), "Paris?")).final_output


async def unhooked(max_turns=10):
    async def run(context, text):
        return scenario.look_up(text)

    tool = agents.CustomTool(name="weather", description="The weather in a city.", on_invoke_tool=run)
    return (await Runner.run(forecaster(tools=[tool]), "Paris?", max_turns=max_turns)).final_output


async def unanswered():
    with contextlib.suppress(agents.MaxTurnsExceeded):
        await unhooked(max_turns=1)


async def ending_in_a_tool():
    return (await Runner.run(forecaster(tool_use_behavior="stop_on_first_tool"), "Paris?")).final_output


async def traced():
    exporter = BackendSpanExporter(endpoint=f"{os.environ['SERVER_URL']}/v1/traces/ingest")
    agents.set_trace_processors([BatchTraceProcessor(exporter)])
    agents.set_tracing_disabled(False)
    answer = (await Runner.run(forecaster(), "Paris?")).final_output
    agents.flush_traces()
    return answer


async def five_at_once():
    @function_tool
    async def weather(city: str) -> str:
        await asyncio.sleep(random.Random(city).uniform(0, 0.005))
        return scenario.look_up(city)

    results = [await Runner.run(forecaster(tools=[weather]), f"Round {n}") for n in range(100)]
    return [
        [item.output for item in result.new_items if item.type == "tool_call_output_item"]
        for result in results
    ]


if __name__ == "__main__":
    scenario.main(
        [plain, asynchronous, async_streamed],
        [
            handoff,
            sub_agent,
            approval,
            decorated,
            unhooked,
            unanswered,
            ending_in_a_tool,
            traced,
            five_at_once,
        ],
    )
