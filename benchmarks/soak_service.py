"""The web service that `benchmarks.soak` loads, and the model behind it."""

import asyncio
import json
import os
import random
import socket
import sys
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

import backtrail
from benchmarks.harness import prose

MODEL_S = 0.2
TURNS = 3
STEPS = 2 * TURNS - 1

_draw = random.Random(0)
_SYSTEM = prose(_draw, 1000)
_TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}]
_TEXTS = [prose(_draw, 400) for _ in range(1000)]

if os.environ.get("SOAK_RECORD"):
    backtrail.init()


@cache
def _session() -> Any:
    import aiohttp

    return aiohttp.ClientSession(os.environ["SOAK_MODEL"], connector=aiohttp.TCPConnector(limit=0))


@backtrail.tool
async def look_up(ticket: str) -> str:
    await asyncio.sleep(float(os.environ["SOAK_TOOL_S"]))
    return f"{ticket} {_draw.choice(_TEXTS)}"


@backtrail.agent
async def answer(ticket: str) -> str:
    messages = [{"role": "system", "content": _SYSTEM}, {"role": "user", "content": ticket}]
    while True:
        request = {"model": "gpt-4o-mini", "messages": messages, "tools": _TOOLS}
        async with _session().post("/v1/chat/completions", json=request) as response:
            messages.append(message := (await response.json())["choices"][0]["message"])
        if "tool_calls" not in message:
            return str(message["content"])
        for call in message["tool_calls"]:
            result = await look_up(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


async def app(scope: dict[str, Any], _: object, send: Callable[[dict[str, Any]], Awaitable[None]]) -> None:
    """`GET /TICKET` runs the agent, and names the ticket that its answer is about."""
    ticket = (await answer(scope["path"][1:])).split()[0]
    await send({"type": "http.response.start", "status": 204, "headers": [(b"ticket", ticket.encode())]})
    await send({"type": "http.response.body"})


def _reply(request: dict[str, Any]) -> bytes:
    ticket, turn = request["messages"][1]["content"], len(request["messages"]) // 2
    message: dict[str, Any] = {"role": "assistant", "content": f"{ticket} {_draw.choice(_TEXTS)}"}
    if turn < TURNS:
        function = {"name": "look_up", "arguments": json.dumps({"ticket": ticket})}
        message["tool_calls"] = [{"id": f"call_{turn}", "type": "function", "function": function}]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if turn < TURNS else "stop"}
    usage = {"prompt_tokens": 400 * turn, "completion_tokens": 100}
    body = json.dumps({"model": request["model"], "choices": [choice], "usage": usage}).encode()
    return b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (
        len(body),
        body,
    )


async def _model(listener: socket.socket) -> None:
    """Bare HTTP, so that the machine's time goes to the service."""

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                length = int(head.lower().partition(b"content-length:")[2].split()[0])
                reply = _reply(json.loads(await reader.readexactly(length)))
                asyncio.get_running_loop().call_later(MODEL_S, writer.write, reply)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    await (await asyncio.start_server(converse, sock=listener, backlog=1024)).serve_forever()


if __name__ == "__main__":
    asyncio.run(_model(socket.socket(fileno=int(sys.argv[1]))))
