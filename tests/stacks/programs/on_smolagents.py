import scenario
from openai.resources import chat  # noqa: F401 - imported on first use otherwise
from smolagents import CodeAgent, LogLevel, OpenAIModel, Tool, ToolCallingAgent, tool

import backtrail


@tool
def weather(city: str) -> str:
    """The weather in a city.

    Args:
        city: Its name.
    """
    return scenario.look_up(city)


def forecaster(system="You report the weather.", kind=ToolCallingAgent, **options):
    options = {"name": "Forecaster", "tools": [weather], "verbosity_level": LogLevel.OFF, **options}
    return kind(model=OpenAIModel("gpt-4o"), instructions=system, description="Knows the weather.", **options)


def plain(system, question):
    return forecaster(system).run(question)


def streamed(system, question):
    return list(forecaster(system, stream_outputs=True).run(question, stream=True))[-1].output


def code(system, question):
    return forecaster(system, CodeAgent).run(question)


def sub_agent():
    return forecaster(name="Boss", tools=[], managed_agents=[forecaster()]).run("Paris?")


def decorated():
    class Weather(Tool):
        name, description, inputs, output_type = "weather", "The weather.", weather.inputs, "string"

        @backtrail.tool(name="sky.weather", retry=backtrail.Retry(2, backoff_s=0), idempotent=True, live=True)
        def forward(self, city: str) -> str:
            if not failures:
                failures.append(city)
                raise TimeoutError("try again")
            return scenario.look_up(city)

    failures = []
    return forecaster(tools=[Weather()]).run("Paris?")


def own_call():
    class Weather(Tool):
        name, description, inputs, output_type = "weather", "The weather.", weather.inputs, "string"

        def forward(self, city: str) -> str:
            return scenario.look_up(city)

        def __call__(self, city):
            return super().__call__(city) if city == "Paris" else self.forward(city)

    return forecaster(kind=CodeAgent, tools=[Weather()]).run("Paris?")


if __name__ == "__main__":
    scenario.main([plain, streamed, code], [sub_agent, decorated, own_call])
