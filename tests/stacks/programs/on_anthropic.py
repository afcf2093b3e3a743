import anthropic
import scenario
from anthropic.resources import beta  # noqa: F401 - imported on first use otherwise


@anthropic.beta_tool
def weather(city: str) -> str:
    """The weather in a city."""
    return scenario.look_up(city)


@anthropic.beta_async_tool(name="weather")
async def async_weather(city: str) -> str:
    """The weather in a city."""
    return scenario.look_up(city)


def runner(client, tool, system, question, **options):
    messages = [{"role": "user", "content": question}]
    return client.beta.messages.tool_runner(
        model="claude-sonnet-4-6", max_tokens=100, system=system, messages=messages, tools=[tool], **options
    )


def plain(*task):
    return runner(anthropic.Anthropic(), weather, *task).until_done().content[0].text


def streamed(*task):
    return runner(anthropic.Anthropic(), weather, *task, stream=True).until_done().content[0].text


async def asynchronous(*task, **options):
    async with anthropic.AsyncAnthropic() as client:
        return (await runner(client, async_weather, *task, **options).until_done()).content[0].text


async def async_streamed(*task):
    return await asynchronous(*task, stream=True)


async def session_tools():
    from anthropic.lib.tools._beta_session_runner import run_runnable_tool

    return [await run_runnable_tool(tool, {"city": "Paris"}) for tool in (weather, async_weather)]


if __name__ == "__main__":
    scenario.main([plain, streamed, asynchronous, async_streamed], [session_tools])
