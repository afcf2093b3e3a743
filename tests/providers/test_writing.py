"""Edited requests, rendered replies and errors, as forks and faults use them, through the real SDKs."""

import json

import anthropic
import openai
import pytest
from google import genai

from backtrail.errors import BacktrailError
from backtrail.model.messages import Message, Reply, ToolCall, Usage
from backtrail.providers import PROTOCOLS
from tests.providers.test_reading import PATHS, REQUESTS, messages_of
from tests.support.model_server import Response

REPLY = Reply(
    Message("assistant", "请稍等", tool_calls=[ToolCall("weather", {"city": "北京"})]), "m", usage=Usage(7, 3)
)
HELLO = [{"role": "user", "content": "Hello"}]


def ask_chat(url, streamed):
    completions = openai.OpenAI(base_url=url, api_key="k", max_retries=0).chat.completions
    if streamed:
        with completions.stream(model="m", messages=HELLO) as stream:
            reply = stream.get_final_completion()
    else:
        reply = completions.create(model="m", messages=HELLO)
    (call,) = (message := reply.choices[0].message).tool_calls
    return message.content, call.function.name, json.loads(call.function.arguments), call.id, reply.id


def ask_responses(url, streamed):
    responses = openai.OpenAI(base_url=url, api_key="k", max_retries=0).responses
    if streamed:
        with responses.stream(model="m", input="Hello") as stream:
            reply = stream.get_final_response()
    else:
        reply = openai.types.responses.Response.model_validate(
            responses.create(model="m", input="Hello").to_dict()
        )
    call = reply.output[-1]
    return reply.output_text, call.name, json.loads(call.arguments), call.call_id, reply.id


def ask_anthropic(url, streamed):
    messages = anthropic.Anthropic(base_url=url, api_key="k", max_retries=0).messages
    if streamed:
        with messages.stream(model="m", max_tokens=9, messages=HELLO) as stream:
            reply = stream.get_final_message()
    else:
        reply = messages.create(model="m", max_tokens=9, messages=HELLO)
    text, call = reply.content
    return text.text, call.name, call.input, call.id, reply.id


def ask_gemini(url, streamed):
    with genai.Client(api_key="k", http_options={"base_url": url}) as client:
        if streamed:
            (reply,) = client.models.generate_content_stream(model="m", contents="Hello")
        else:
            reply = client.models.generate_content(model="m", contents="Hello")
    (call,) = reply.function_calls
    return reply.parts[0].text, call.name, call.args, call.id, reply.response_id


SDKS = dict(zip(PATHS, [ask_chat, ask_responses, ask_anthropic, ask_gemini], strict=True))


def as_sent(wire):
    chunks = [frame.text.encode() for frame in wire.frames]
    return Response(chunks if wire.streamed else chunks[0], wire.status, dict(wire.headers))


@pytest.mark.parametrize("name", PATHS)
class TestEachProtocol:
    @pytest.mark.parametrize("streamed", [False, True])
    def test_the_sdk_parses_a_rendered_reply_with_fresh_ids(self, server, name, streamed):
        protocol = PROTOCOLS[name]
        server.answer = lambda request: as_sent(protocol.render(REPLY, streamed=streamed))
        first, second = SDKS[name](server.url, streamed), SDKS[name](server.url, streamed)
        assert first[:3] == ("请稍等", "weather", {"city": "北京"})
        assert len({*first[3:], *second[3:]}) == 4
        read_back = protocol.read_reply(protocol.body_of(protocol.render(REPLY, streamed=streamed)))
        assert (read_back.finish_reason, read_back.usage.input_tokens, read_back.model) == (
            "tool_calls",
            7,
            "m",
        )

    def test_the_sdk_raises_its_own_error_for_a_rendered_one(self, server, name):
        server.answer = lambda request: as_sent(PROTOCOLS[name].render_error(429, "slow down"))
        errors = (openai.RateLimitError, anthropic.RateLimitError, genai.errors.ClientError)
        with pytest.raises(errors, match="slow down"):
            SDKS[name](server.url, False)

    def test_an_edit_changes_what_it_names_and_nothing_else(self, name):
        protocol, body = PROTOCOLS[name], json.dumps(REQUESTS[name]).encode()
        edited = json.loads(protocol.edit_request(body, system="Be kind.", temperature=0))
        assert messages_of(protocol, edited) == [
            Message("system", "Be kind."),
            *messages_of(protocol, REQUESTS[name])[1:],
        ]
        assert protocol.read_params(edited).items() >= {"temperature": 0, "max_tokens": 9}.items()


@pytest.mark.parametrize(
    ("name", "path", "body"),
    [
        ("gemini", "/v1beta/models/old:generateContent", b"{}"),
        ("openai.chat", "/openai/deployments/old/chat/completions", b'{"model": "gpt-4o"}'),
        ("anthropic.messages", "/publishers/anthropic/models/old:rawPredict", b"{}"),
    ],
)
def test_a_model_that_the_path_names_is_changed_there_and_only_if_asked(name, path, body):
    protocol = PROTOCOLS[name]
    new_path, new_body = protocol.route(path, body, protocol.edit_request(body, model="new"))
    assert (new_path, "model" in json.loads(new_body)) == (path.replace("old", "new"), False)
    assert protocol.route(path, body, protocol.edit_request(body, temperature=1))[0] == path


def test_a_setting_that_a_protocol_lacks_is_refused():
    with pytest.raises(BacktrailError, match="no seed"):
        PROTOCOLS["anthropic.messages"].edit_request(b"{}", seed=1)
