"""History that the provider keeps is put back for display."""

from tests.support.model_server import Say
from tests.support.protocols import by_path

PROGRAM = """
    import os, httpx2

    with httpx2.Client(base_url=os.environ["SERVER_URL"]) as client:
        for where, text in (("a", "a1"), ("b", "b1"), ({"id": "a"}, "a2"), ("a", "a3")):
            request = {"model": "m", "instructions": f"on {text}", "input": text, "conversation": where}
            client.post("/v1/responses", json=request)
"""


def test_each_conversation_has_its_own_turns_and_only_the_latest_instructions(project, server):
    server.render = by_path
    server.answer = lambda request: Say(request.body["input"].upper())
    project.record(PROGRAM)
    assert [[message.text for message in step.prompt.messages] for step in project.load().llm_steps] == [
        ["on a1", "a1"],
        ["on b1", "b1"],
        ["on a2", "a1", "A1", "a2"],
        ["on a3", "a1", "A1", "a2", "A2", "a3"],
    ]
