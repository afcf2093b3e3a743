"""Tools of a provider's own kind, which the program runs, and which the model calls by another name."""

from tests.support.model_server import Response

PROGRAM = """
    import os, httpx2

    request = {"model": "m", "input": "Click it.", "tools": [{"type": "computer_use_preview"}]}
    with httpx2.Client(base_url=os.environ["SERVER_URL"]) as client:
        print("clicking", client.post("/v1/responses", json=request).json()["output"])
"""


def test_a_computer_action_blocks_replay(project, server):
    call = {"type": "computer_call", "call_id": "1", "action": {"type": "click"}}
    server.script(Response({"status": "completed", "output": [call]}))
    project.record(PROGRAM)
    refused = project.cli("replay", "last", code=3)
    assert ("computer" in refused.stderr, refused.stdout) == (True, "")
