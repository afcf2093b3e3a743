"""Recording over HTTP changes nothing for the program, whatever the response and however it is read."""

import base64
import gzip
import json
import random
import threading
import zlib
from itertools import repeat

import pytest

from tests.support.model_server import Request, Response, Say, openai_chat, sse
from tests.support.protocols import by_path

HEAD = """
    import asyncio, gc, json, os, sys
    URL = os.environ["SERVER_URL"] + "/v1/chat/completions"
    def asking(text="Hello", **more):
        return {"model": "gpt-4o", "messages": [{"role": "user", "content": text}], **more}
"""


def delta(text, **choice):
    return {"choices": [{"index": 0, "delta": {"content": text}, **choice}]}


def assert_replays(project, server, recorded):
    connections = server.connections
    assert project.cli("replay", "last").stdout == recorded.stdout
    assert server.connections == connections


def test_responses_keep_their_types_and_headers(project, server):
    def answer(request):
        response = openai_chat(Say("你好"), request)
        return Response(response.body, headers={"x-request-id": "7", "date": "now", "x-api-key": "hunter2"})

    server.answer = answer
    source = """
    import openai
    completions = openai.OpenAI().chat.completions
    raw = completions.with_raw_response.create(**asking())
    stream = completions.create(**asking(stream=True))
    with completions.with_streaming_response.create(**asking()) as lazy:
        print(type(lazy), lazy.parse())
    print(type(raw), type(raw.http_response), raw.http_response.http_version)
    print(sorted((name, value) for name, value in raw.headers.items() if name != "date"), raw.parse())
    print(type(stream), type(stream.response), list(stream), raw.http_response.elapsed.total_seconds() > 0)
    """
    recorded = project.record(HEAD + source)
    assert recorded.stdout == project.python("agent.py").stdout
    run = project.load()
    # The stream was not asked for its usage, and the provider sent none.
    assert [step.usage.input_tokens for step in run.steps] == [20, None, 20]
    assert not any(b"hunter2" in bytes(event.body) for event in run.events)


@pytest.mark.parametrize("library", ["httpx", "httpx2"])
def test_each_chunk_is_handed_on_before_the_next_is_sent_and_gzip_is_undone(project, server, library):
    seen = threading.Semaphore(0)

    def gzipped_stream():
        compressor = zlib.compressobj(wbits=31)
        for event in sse(delta(""), delta("北"), delta("京", finish_reason="stop")):
            yield compressor.compress(event) + compressor.flush(zlib.Z_SYNC_FLUSH)
            assert seen.acquire(timeout=60)
        yield compressor.flush()

    def answer(request):
        if request.path == "/seen":
            seen.release()
            return Response({})
        body = (
            json.dumps(openai_chat(Say("北京"), request).body).encode()
            if "stream" not in request.body
            else None
        )
        return Response(
            gzip.compress(body) if body else gzipped_stream(), headers={"content-encoding": "gzip"}
        )

    server.answer = answer
    source = f"""
    import {library} as httpx
    def acknowledge(line):
        if line:
            print(json.loads(line[6:]))
            httpx.get(os.environ["SERVER_URL"] + "/seen", verify=False)

    async def main():
        async with httpx.AsyncClient(verify=False) as client:
            print((await client.post(URL, json=asking())).json())
            async with client.stream("POST", URL, json=asking(stream=True)) as response:
                async for line in response.aiter_lines():
                    acknowledge(line)

    with httpx.Client(verify=False) as client:
        print(client.post(URL, json=asking()).json())
        with client.stream("POST", URL, json=asking(stream=True)) as response:
            for line in response.iter_lines():
                acknowledge(line)
    asyncio.run(main())
    """
    recorded = project.record(HEAD + source)
    run = project.load()
    assert [(step.reply.message.text, step.incomplete) for step in run.steps] == [("北京", False)] * 4
    frames = run.steps[1].attempts[0].end.read_body()["frames"]
    assert frames[0][0] < run.steps[1].first_token_ms == frames[1][0]
    assert_replays(project, server, recorded)


