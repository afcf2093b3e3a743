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


def interactions():
    client = genai.Client()
    asked = {
        "model": "gemini-2.5-flash",
        "tools": [{"type": "function", "name": "weather", "description": "?"}],
    }
    first = client.interactions.create(input="Paris?", **asked)
    call = first.steps[-1]
    result = {"type": "function_result", "call_id": call.id, "result": weather(**call.arguments)}
    events = client.interactions.create(
        input=[result], previous_interaction_id=first.id, stream=True, **asked
    )
    return "".join(event.delta.text for event in events if event.event_type == "step.delta")


if __name__ == "__main__":
    scenario.main([plain, streamed, asynchronous, async_streamed], [interactions])
