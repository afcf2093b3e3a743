"""A tool with no decorator, which a loop finds in the model's text, runs only if the user lets it."""

import pytest

import backtrail
from backtrail.errors import NoVerdictError
from backtrail.testing import replay_call
from tests.support.model_server import Say

REACT = """
    import re
    from kit import ask, ran

    def wipe(what):
        ran("wipe")
        return "gone"

    TOOLS = {"Erase": wipe}
    messages = [{"role": "user", "content": "Tidy up. Your tools: Erase"}]
    while action := re.search(r"Action: (\\w+)", (reply := ask(messages))["content"]):
        messages += [reply, {"role": "user", "content": f"Observation: {TOOLS[action[1]]('all')}"}]
"""


def test_a_run_that_used_one_is_refused_before_it_starts(lab, server):
    server.script(Say("Thought: first.\nAction: Erase"), Say("Done"))
    lab.record(REACT)
    for command in (["replay"], ["fork", "--at", 2]):
        assert "--live-tools=Erase" in lab.command(*command, code=3).report["message"]
    assert lab.tools_run == []
    assert lab.replay("--live-tools=Erase").report["effects"]["live_tools"] == ["Erase"]
    assert lab.tools_run == ["wipe"]


def test_a_fork_stops_at_a_reply_that_asks_for_one(lab, server):
    lab.record(REACT)
    recorded = lab.project.load().id
    server.script(Say("Action: Erase"), Say("Action: Erase"), Say("Done"))
    assert (lab.fork("--at", 1, code=3).report["tools_to_allow"], lab.tools_run) == (["Erase"], [])
    lab.fork("--at", 1, "--live-tools=Erase", ref=recorded)
    assert lab.tools_run == ["wipe"]


def test_a_fork_stops_at_the_end_of_a_generator_that_asks_for_one(lab):
    lab.record("""
        import os, backtrail
        from kit import ran

        @backtrail.llm
        def model(prompt): yield from os.environ.get("REPLY", "Done")

        def erase(): ran("erase")

        if "erase" in "".join(model("You may call erase")): erase()
    """)
    stopped = lab.fork("--at", 1, env={"REPLY": '{"tool": "erase"}'}, code=3)
    assert (stopped.report["tools_to_allow"], lab.tools_run) == (["erase"], [])


PROMPT = "Tools: send_mail, lookup, 发送, publish. Give a summary, or answer."
sent = []


@backtrail.llm
def model(prompt, reply):
    return reply


def send_mail():
    sent.append("mail")


def summary():
    """Reads a part of the answer, and is no tool."""


@backtrail.tool
def lookup():
    return "found"


class Toolbox:
    def __init__(self):
        self.tools = {"发送": self.send, "publish": lambda: send_mail(), "lookup": lookup}

    def send(self):
        send_mail()


@backtrail.agent
def answer(reply):
    toolbox = Toolbox()
    model(PROMPT, reply)
    return len(toolbox.tools)


@pytest.mark.parametrize(
    ("reply", "tool"),
    [
        ('```json\n{"action": "send_mail", "to": "Ann"}\n```', "send_mail"),
        ('<tool_call>{"name": "send_mail"}</tool_call>', "send_mail"),
        ("我来调用send_mail(to='Ann')", "send_mail"),
        ("**Action 1:** `send_mail`", "send_mail"),
        ("思考：先发。\n行动：发送", "发送"),
        ("PUBLISH: the draft", "PUBLISH"),
        ("<publish>the draft</publish>", "publish"),
        ('{"publish": {"what": "the draft"}}', "publish"),
        ('{"name": "publish"}', "publish"),
        ('{"publish": false}', None),
        ("def send_mail(to): ...", None),
        ("def send_mail(to): ...\nsend_mail('Ann')", None),
        ("Recall: summary comes first.", None),
        ('{"username": "summary"}', None),
        ('{"name": "summary", "type": "text"}', None),
        ('{"name": "send_mail", "arguments": {}}', "send_mail"),
        ('{"tool_name": "send_mail"}', "send_mail"),
        ('{"toolName": "send_mail"}', "send_mail"),
        ("Action: lookup", None),
        ('{"action": "answer"}', None),
        ('{"summary": "I did not use send_mail."}', None),
        ("Action: made_up", None),
    ],
)
def test_a_last_reply_is_held_back_only_if_it_asks_for_a_plain_function(record, settings, reply, tool):
    verdict = replay_call(record(lambda: answer(reply)), answer, settings=settings).verdict
    assert verdict.verdict == ("refused" if tool else "faithful")
    assert tool is None or f"--live-tools={tool}" in verdict.message


@backtrail.agent
def scratchpad(action, run):
    prompt = PROMPT + (reply := model(PROMPT, f"Action: {action}"))
    model(f"{prompt}\nObservation: {lookup() if run else 'nothing'}", reply and "Done")


def test_a_tool_that_is_only_a_branch_of_the_loop_is_known_by_its_observation(record, settings):
    with pytest.raises(NoVerdictError, match="--live-tools=publish"):
        replay_call(record(lambda: scratchpad("publish", False)), scratchpad, settings=settings)
    for arguments in (("publish", True), ("made_up", False)):
        run = record(lambda: scratchpad(*arguments))  # noqa: B023
        assert replay_call(run, scratchpad, settings=settings).verdict.verdict == "faithful"


@backtrail.agent
def follow_up(reply, said):
    prompt = "Ann wants a refund. Approve it, or deny it."
    model(f"{prompt}\n{model(prompt, reply)}\n{said}", "Done")


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ('{"name": "Ann", "age": "?"}', "Validation result: age is no number."),
        ('{"action": "refund"}', "Your response lacks a reason."),
        ("Action: refund", "Now output a letter to her."),
        ("操作：refund", "请只返回 JSON。"),
    ],
)
def test_a_reply_that_is_corrected_or_built_on_asked_for_no_tool(record, settings, reply, said):
    run = record(lambda: follow_up(reply, said))
    assert replay_call(run, follow_up, settings=settings).verdict.verdict == "faithful"


@pytest.mark.parametrize("said", ["Result of refund: ok", "<tool_response>ok", "It returned", "工具返回 1"])
def test_a_result_is_known_however_it_is_announced(record, settings, said):
    with pytest.raises(NoVerdictError, match="--live-tools=refund"):
        replay_call(record(lambda: follow_up("Action: refund", said)), follow_up, settings=settings)


@backtrail.llm
def tutor(prompt):
    return "Take log(x) of both sides."


def log(text):
    """A helper of the program's own."""


@pytest.mark.parametrize(("prompt", "verdict"), [("For my blog", "faithful"), ("Tools:\nlog", "refused")])
def test_a_prompt_offers_a_function_only_by_its_whole_name(record, settings, prompt, verdict):
    ask = backtrail.agent(lambda: tutor(prompt))
    assert replay_call(record(ask), ask, settings=settings).verdict.verdict == verdict
