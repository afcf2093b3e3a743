import json
import os

import httpx
import openai
import requests
import scenario
from openai.resources import chat  # noqa: F401 - imported on first use otherwise

import backtrail

TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
USAGE = {"stream_options": {"include_usage": True}}


def weather(city):
    return scenario.look_up(city)


if not os.environ.get("UNDECORATED"):
    weather = backtrail.tool(weather)


def start(system, question):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    return {"model": "gpt-4o", "tools": TOOLS, "messages": messages}


def answer_calls(request, message):
    """Run the tools that `message` asks for, and say whether there were any."""
    calls = [
        {key: call[key] for key in ("id", "type", "function")} for call in message.get("tool_calls") or ()
    ]
    request["messages"].append({"role": "assistant", "tool_calls": calls})
    for call in calls:
        try:
            result = weather(**json.loads(call["function"]["arguments"]))
        except Exception as error:
            result = f"Error: {error}"
        request["messages"].append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return bool(calls)


def loop(ask, system, question):
    request = start(system, question)
    while answer_calls(request, message := ask(**request)):
        pass
    return message["content"]


async def async_loop(ask, system, question):
    request = start(system, question)
    while answer_calls(request, message := await ask(**request)):
        pass
    return message["content"]


def message_of(completion):
    return completion.choices[0].message.model_dump()


def plain(*task, client=None):
    create = (client or openai.OpenAI()).chat.completions.create
    return loop(lambda **request: message_of(create(**request)), *task)


def streamed(*task):
    def ask(**request):
        with client.chat.completions.stream(**request, **USAGE) as stream:
            return message_of(stream.get_final_completion())

    client = openai.OpenAI()
    return loop(ask, *task)


async def asynchronous(*task):
    async def ask(**request):
        return message_of(await client.chat.completions.create(**request))

    async with openai.AsyncOpenAI() as client:
        return await async_loop(ask, *task)


async def async_streamed(*task):
    async def ask(**request):
        async with client.chat.completions.stream(**request, **USAGE) as stream:
            return message_of(await stream.get_final_completion())

    async with openai.AsyncOpenAI() as client:
        return await async_loop(ask, *task)


def azure_over_httpx(*task):
    options = {"azure_deployment": "prod", "api_version": "2024-10-21", "http_client": httpx.Client()}
    os.environ.pop("OPENAI_BASE_URL", None)
    return plain(
        *task, client=openai.AzureOpenAI(azure_endpoint=os.environ["SERVER_URL"], api_key="k", **options)
    )


def over_requests(*task):
    def ask(**request):
        response = requests.post(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", json=request)
        return response.json()["choices"][0]["message"]

    return loop(ask, *task)


if __name__ == "__main__":
    scenario.main([plain, streamed, asynchronous, async_streamed, azure_over_httpx, over_requests])
