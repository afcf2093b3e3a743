import os

import litellm
import scenario
from on_openai_chat import USAGE, async_loop, loop, message_of


def plain(*task):
    return loop(lambda **request: message_of(litellm.completion(**request)), *task)


def streamed_gemini(*task):
    def ask(**request):
        request |= {"model": "gemini/gemini-2.5-flash", "api_base": os.environ["SERVER_URL"], "stream": True}
        return message_of(litellm.stream_chunk_builder(list(litellm.completion(**request))))

    return loop(ask, *task)


async def async_anthropic(*task):
    async def ask(**request):
        return message_of(await litellm.acompletion(**request | {"model": "anthropic/claude-sonnet-4-6"}))

    return await async_loop(ask, *task)


async def async_streamed(*task):
    async def ask(**request):
        chunks = [chunk async for chunk in await litellm.acompletion(**request, **USAGE, stream=True)]
        return message_of(litellm.stream_chunk_builder(chunks))

    return await async_loop(ask, *task)


async def from_rust():
    request = {"model": "anthropic/claude-sonnet-4-6", "api_base": os.environ["SERVER_URL"], "max_tokens": 9}
    reply = await litellm.anthropic.messages.acreate(messages=[{"role": "user", "content": "Hi"}], **request)
    return reply["content"][0]["text"]


if __name__ == "__main__":
    scenario.main([plain, streamed_gemini, async_anthropic, async_streamed], [from_rust])
