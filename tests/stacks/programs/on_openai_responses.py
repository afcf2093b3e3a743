import json

import openai
import scenario
from openai.resources import responses  # noqa: F401 - imported on first use otherwise

import backtrail

TOOLS = [{"type": "function", "name": "weather", "parameters": {"type": "object"}}]


@backtrail.tool
def weather(city):
    return scenario.look_up(city)


def start(system, question):
    return {"model": "gpt-4o", "tools": TOOLS, "instructions": system, "input": question}


def answer_calls(request, response):
    """The history stays on the server: the next request holds only the results."""
    request |= {"previous_response_id": response.id, "input": []}
    for call in (item for item in response.output if item.type == "function_call"):
        try:
            result = weather(**json.loads(call.arguments))
        except Exception as error:
            result = f"Error: {error}"
        request["input"].append({"type": "function_call_output", "call_id": call.call_id, "output": result})
    return bool(request["input"])


def plain(*task):
    client, request = openai.OpenAI(), start(*task)
    while answer_calls(request, response := client.responses.create(**request)):
        pass
    return response.output_text


async def async_streamed(*task):
    request = start(*task)
    async with openai.AsyncOpenAI() as client:
        while True:
            async with client.responses.stream(**request) as stream:
                response = await stream.get_final_response()
            if not answer_calls(request, response):
                return response.output_text


if __name__ == "__main__":
    scenario.main([plain, async_streamed])