def test_a_stream_that_is_left_in_any_way_is_one_incomplete_step(project, server):
    def stalled():
        yield from sse(delta("partial"))
        threading.Event().wait()

    server.answer = lambda request: Response(stalled())
    source = """
    import openai, aiohttp, requests
    create = openai.OpenAI().chat.completions.create

    with create(**asking("close", stream=True)) as stream:
        print(next(stream).choices[0].delta.content)
    for chunk in create(**asking("break, then collection", stream=True)):
        break
    gc.collect()
    with requests.post(URL, json=asking("requests", stream=True), stream=True) as response:
        print(next(response.iter_lines()))

    async def main():
        async def read(started):
            completions = openai.AsyncOpenAI().chat.completions
            async for chunk in await completions.create(**asking("cancel", stream=True)):
                started.set()

        task = asyncio.create_task(read(started := asyncio.Event()))
        await started.wait()
        print(task.cancel(), await asyncio.gather(task, return_exceptions=True))
        async with aiohttp.ClientSession() as session, session.post(URL, json=asking("aiohttp")) as response:
            print(await response.content.readline())

    asyncio.run(main())
    next(still_open := create(**asking("exit", stream=True)))
    """
    recorded = project.record(HEAD + source)
    steps = project.load().steps
    assert [(step.reply.message.text, step.incomplete) for step in steps] == [("partial", True)] * 6
    assert [step.status for step in steps] == ["ok", "ok", "ok", "cancelled", "ok", "ok"]
    assert_replays(project, server, recorded)


def test_a_response_that_cannot_be_parsed_is_still_recorded_and_replays(project, server):
    bodies = [
        Response(b"<html>Bad gateway</html>", 502, {"content-type": "text/html"}),
        Response(b'{"choices": "none", "usage": 3}'),
        Response(b'{"choices": [{"message": {"content": "hi"}}], "usage": {"prompt_tokens": "many"}}'),
        Response(b'{"choices": [{"message": {"content": "\\ud83d\\u0000"}}], "n": NaN}'),
        Response(b"\xff\xfe\x00"),
        Response(b""),
        Response(b"[" * 5000),
        Response([b"data: {oops\n\n", b'data: {"choices": [7]}\n\n', b"data: \xff\n\n"]),
        Response([b'data: {"choices": [{"delta": {"tool_calls": 1}}]}\n\n', b": ping\n\n", b"data: [DO"]),
    ]
    server.script(*bodies)
    source = f"""
    import httpx2
    with httpx2.Client(verify=False) as client:
        for number in range({len(bodies)}):
            response = client.post(URL, json=asking(str(number)))
            print(response.status_code, response.content)
    """
    recorded = project.record(HEAD + source)
    run = project.load()
    assert ([step.status for step in run.steps], run.obstacles) == (["error"] + ["ok"] * 8, [])
    assert run.input_tokens is None
    assert_replays(project, server, recorded)


def test_a_response_in_gbk_is_redacted_and_replays(project, server):
    secret = "sk-proj-" + "Zq7Xw2Vk9Jm4Hp6Rt8Yb3Nc5" * 2
    page = f"北京 {secret} 晴".encode("gbk")
    server.script(Response(page, headers={"content-type": "text/html; charset=gbk"}))
    recorded = project.record(
        HEAD + "    import httpx2; print(httpx2.get(URL, verify=False).text.split()[::2])"
    )
    (frame,) = project.load().io_calls[0].attempts[0].end.read_body()["frames"]
    assert secret not in frame[1]
    assert frame[1].encode("latin-1").decode("gbk").startswith("北京")
    assert_replays(project, server, recorded)


def test_a_response_over_64_mib_passes_through_in_little_memory_and_does_not_replay(project, server):
    server.script(Response(repeat(bytes(2**20), 256), headers={"content-type": "application/zip"}))
    source = """
    import httpx2, tracemalloc
    tracemalloc.start()
    with httpx2.stream("GET", URL, verify=False) as response:
        print(sum(map(len, response.iter_raw())) >> 20, tracemalloc.get_traced_memory()[1] < 80 * 2**20)
    """
    assert project.record(HEAD + source).stdout == "256 True\n"
    assert "over 64 MiB" in project.cli("replay", "last", code=3).stderr


def test_a_connection_that_breaks_does_so_again_in_replay(project, server):
    def broken():
        yield from sse(delta("partial"))
        raise ConnectionError

    server.script(Response(broken()))
    source = """
    import httpx2
    try:
        with httpx2.stream("POST", URL, json=asking(stream=True), verify=False) as response:
            for line in response.iter_lines():
                print(line)
    except httpx2.HTTPError as error:
        print(repr(error))
    """
    recorded = project.record(HEAD + source)
    (step,) = project.load().steps
    assert (step.status, step.error.type, step.reply.message.text) == (
        "error",
        "RemoteProtocolError",
        "partial",
    )
    assert_replays(project, server, recorded)


