import os

import scenario
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import ToolRetryMiddleware, after_model, wrap_tool_call
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt
from openai.resources import chat  # noqa: F401 - imported on first use otherwise
from pydantic import BaseModel

import backtrail


@tool
def weather(city: str) -> str:
    """The weather in a city."""
    return scenario.look_up(city, ToolException)


weather.handle_tool_error = True


class Forecast(BaseModel):
    city: str


def model():
    return ChatOpenAI(model="gpt-4o", stream_usage=True)


def forecaster(system="You report the weather.", tools=(weather,), **options):
    return create_agent(model(), tools, system_prompt=system, name="Forecaster", **options)


def own_graph(system, run_tools):
    def think(state):
        return {"messages": model().bind_tools([weather]).invoke([("system", system), *state["messages"]])}

    graph = StateGraph(MessagesState).add_node(think).add_node("tools", run_tools)
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    return graph.compile(name="Forecaster")


def asking(question):
    return {"messages": [("user", question)]}


def plain(system, question):
    return forecaster(system).invoke(asking(question))["messages"][-1].text


def streamed_own_graph(system, question):
    chunks = own_graph(system, ToolNode([weather])).stream(asking(question), stream_mode="messages")
    return "".join(chunk.text for chunk, source in chunks if source["langgraph_node"] == "think")


async def asynchronous(system, question):
    return (await forecaster(system).ainvoke(asking(question)))["messages"][-1].text


async def async_streamed(system, question):
    events = [event async for event in forecaster(system).astream_events(asking(question))]
    text = "".join(
        event["data"]["chunk"].text for event in events if event["event"] == "on_chat_model_stream"
    )
    return f"{text}, after {sum(event['event'] == 'on_tool_end' for event in events)} tools"


def structured():
    agent = forecaster(response_format=ToolStrategy(Forecast))
    first = agent.invoke(asking("Paris?"))
    return repr(
        agent.invoke({"messages": [*first["messages"], ("user", "And again?")]})["structured_response"]
    )


def sub_agent():
    @tool
    def ask(input: str) -> str:
        """Ask the forecaster."""
        return plain("You report the weather.", input)

    return create_agent(model(), [ask], name="boss").invoke(asking("Paris?"))["messages"][-1].text


def approval():
    @tool
    def weather(city: str) -> str:
        """The weather in a city."""
        return scenario.look_up(city) if interrupt(f"Look up {city}?") else "refused"

    agent, config = (
        forecaster(tools=[weather], checkpointer=InMemorySaver()),
        {"configurable": {"thread_id": "1"}},
    )
    result = agent.invoke(asking("Paris?"), config)
    if not os.environ.get("RESUME"):
        return result["__interrupt__"][0].value
    return agent.invoke(Command(resume=True), config)["messages"][-1].text


def decorated():
    @tool
    @backtrail.tool(name="sky.weather", retry=backtrail.Retry(2, backoff_s=0), idempotent=True, live=True)
    def weather(city: str) -> str:
        """The weather in a city."""
        if not failures:
            failures.append(city)
            raise TimeoutError("try again")
        return scenario.look_up(city)

    failures = []
    return forecaster(tools=[weather]).invoke(asking("Paris?"))["messages"][-1].text


def command():
    class State(AgentState):
        cities: list[str]

    @tool
    def weather(city: str, runtime: ToolRuntime) -> Command:
        """The weather in a city."""
        result = ToolMessage(scenario.look_up(city), tool_call_id=runtime.tool_call_id)
        return Command(update={"cities": [city], "messages": [result]})

    return forecaster(tools=[weather], state_schema=State).invoke(asking("Paris?"))["cities"]


def unhooked():
    def run_by_hand(state):
        calls = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(scenario.look_up(**c["args"]), tool_call_id=c["id"]) for c in calls]}

    return own_graph("You report the weather.", run_by_hand).invoke(asking("Paris?"))["messages"][-1].text


def unanswered():
    class Weather(BaseTool):
        name: str = "weather"
        description: str = "The weather in a city."
        return_direct: bool = True

        def invoke(self, call, config=None, **options):
            return ToolMessage(scenario.look_up(**call["args"]), name=self.name, tool_call_id=call["id"])

        def _run(self, city: str):
            raise NotImplementedError

    return forecaster(tools=[Weather()]).invoke(asking("Paris?"))["messages"][-1].text


def middleware():
    @wrap_tool_call
    def ask_first(request, handler):
        print(model().invoke("May I?").text)
        return handler(request)

    failing = weather.model_copy(update={"handle_tool_error": False})
    retrying = ToolRetryMiddleware(max_retries=1, initial_delay=0)
    agent = forecaster(tools=[failing], middleware=[ask_first, retrying])
    return agent.invoke(asking("Atlantis?"))["messages"][-1].text


def middleware_that_runs_the_tool():
    @after_model(can_jump_to=["model"])
    def run_by_hand(state, runtime):
        calls = state["messages"][-1].tool_calls
        results = [
            ToolMessage(weather.func(**c["args"]), name=c["name"], tool_call_id=c["id"]) for c in calls
        ]
        return {"messages": results, "jump_to": "model"} if calls else None

    return forecaster(middleware=[run_by_hand]).invoke(asking("Paris?"))["messages"][-1].text


def ending_in_a_tool():
    direct = weather.model_copy(update={"return_direct": True})
    return forecaster(tools=[direct]).invoke(asking("Paris?"))["messages"][-1].text


if __name__ == "__main__":
    scenario.main(
        [plain, streamed_own_graph, asynchronous, async_streamed],
        [
            structured,
            sub_agent,
            approval,
            decorated,
            command,
            unhooked,
            unanswered,
            ending_in_a_tool,
            middleware,
            middleware_that_runs_the_tool,
        ],
    )
