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

    def post(**body):
        return httpx2.post(URL, verify=False, **body)

    print({sending}.text)
"""


@pytest.mark.parametrize(
    "sending",
    [
        'post(content=open("notes.txt", "rb"))',
        "asyncio.run(send_async())",
        'post(files={"file": Pipe()})',
        'post(content=bytes(40_000_000) + open("notes.txt", "rb").read())',
    ],
)
def test_any_other_body_replays_until_it_changes(project, server, sending):
    server.script(Response({"text": "hello"}))
    project.write("notes.txt", "first\nnotes")
    recorded = project.record(STREAMED.format(sending=sending))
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