def test_one_call_is_one_step_however_many_others_watch_it(project, server):
    server.script(Say(calls=[("weather", {"city": "Paris"})]), Say("sunny"))
    source = """
    import backtrail, openai
    from langchain_core.tools import tool
    from openinference.instrumentation.openai import OpenAIInstrumentor
    from opentelemetry.sdk.trace import TracerProvider

    backtrail.init()
    backtrail.init()
    OpenAIInstrumentor().instrument(tracer_provider=TracerProvider())

    @backtrail.llm
    def ask(question):
        return openai.OpenAI().chat.completions.create(**asking(question))

    @tool
    @backtrail.tool
    def weather(city: str) -> str:
        "The weather."
        return "sunny"

    call = ask("Paris?").choices[0].message.tool_calls[0]
    print(ask(weather.invoke(json.loads(call.function.arguments))).choices[0].message.content)
    """
    project.record(HEAD + source)
    run = project.load()
    assert [step.kind for step in run.steps] == ["llm", "tool", "llm"]
    assert (run.input_tokens, run.cost_usd) == (40, pytest.approx(40 * 2.5e-6 + 10 * 10e-6))


CHAT = """
    import base64, httpx2, random
    random.seed(1)
    first = [{"type": "text", "text": "Look."}]
    if size := int(os.environ.get("IMAGE_BYTES", 0)):
        url = "data:image/png;base64," + base64.b64encode(random.randbytes(size)).decode()
        first.append({"type": "image_url", "image_url": {"url": url}})
    request = asking(first)
    with httpx2.Client(verify=False, timeout=120) as client:
        for turn in range(int(os.environ["TURNS"])):
            reply = client.post(URL, json=request).json()["choices"][0]["message"]
            request["messages"] += [reply, {"role": "user", "content": f"{turn}: " + "go on " * 80}]
    print(len(request["messages"]))
"""


def stored_bytes(run):
    return sum(len(event.body) for event in run.events)


def test_an_image_that_is_resent_for_20_turns_is_stored_once_and_replays(project, server):
    project.env |= {"TURNS": "20", "IMAGE_BYTES": "10000000"}
    server.answer = lambda request: server.requests.clear() or Say("ok")
    recorded = project.record(HEAD + CHAT)
    run = project.load()
    image = base64.b64encode(random.Random(1).randbytes(10_000_000)).decode()
    assert run.steps[-1].prompt.messages[0].media[0].url == f"data:image/png;base64,{image}"
    assert stored_bytes(run) < len(image) * 1.01
    assert_replays(project, server, recorded)


def test_twice_the_turns_take_twice_the_space(project, server):
    sizes = []
    for turns in ("100", "200"):
        project.record(HEAD + CHAT, env={"TURNS": turns})
        sizes.append(stored_bytes(project.load()))
    assert sizes[1] < 2.1 * sizes[0]


@pytest.mark.parametrize(("mode", "kept"), [("preview", "长" * 120 + "…"), ("none", "")])
def test_with_less_content_the_numbers_are_still_kept(project, server, mode, kept):
    server.answer = lambda request: Say("长" * 200, [("weather", {"city": "长" * 200})])
    source = """
    import httpx2
    for stream in (False, True):
        request = asking("长" * 200, stream=stream, stream_options={"include_usage": True})
        httpx2.post(URL, json=request, verify=False)
    """
    project.record(HEAD + source, env={"BACKTRAIL_CONTENT": mode})
    run = project.load()
    assert [(step.reply.message.text, step.usage.input_tokens) for step in run.llm_steps] == [(kept, 20)] * 2
    assert not any("长" * (len(kept) + 1) in bytes(event.body).decode() for event in run.events)
    assert mode in project.cli("replay", "last", code=3).stderr


def test_embeddings_are_steps_but_not_the_answer(project, server):
    vector = base64.b64encode(bytes(4 * 8)).decode()
    embedded = {
        "model": "text-embedding-3-small",
        "data": [{"embedding": vector}] * 2,
        "usage": {"prompt_tokens": 6},
    }
    server.script(Say("sunny"), Response(embedded), Response({"embeddings": [{"values": [0.5, 1e-7, -1.0]}]}))
    source = """
    import httpx2
    with httpx2.Client(base_url=os.environ["SERVER_URL"], verify=False) as client:
        client.post(URL, json=asking())
        request = {"model": "text-embedding-3-small", "input": ["a", "b"]}
        print(client.post("/v1/embeddings", json=request).json())
        request = {"requests": [{"content": {"parts": [{"text": "北京"}]}}]}
        print(client.post("/v1beta/models/gemini-embedding-001:batchEmbedContents", json=request).json())
    """
    recorded = project.record(HEAD + source)
    run = project.load()
    assert [(step.name, step.reply.message.text, len(step.prompt.messages)) for step in run.steps[1:]] == [
        ("text-embedding-3-small", "2 embeddings of 8 dimensions", 2),
        ("gemini-embedding-001", "1 embedding of 3 dimensions", 1),
    ]
    assert (run.answer, len(run.transcript), run.input_tokens) == ("sunny", 2, 26)
    assert_replays(project, server, recorded)


