import os

import scenario
from openai.resources import chat, responses  # noqa: F401 - imported on first use otherwise
from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ExternalToolset, ModelRetry, Tool
from pydantic_ai.models import anthropic, google, openai  # noqa: F401 - imported on first use otherwise
from pydantic_ai.output import ToolOutput
from pydantic_ai.tools import ToolDefinition

import backtrail


def weather(city: str) -> str:
    """The weather in a city."""
    return scenario.look_up(city, ModelRetry)


class Forecast(BaseModel):
    city: str


def forecaster(system="You report the weather.", model="openai-chat:gpt-4o", **options):
    return Agent(model, name="Forecaster", instructions=system, **{"tools": [weather], **options})


def plain(system, question):
    return forecaster(system).run_sync(question).output


async def async_streamed(system, question):
    async with forecaster(system, "openai-responses:gpt-4o").run_stream(question) as result:
        return await result.get_output()


async def anthropic_model(system, question):
    return (await forecaster(system, "anthropic:claude-sonnet-4-6").run(question)).output


async def gemini_model(system, question):
    return (await forecaster(system, "google:gemini-2.5-flash").run(question)).output


def structured():
    agent = forecaster(output_type=Forecast)
    first = agent.run_sync("Paris?")
    return repr(agent.run_sync("And again?", message_history=first.all_messages()).output)


def sub_agent():
    async def ask(input: str) -> str:
        return (await forecaster().run(input)).output

    boss = Agent("openai-chat:gpt-4o", tools=[ask])
    return boss.run_sync("Paris?").output


def approval():
    agent = forecaster(tools=[Tool(weather, requires_approval=True)], output_type=[str, DeferredToolRequests])
    result = agent.run_sync("Paris?")
    if not os.environ.get("RESUME"):
        return None
    approved = DeferredToolResults(approvals={call.tool_call_id: True for call in result.output.approvals})
    return agent.run_sync(message_history=result.all_messages(), deferred_tool_results=approved).output


def decorated():
    @backtrail.tool(name="sky.weather", retry=backtrail.Retry(2, backoff_s=0), idempotent=True, live=True)
    def weather(city: str) -> str:
        if not failures:
            failures.append(city)
            raise TimeoutError("try again")
        return scenario.look_up(city)

    failures = []
    return forecaster(tools=[weather]).run_sync("Paris?").output


def with_external_tool():
    toolset = ExternalToolset([ToolDefinition(name="weather")])
    return forecaster(tools=[], toolsets=[toolset], output_type=[str, DeferredToolRequests])


def unanswered():
    output = with_external_tool().run_sync("Paris?").output
    return output if isinstance(output, str) else [weather(**call.args_as_dict()) for call in output.calls]


def ending_in_a_tool():
    return forecaster(tools=[], output_type=ToolOutput(weather, name="weather")).run_sync("Paris?").output


def unhooked():
    agent = with_external_tool()
    result = agent.run_sync("Paris?")
    done = DeferredToolResults(
        calls={c.tool_call_id: weather(**c.args_as_dict()) for c in result.output.calls}
    )
    return agent.run_sync(message_history=result.all_messages(), deferred_tool_results=done).output


if __name__ == "__main__":
    scenario.main(
        [plain, async_streamed, anthropic_model, gemini_model],
        [structured, sub_agent, approval, decorated, unhooked, unanswered, ending_in_a_tool],
    )
