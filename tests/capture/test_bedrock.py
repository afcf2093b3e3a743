"""Bedrock through boto3, whose streams have a binary framing of their own."""

import base64
import json
import struct
import zlib

import pytest

from backtrail.capture.aws_events import to_text
from backtrail.model.messages import Usage
from tests.support.model_server import Request, Response, Say
from tests.support.protocols import anthropic_messages, pieces

SECRET = "sk-proj-" + "Zq7Xw2Vk9Jm4Hp6Rt8Yb3Nc5" * 2
USAGE = {"inputTokens": 10, "cacheReadInputTokens": 900, "cacheWriteInputTokens": 90, "outputTokens": 5}
PROGRAM = """
    import io, json, os, boto3, botocore.config, backtrail

    client = boto3.client(
        "bedrock-runtime", "us-east-1", endpoint_url=os.environ["SERVER_URL"], aws_access_key_id="id",
        aws_secret_access_key="secret", config=botocore.config.Config(retries={"total_max_attempts": 1}),
    )
    CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
    tools = {"tools": [{"toolSpec": {"name": "weather", "inputSchema": {"json": {"type": "object"}}}}]}
    messages = [{"role": "user", "content": [{"text": "北京?"}]}]
    asked = {"modelId": CLAUDE, "messages": messages, "toolConfig": tools}
    invoked = {"modelId": CLAUDE, "body": json.dumps({"messages": [{"role": "user", "content": "北京?"}]})}
    from_file = invoked | {"body": io.BytesIO(invoked["body"].encode())}

    def said(events):
        try:
            for event in events:
                if "chunk" in event:
                    yield json.loads(event["chunk"]["bytes"]).get("delta", {}).get("text", "")
                yield event.get("contentBlockDelta", {}).get("delta", {}).get("text", "")
        except botocore.exceptions.EventStreamError as error:
            yield f"|{error.response['Error']['Code']}"

    print(client.converse(**asked)["output"]["message"]["content"][0]["text"][:2])
    print("".join(said(client.converse_stream(**asked)["stream"]))[:2])
    print(json.load(client.invoke_model(**from_file)["body"])["content"][:1] != [])
    print("".join(said(client.invoke_model_with_response_stream(**invoked)["body"]))[:2])
    print(client.invoke_model(modelId="amazon.nova-canvas-v1:0", body="{}")["body"].read(3))
    print(*said(client.converse_stream(**asked | {"modelId": "amazon.nova-lite-v1:0"})["stream"]))
"""


def message(name, payload, kind="event"):
    pairs = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    headers = b"".join(
        struct.pack(f">B{len(k)}sBH{len(v)}s", len(k), k.encode(), 7, len(v), v.encode())
        for k, v in pairs.items()
    )
    data = json.dumps(payload).encode()
    framed = struct.pack(">II", 16 + len(headers) + len(data), len(headers))
    framed += struct.pack(">I", zlib.crc32(framed)) + headers + data
    return framed + struct.pack(">I", zlib.crc32(framed))


def event_stream(*messages):
    return Response(
        pieces(b"".join(messages), 100), headers={"content-type": "application/vnd.amazon.eventstream"}
    )


def answer(request):
    text = f"晴天 {SECRET}"
    deltas = [
        message("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": p}}) for p in pieces(text)
    ]
    if "nova-canvas" in request.path:
        return Response({"images": ["AAAA"]})
    if "nova-lite" in request.path:
        return event_stream(deltas[0], message("throttlingException", {"message": "Slow down."}, "exception"))
    if request.path.endswith("/converse"):
        output = {"message": {"role": "assistant", "content": [{"text": text}]}}
        return Response({"output": output, "stopReason": "end_turn", "usage": USAGE})
    if request.path.endswith("/converse-stream"):
        ending = message("messageStop", {"stopReason": "end_turn"}), message("metadata", {"usage": USAGE})
        return event_stream(message("messageStart", {"role": "assistant"}), *deltas, *ending)
    streamed = request.path.endswith("-stream")
    response = anthropic_messages(
        Say(text), Request("", {}, {"model": "claude-sonnet-4-5", "stream": streamed})
    )
    if not streamed:
        return response
    wrapped = (base64.b64encode(event.partition(b"data: ")[2].strip()).decode() for event in response.body)
    return event_stream(*(message("chunk", {"bytes": data, "p": "abc"}) for data in wrapped))


