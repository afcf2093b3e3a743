"""Real SDKs and instrumentors, sending to a real server."""

import time

import pytest

from tests.support.model_server import Say

PROVIDER = """
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
"""
LOOP = """
    def loop():
        client, messages = openai.OpenAI(), [{"role": "user", "content": "北京天气如何？"}]
        reply = client.chat.completions.create(model="gpt-4o", messages=messages).choices[0].message
        result = {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": weather(city="北京")}
        messages += [reply.model_dump(exclude_none=True), result]
        return client.chat.completions.create(model="gpt-4o", messages=messages).choices[0].message.content
"""
OPENINFERENCE = """
    from openinference.instrumentation.openai import OpenAIInstrumentor
    OpenAIInstrumentor().instrument()
"""
PYDANTIC_AI = """
    from pydantic_ai import Agent

    Agent.instrument_all()
    agent = Agent("openai-chat:gpt-4o", name="forecaster")

    @agent.tool_plain
    def weather(city: str) -> str:
        return "晴"

    agent.run_sync("北京天气如何？")
"""
BY_HAND = """
    import openai

    def weather(city):
        return "晴"

    with trace.get_tracer("shop").start_as_current_span("forecaster"):
        loop()
"""
LANGFUSE = """
    from langfuse import get_client, observe
    from langfuse.openai import openai

    @observe(as_type="tool")
    def weather(city):
        return "晴"

    observe(name="forecaster")(loop)()
    get_client().shutdown()
"""
PROGRAMS = {
    "openinference": PROVIDER + OPENINFERENCE + LOOP + BY_HAND,
    "pydantic ai": PROVIDER + PYDANTIC_AI,
    "pydantic ai and openinference": PROVIDER + OPENINFERENCE + PYDANTIC_AI,
    "langfuse": LOOP + LANGFUSE,
}


@pytest.mark.parametrize("sender", PROGRAMS)
def test_a_real_sender_gives_the_whole_run(hub, project, server, sender):
    server.script(Say(calls=[("weather", {"city": "北京"})]), Say("今天是晴天。", usage=(30, 7)))
    env = {"LANGFUSE_BASE_URL": hub.url, "LANGFUSE_PUBLIC_KEY": "pk-lf-1", "LANGFUSE_SECRET_KEY": "sk-lf-1"}
    env |= {
        "OTEL_EXPORTER_OTLP_ENDPOINT": hub.url,
        "OTEL_EXPORTER_OTLP_TIMEOUT": "120",
        "LANGFUSE_TIMEOUT": "120",
    }
    started_at = time.time()
    project.python(project.write("app.py", PROGRAMS[sender]), env=env)

    run = hub.project.load()
    assert run.started_at > started_at
    assert (run.name, run.status, run.answer) == ("forecaster", "ok", "今天是晴天。")
    assert [(step.name, step.status) for step in run.steps] == [
        (n, "ok") for n in ("gpt-4o", "weather", "gpt-4o")
    ]
    assert (run.steps[1].input, run.steps[1].output) == ({"city": "北京"}, "晴")
    assert (run.input_tokens, run.output_tokens) == (50, 12)
    assert [line.message.role for line in run.transcript] == ["user", "assistant", "tool", "assistant"]


def test_a_run_joins_the_current_trace(project):
    program = """
        import backtrail
        from opentelemetry.sdk.trace import TracerProvider

        backtrail.init()
        with TracerProvider().get_tracer("shop").start_as_current_span("request") as span:
            backtrail.agent(lambda: "done")()
            print(f"{span.context.trace_id:032x} {span.context.span_id:016x}")
    """
    trace_id, span_id = project.python(project.write("app.py", program)).stdout.split()
    run = project.load()
    assert (run.trace_id, run.attrs["parent_span_id"]) == (trace_id, span_id)
    assert f'"parentSpanId":"{span_id}"' in project.cli("export", "--format", "otlp").stdout


def test_a_command_joins_the_trace_that_started_it(project):
    project.record("pass", env={"TRACEPARENT": f"00-{'ab' * 16}-{'cd' * 8}-01"})
    run = project.load()
    assert (run.trace_id, run.attrs["parent_span_id"]) == ("ab" * 16, "cd" * 8)
