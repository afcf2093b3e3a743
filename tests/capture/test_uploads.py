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