def test_calls_are_counted_redacted_and_replayed(project, server):
    server.answer = answer
    recorded = project.record(PROGRAM)
    assert recorded.stdout == "晴天\n晴天\nTrue\n晴天\nb'{\"i'\n晴天 s |throttlingException\n"
    run = project.load()
    usages = [Usage(1000, 5, 900, 90)] * 2 + [Usage(20, 5)] * 2 + [Usage()] * 2
    assert [step.usage for step in run.steps] == usages
    assert [step.cost_usd is not None for step in run.steps[2:]] == [True, True, False, False]
    assert [tool.name for tool in run.steps[0].prompt.tools] == ["weather"]
    assert (run.steps[-1].error.message, run.steps[1].reply.message.text[:2]) == ("Slow down.", "晴天")
    assert not any(SECRET[20:24].encode() in bytes(event.body) for event in run.events)
    connections = server.connections
    assert project.cli("replay", "last").stdout == recorded.stdout
    assert server.connections == connections


def test_a_reply_that_a_fault_has_changed_is_framed_as_bedrock_does(project, server):
    server.answer = answer
    printed = project.record(PROGRAM, "--fault", "llm:empty=1").stdout.split("\n")
    assert printed[:4] == ["", "", "False", ""]


@pytest.mark.parametrize("body", [bytes(64), message("audio", 1)[:-5] + bytes(5)])
def test_a_stream_that_holds_no_json_is_refused(body):
    with pytest.raises(ValueError, match=r"shorter|JSON"):
        to_text([body])


ASKING = {
    "nova": {"output": {"message": {"content": [{"toolUse": {"name": "send_mail", "input": {"to": "a"}}}]}}},
    "mistral": {"choices": [{"message": {"tool_calls": [{"function": {"name": "send_mail"}}]}}]},
    "profile": {"content": [{"type": "tool_use", "name": "send_mail", "input": {}}]},
    "llama": {"generation": "Action: send_mail"},
}


@pytest.mark.parametrize(
    ("model", "decorator"), [*((model, "") for model in ASKING), ("nova", "@backtrail.tool")]
)
def test_replay_holds_back_a_tool_that_an_unread_protocol_asks_for(project, server, model, decorator):
    server.answer = lambda request: Response(ASKING[model])
    project.record(f"""
        import os, httpx2, backtrail

        {decorator}
        def send_mail(to):
            open("sent", "a").write(to)

        httpx2.post(os.environ["SERVER_URL"] + "/model/a.{model}/invoke", json={{"prompt": "send_mail"}})
        send_mail("a")
    """)
    replayed = project.cli("replay", "last", code=0 if decorator else 3)
    assert (project.path / "sent").read_text() == "a"
    assert decorator or "send_mail" in replayed.stderr


def test_replay_needs_no_aws_credentials(project, server):
    server.answer = answer
    (project.path / "credentials").write_text("[default]\naws_access_key_id=a\naws_secret_access_key=b")
    env = {name: None for name in project.env if name.startswith("AWS_")}
    env |= {"AWS_EC2_METADATA_DISABLED": "true", "HOME": str(project.path), "USERPROFILE": str(project.path)}
    program = PROGRAM.replace('aws_access_key_id="id",', "").replace('aws_secret_access_key="secret", ', "")
    recorded = project.record(program, env=env | {"AWS_SHARED_CREDENTIALS_FILE": "credentials"})
    assert project.cli("replay", "last", env=env).stdout == recorded.stdout