def test_another_service_with_a_path_like_a_models_is_no_step(project, server):
    server.script(Response({"sent": True}))
    source = """
    import httpx2
    print(httpx2.post(os.environ["SERVER_URL"] + "/v1/messages", json={"to": "Ann"}, verify=False).json())
    """
    recorded = project.record(HEAD + source)
    run = project.load()
    assert (run.steps, [call.name for call in run.io_calls]) == ([], ["POST /v1/messages"])
    assert_replays(project, server, recorded)


def test_a_background_response_gets_the_reply_and_tokens_that_are_fetched_later(project, server):
    def answer(request):
        done = by_path(Say("sunny"), Request("/v1/responses", {}, {"model": "gpt-4o"})).body
        queued = done | {"status": "queued", "output": [], "usage": None}
        return Response(done if len(server.requests) > 2 else queued)

    server.answer = answer
    source = """
    import httpx2
    with httpx2.Client(base_url=os.environ["SERVER_URL"], verify=False) as client:
        request = {"model": "gpt-4o", "input": "?", "background": True}
        response = client.post("/v1/responses", json=request).json()
        while response["status"] == "queued":
            response = client.get("/v1/responses/" + response["id"]).json()
            print(response["status"])
    """
    recorded = project.record(HEAD + source)
    run = project.load()
    assert (len(run.steps), run.answer, run.input_tokens, run.unpriced_steps) == (1, "sunny", 20, [])
    assert_replays(project, server, recorded)


def test_of_two_tasks_that_inherit_a_failed_call_only_one_is_its_retry(project, server):
    server.script(Response({}, 429), Say("one"), Say("two"))
    source = """
    import httpx2
    async def main():
        async with httpx2.AsyncClient(verify=False) as client:
            await client.post(URL, json=asking())
            await asyncio.gather(*(client.post(URL, json=asking()) for _ in range(2)))
    asyncio.run(main())
    """
    project.record(HEAD + source)
    assert [len(step.attempts) for step in project.load().steps] == [2, 1]


CLIENTS = """
    import aiohttp, httpx2, requests
    URL = os.environ["SERVER_URL"] + "/v1beta/models/old:generateContent?alt=json"
    BODY = {"contents": [{"parts": [{"text": "Hello"}]}]}

    def over_httpx():
        return httpx2.post(URL, json=BODY, verify=False, timeout=None).raise_for_status().json()

    async def over_aiohttp():
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            return await (await session.post(URL, json=BODY)).json()

    def over_requests():
        (response := requests.post(URL, json=BODY)).raise_for_status()
        return response.json()

    for ask, errors in [
        (over_httpx, httpx2.HTTPError),
        (lambda: asyncio.run(over_aiohttp()), aiohttp.ClientError),
        (over_requests, requests.RequestException),
    ]:
        BODY["contents"][0]["parts"][0]["text"] += "!"
        try:
            print(repr(ask()["candidates"][0]["content"]["parts"][0]["text"]))
        except errors as error:
            print(type(error).__name__)
"""


def test_a_fork_sends_each_clients_request_to_the_new_model(project, server):
    server.render = by_path
    project.record(HEAD + CLIENTS)
    server.requests.clear()
    project.cli("fork", "last", "--at", "1", "--model", "new", "--system", "Be kind.")
    assert [request.path for request in server.requests] == [
        "/v1beta/models/new:generateContent?alt=json"
    ] * 3
    assert all(
        "Be kind." in json.dumps(request.body) and "model" not in request.body for request in server.requests
    )


@pytest.mark.parametrize(
    ("fault", "outcomes"),
    [
        ("429", ["HTTPStatusError", "ClientResponseError", "HTTPError"]),
        ("timeout", ["ReadTimeout", "ServerTimeoutError", "ReadTimeout"]),
        ("empty", ["''"] * 3),
    ],
)
def test_a_fault_reaches_each_client_as_its_own_and_replays(project, server, fault, outcomes):
    server.render = by_path
    recorded = project.record(HEAD + CLIENTS, "--fault", f"llm:{fault}=1")
    assert recorded.stdout.split() == outcomes
    assert_replays(project, server, recorded)
