"""Record, explain and replay a program on the real `openai` package."""

import pytest

from tests.support.model_server import Response, Say

AGENT = """
    import json, os
    import backtrail, openai

    @backtrail.tool
    def calculate(expression):
        open("ran.log", "a").write("x")
        left, right = expression.split("*")
        return {"value": int(left) * int(right)}

    def ask(client, messages):
        if not os.environ.get("STREAM"):
            return client.chat.completions.create(model="gpt-4o", messages=messages).choices[0].message
        usage = {"stream_options": {"include_usage": True}}
        with client.chat.completions.stream(model="gpt-4o", messages=messages, **usage) as stream:
            return stream.get_final_completion().choices[0].message

    @backtrail.agent
    def solve(question):
        client, messages = openai.OpenAI(), [{"role": "user", "content": question}]
        while (reply := ask(client, messages)).tool_calls:
            messages.append(reply.model_dump(exclude_none=True))
            for call in reply.tool_calls:
                result = calculate(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
        return reply.content

    print(solve("請計算 135 * 28"))
"""
CALCULATE = Say(calls=[("calculate", {"expression": "135 * 28"})])


@pytest.mark.parametrize("stream", ["", "1"])
def test_a_run_is_recorded_and_replays_with_no_server(project, server, stream):
    project.env["STREAM"] = stream
    server.script(Response({}, 500, {"retry-after-ms": 1}), CALCULATE, Say("答案是 3780"))
    recorded = project.record(AGENT)

    run = project.load()
    assert [(step.kind, step.name, len(step.attempts)) for step in run.steps] == [
        ("llm", "gpt-4o", 2),
        ("tool", "calculate", 1),
        ("llm", "gpt-4o", 1),
    ]
    assert (run.status, run.answer, run.input_tokens, run.output_tokens) == ("ok", "答案是 3780", 40, 10)
    assert run.cost_usd == pytest.approx(40 * 2.5e-6 + 10 * 10e-6)
    assert [(line.message.role, line.step) for line in run.transcript] == [
        ("user", None),
        ("assistant", 1),
        ("tool", 2),
        ("assistant", 3),
    ]

    server.stop()
    assert project.cli("replay", "last").stdout == recorded.stdout == "答案是 3780\n"
    assert (project.path / "ran.log").read_text() == "x"


def test_the_tools_of_an_undecorated_loop_are_inferred_and_block_replay(project, server):
    server.script(CALCULATE, Say("3780"))
    project.record(AGENT.replace("@backtrail.tool", ""))

    step = project.load().steps[1]
    assert (step.inferred, step.input, step.output) == (True, {"expression": "135 * 28"}, {"value": 3780})
    assert "@backtrail.tool" in project.cli("replay", "last", code=3).stderr
