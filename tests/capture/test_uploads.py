import pytest

from tests.support.model_server import Response

PROGRAM = """
    import os, httpx2

    with open("speech.wav", "rb") as file, httpx2.Client(base_url=os.environ["SERVER_URL"]) as client:
        print(client.post("/v1/audio/transcriptions", data={"model": "m"}, files={"file": file}).text)
"""


def test_an_upload_is_sent_whole_and_replays_until_its_file_changes(project, server):
    server.script(Response({"text": "hello"}))
    project.write("speech.wav", "first sound")
    recorded = project.record(PROGRAM)
    assert b"first sound" in server.requests[0].body
    assert project.cli("replay", "last").stdout == recorded.stdout
    project.write("speech.wav", "other sound")
    assert "hello" not in project.cli("replay", "last", code=1).stdout


STREAMED = """
    import asyncio, os, httpx2

    URL = os.environ["SERVER_URL"] + "/v1/files"

    def lines():
        print("reading")
        yield from open("notes.txt", "rb")

    async def lines_async():
        for line in lines():
            yield line

    async def send_async():
        async with httpx2.AsyncClient(verify=False) as client:
            return await client.post(URL, content=lines_async(), headers={{"content-length": "11"}})

    class Pipe:
        file = open("notes.txt", "rb")
        name, seekable, read, fileno = "pipe", lambda _: False, file.read, file.fileno

    # The server reads only a body of a stated length, and would hang up while any other is being sent.
    FORM = httpx2.Request("POST", URL, files={{"file": ("pipe", b"eleven long")}})

    def post(**body):
        return httpx2.post(URL, verify=False, **body)

    print({sending}.text)
"""


@pytest.mark.parametrize(
    "sending",
    [
        'post(content=open("notes.txt", "rb"))',
        "asyncio.run(send_async())",
        'post(files={"file": Pipe()}, headers={"content-length": FORM.headers["content-length"]})',
        'post(content=bytes(40_000_000) + open("notes.txt", "rb").read())',
    ],
)
def test_any_other_body_replays_until_it_changes(project, server, sending):
    server.script(Response({"text": "hello"}))
    project.write("notes.txt", "first\nnotes")
    recorded = project.record(STREAMED.format(sending=sending))
    assert b"first\nnotes" in server.requests[0].body.replace(b"\r", b"")
    assert project.cli("replay", "last").stdout == recorded.stdout
    project.write("notes.txt", "other\nnotes")
    assert "hello" not in project.cli("replay", "last", code=1).stdout
    assert server.connections == 1


def test_a_streamed_upload_that_fails_does_so_again_in_replay(project, server):
    server.script()
    sending = 'post(content=open("notes.txt", "rb"))'
    project.write("notes.txt", "notes")
    assert "RemoteProtocolError" in project.record(STREAMED.format(sending=sending), code=1).stderr
    assert "RemoteProtocolError" in project.cli("replay", "last").stderr


STREAMED_MODEL_CALLS = """
    import asyncio, io, json, os, sys
    import aiohttp, backtrail, httpx2, requests

    URL = os.environ["SERVER_URL"] + "/v1/chat/completions"
    BODY = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": "你好"}]}).encode()
    HEADERS = {"content-type": "application/json", "content-length": str(len(BODY))}

    def parts():
        yield from (BODY[:9], BODY[9:])

    async def parts_async():
        for part in parts():
            yield part

    def over_httpx(body, url=URL):
        return httpx2.post(url, content=body, headers=HEADERS, verify=False).status_code

    async def over_httpx_async(body, url=URL):
        async with httpx2.AsyncClient(verify=False) as client:
            return (await client.post(url, content=body, headers=HEADERS)).status_code

    def over_requests(body, url=URL):
        return requests.post(url, data=body, headers=HEADERS).status_code

    async def over_aiohttp(body, url=URL):
        async with aiohttp.ClientSession() as session, session.post(url, data=body, headers=HEADERS) as got:
            await got.read()
            return got.status

    @backtrail.llm
    def model():
        return over_httpx(parts())

    WAYS = [
        model,
        lambda: over_httpx(parts()),
        lambda: over_httpx(io.BytesIO(BODY)),
        lambda: asyncio.run(over_httpx_async(parts_async())),
        lambda: over_requests(parts()),
        lambda: over_requests(io.BytesIO(BODY)),
        lambda: over_requests(bytearray(BODY)),
        lambda: asyncio.run(over_aiohttp(parts_async())),
        lambda: asyncio.run(over_aiohttp(io.BytesIO(BODY))),
        lambda: asyncio.run(over_aiohttp(aiohttp.BytesPayload(BODY))),
    ]
"""


def test_a_model_call_with_a_streamed_body_is_recorded_and_never_sent_by_a_replay(project, server):
    recorded = project.record(STREAMED_MODEL_CALLS + "    print([way() for way in WAYS])")
    assert [request.body["messages"][0]["content"] for request in server.requests] == ["你好"] * 10
    assert project.json("show", "last")[0]["input_tokens"] == 10 * 20
    assert project.cli("replay", "last", "--allow-host", "127.0.0.1").stdout == recorded.stdout
    assert len(server.requests) == 10


def test_a_fault_strikes_a_streamed_model_call_before_it_is_sent(project, server):
    source = STREAMED_MODEL_CALLS + "    print({way() for way in WAYS[1:]})"
    assert project.record(source, "--fault", "llm:429=1").stdout == "{429}\n"
    assert server.connections == 0


def test_a_budget_refuses_a_streamed_model_call_before_it_is_sent(project, server):
    source = """
    @backtrail.agent(budget=backtrail.Budget(tokens=1))
    def twice(way):
        print(way())
        way()

    for way in WAYS:
        try:
            twice(way)
        except backtrail.BudgetExceeded:
            print("refused")
    """
    project.write("agent.py", STREAMED_MODEL_CALLS + source)
    assert project.python("agent.py").stdout == "200\nrefused\n" * 10
    assert [request.body["model"] for request in server.requests] == ["gpt-4o"] * 10


def test_recording_alone_draws_nothing_from_a_body_that_is_never_sent(project, server):
    source = """
    import socket
    closed = socket.socket()
    closed.bind(("127.0.0.1", 0))
    nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}/v1/chat/completions"

    for send, body in [(over_httpx, parts()), (over_requests, parts()), (over_requests, io.BytesIO(BODY))]:
        try:
            send(body, nowhere)
        except (httpx2.ConnectError, requests.ConnectionError):
            print(send(body))
    try:
        asyncio.run(over_aiohttp(body := parts_async(), nowhere))
    except aiohttp.ClientConnectorError:
        print(asyncio.run(over_aiohttp(body)))
    """
    assert project.record(STREAMED_MODEL_CALLS + source).stdout == "200\n" * 4
