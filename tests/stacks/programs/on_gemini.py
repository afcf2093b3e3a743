import scenario
from google import genai


def weather(city: str) -> str:
    """The weather in a city."""
    return scenario.look_up(city)


def chat(client, system):
    return client.chats.create(
        model="gemini-2.5-flash", config={"system_instruction": system, "tools": [weather]}
    )


def plain(system, question):
    with genai.Client() as client:
        return chat(client, system).send_message(question).text


def streamed(system, question):
    with genai.Client() as client:
        return "".join(chunk.text or "" for chunk in chat(client, system).send_message_stream(question))


async def asynchronous(system, question):
    async with genai.Client().aio as client:
        return (await chat(client, system).send_message(question)).text


async def async_streamed(system, question):
    async with genai.Client().aio as client:
        return "".join(
            [chunk.text or "" async for chunk in await chat(client, system).send_message_stream(question)]
        )


if __name__ == "__main__":
    scenario.main([plain, streamed, asynchronous, async_streamed])
