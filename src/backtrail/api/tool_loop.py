"""`Agent`: a small tool loop for programs with no framework."""

import inspect
import sys
from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from backtrail import values
from backtrail.api.agent_calls import AgentCall, AgentResult
from backtrail.api.chat_models import Json, asker, message_in
from backtrail.api.steps import tool
from backtrail.api.tool_schemas import InvalidArguments, Tool, by_provider_name
from backtrail.errors import BacktrailError
from backtrail.jsontext import as_text, loads_or_text
from backtrail.policies.checks import check_count
from backtrail.record.drivers import Function

if TYPE_CHECKING:
    from backtrail.model.run import Run
    from backtrail.policies.budget import Budget

Loop = Generator[Callable[[], Any], Any, str | None]
"""Yields each call to make and is sent its result, so that one loop serves sync and async code."""


class Agent:
    """Asks a model, runs the tools that it calls, and goes on until it answers.

    `client` has `chat.completions.create`, or is a function that takes the messages and returns a
    completion, a message or text. Further keywords, such as `max_tokens`, go to the model.
    """

    def __init__(
        self,
        client: Any,
        *,
        model: str | None = None,
        tools: Iterable[Function] = (),
        system: str | None = None,
        name: str = "agent",
        max_turns: int = 10,
        temperature: float | None = 0.1,
        budget: "Budget | None" = None,
        on_finish: "Callable[[Run], object] | None" = None,
        **params: Any,
    ) -> None:
        check_count("Agent's max_turns", max_turns)
        if params.get("stream"):
            raise BacktrailError("Agent reads whole replies. Leave out stream=True.")
        self.name = name
        self.system = system
        self.max_turns = max_turns
        self.budget = budget
        self.on_finish = on_finish
        self._tools = by_provider_name(map(Tool, tools))
        schemas = [_schema(known_as, one) for known_as, one in self._tools.items()]
        settings = {"model": model, "tools": schemas or None, "temperature": temperature, **params}
        self._ask = asker(client, {key: value for key, value in settings.items() if value is not None})
        self._namespace = sys._getframe(1).f_globals

    def run(self, task: str) -> AgentResult:
        """Work on `task`. The result unpacks as `answer, run`."""

        def work(task: str) -> str | None:
            return _drive(self._loop(task, call))

        with AgentCall(self, self._namespace, "run") as call:
            return call.result(call.recorded(work)(task))

    async def run_async(self, task: str) -> AgentResult:
        """As `run`, for async clients and tools. Plain ones run in a thread."""

        async def work(task: str) -> str | None:
            return await _drive_async(self._loop(task, call))

        with AgentCall(self, self._namespace, "run_async") as call:
            return call.result(await call.recorded(work)(task))

    def _loop(self, task: str, call: AgentCall) -> Loop:
        call.begin()
        messages: list[Json] = [{"role": "system", "content": self.system}] if self.system else []
        messages.append({"role": "user", "content": task})
        history: list[tuple[Any, str]] = []
        for _ in range(self.max_turns):
            reply = message_in((yield self._ask(list(messages))))
            messages.append(reply)
            if "tool_calls" not in reply:
                return as_text(reply["content"])
            for request in reply["tool_calls"]:
                name, arguments = request["function"]["name"], request["function"].get("arguments")
                asked = (name, loads_or_text(as_text(arguments)))
                if len(history) >= 2 and history[-1] == history[-2] and history[-1][0] == asked:
                    call.stop("loop")
                    return None
                result = yield from self._use_tool(name, arguments)
                history.append((asked, result))
                messages.append({"role": "tool", "tool_call_id": request.get("id"), "content": result})
        call.stop("turn_limit")
        return None

    def _use_tool(self, name: str, arguments: Any) -> Generator[Callable[[], Any], Any, str]:
        """The text that goes back to the model, which is told of every error so that it can do better."""
        if (chosen := self._tools.get(name)) is None:
            return f"Error: there is no tool named {name}. The tools are: {', '.join(self._tools)}."
        try:
            use = partial(chosen.function, **chosen.read_arguments(arguments))
        except InvalidArguments as error:
            # A failed step of its own. It has no effects, so a fork need not have it recorded.
            use = partial(tool(partial(_refuse, error), name=chosen.name, live=True), arguments)
        try:
            return as_text(values.plain(values.encode((yield use))))
        except Exception as error:
            return f"Error: {type(error).__name__}: {error}"


def _drive(loop: Loop) -> str | None:
    resume, outcome = loop.send, None
    while True:
        try:
            action = resume(outcome)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        try:
            resume, outcome = loop.send, action()
        except Exception as error:
            resume, outcome = loop.throw, error
        if inspect.iscoroutine(outcome):
            outcome.close()
            raise BacktrailError(
                "This agent has an async client or tool. Use `await agent.run_async(task)`, "
                "or in `eval`, --agent MODULE:AGENT.run_async."
            )


async def _drive_async(loop: Loop) -> str | None:
    import asyncio

    resume, outcome = loop.send, None
    while True:
        try:
            action = resume(outcome)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        try:
            started = action() if inspect.iscoroutinefunction(action) else await asyncio.to_thread(action)
            resume, outcome = loop.send, await started if inspect.isawaitable(started) else started
        except Exception as error:
            resume, outcome = loop.throw, error


def _schema(name: str, described: Tool) -> Json:
    function = {"name": name, "description": described.description, "parameters": described.parameters}
    return {"type": "function", "function": function}


def _refuse(error: InvalidArguments, arguments: Any) -> NoReturn:
    raise error
