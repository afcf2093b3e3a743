import json
import os
import sys

import mcp
import openai
import scenario
from agents import Agent, Runner
from agents.mcp import MCPServerStdio
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from openai.resources import chat, responses  # noqa: F401 - imported on first use otherwise


def make_server():
    server = MCPServer("sky", log_level="CRITICAL")

    @server.tool()
    def weather(city: str) -> str:
        return scenario.look_up(city, ToolError)

    return server


def server_command():
    return {"command": os.environ["PYTHON_COMMAND"], "args": [__file__, "serve"]}


async def loop(server, system, question):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    async with server as tools, openai.AsyncOpenAI() as client:
        listed = (await tools.list_tools()).tools
        schemas = [
            {"type": "function", "function": {"name": t.name, "parameters": t.input_schema}} for t in listed
        ]
        while True:
            completion = await client.chat.completions.create(
                model="gpt-4o", messages=messages, tools=schemas
            )
            messages.append(message := completion.choices[0].message)
            if not message.tool_calls:
                return message.content
            for call in message.tool_calls:
                result = await tools.call_tool(call.function.name, json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result.content[0].text})


async def stdio(*task):
    return await loop(mcp.Client(mcp.StdioServerParameters(**server_command())), *task)


async def http(*task):
    return await loop(mcp.Client(os.environ["MCP_URL"]), *task)


async def http_with_session(*task):
    return await loop(mcp.Client(os.environ["MCP_URL"], mode="legacy"), *task)


async def under_agents_sdk(system, question):
    async with MCPServerStdio(server_command(), client_session_timeout_seconds=120) as server:
        agent = Agent(name="Forecaster", instructions=system, model="gpt-4o", mcp_servers=[server])
        return (await Runner.run(agent, question)).final_output


def serve_http():
    """Prints its port, and stops when its standard input closes."""
    import socket
    import threading

    import uvicorn

    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(make_server().streamable_http_app(), log_level="critical"))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    print(listener.getsockname()[1], flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        make_server().run()
    else:
        scenario.main([stdio, http, http_with_session, under_agents_sdk], [serve_http])
