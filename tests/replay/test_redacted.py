"""A redacted run replays, here and on another machine."""

import os
import re
import sys
import uuid

import pytest
from msgspec.structs import replace

import backtrail
from backtrail.testing import replaying
from tests.support.model_server import Say

ADDRESS = "mei.lin@fastmail.org"
MAILER = f"""
    import os, backtrail
    from kit import loop

    @backtrail.tool
    def send(to, key): return f"sent to {{to}}"

    answer = loop("Write to {ADDRESS}", {{"send": lambda to: send(to, os.environ["MAIL_TOKEN"])}})
    print(answer)
"""


def record_mailer(lab, server):
    server.script(Say(calls=[("send", {"to": ADDRESS})]), Say(f"Wrote to {ADDRESS}"))
    return lab.record(MAILER, env={"MAIL_TOKEN": "Zq8wX2vB7nM4kL9pR5tY"})


def test_live_values_are_put_back_with_another_key_and_no_credentials(lab, server):
    recorded = record_mailer(lab, server)
    lab.export()
    assert ADDRESS not in (lab.project.path / "run.jsonl").read_text()
    replayed = lab.replay_export(home="elsewhere")
    assert replayed.stdout == recorded.stdout == f"Wrote to {ADDRESS}\n"
    assert {pair["reason"] for pair in replayed.report["forgiven"]} == {"stand-in", "credential"}


def test_with_the_same_key_a_rotated_credential_is_forgiven_and_a_changed_address_is_not(lab, server):
    recorded = record_mailer(lab, server)
    assert lab.replay(env={"MAIL_TOKEN": "Ab3dE6gH9jK2mN5pQ8sT"}).stdout == recorded.stdout
    lab.change("mei.lin", "wei.lin")
    diverged = lab.replay(code=1)
    assert diverged.report["step"] == 1
    assert "wei.lin" not in diverged.stderr


LOOK_UP = f"""
    import backtrail
    from kit import ask, ran

    @backtrail.tool
    def owner(): return "{ADDRESS}"

    @backtrail.tool
    def send(to): ran(to)

    address = owner()
"""


def test_an_unbound_stand_in_never_reaches_a_tool_that_runs(lab):
    lab.record(LOOK_UP + "    send(address)\n")
    refusal = lab.replay("--live-tools=send", code=3)
    assert (refusal.report["step"], lab.tools_run) == (2, [])
    stand_in = re.search(r"--value '(\S+)=VALUE'", refusal.report["message"])[1]
    lab.replay("--live-tools=send", "--value", f"{stand_in}={ADDRESS}")
    assert lab.tools_run == [ADDRESS]


def test_code_that_computes_on_a_stand_in_is_told_of_redaction(lab):
    lab.record(LOOK_UP + "    ask(address.partition('@')[2])\n")
    assert "Redaction" in lab.replay(code=1).report["hints"][0]


def test_a_command_that_holds_a_stand_in_is_not_started(lab):
    lab.project.write("agent.py", "import sys\nfrom kit import ask, ran\nran('program')\nask(sys.argv[1])")
    lab.project.cli("run", "--", sys.executable, "agent.py", ADDRESS)
    lab.forget_runs_of_tools()
    stand_in = re.search(r"--value '(\S+)=VALUE'", lab.replay(code=3).report["message"])[1]
    assert lab.tools_run == []
    lab.replay("--value", f"{stand_in}={ADDRESS}")


def test_an_unbound_stand_in_never_reaches_an_inferred_tool(lab, server):
    server.script(Say(calls=[("send", {"to": ADDRESS})]), Say("Sent"))
    lab.record("from kit import loop, ran\nloop('Write to her', {'send': lambda to: ran(to)})")
    stand_in = re.search(r"--value '(\S+)=VALUE'", lab.replay("--live-tools", code=3).report["message"])[1]
    assert lab.tools_run == []
    lab.replay("--live-tools", "--value", f"{stand_in}={ADDRESS}")
    assert lab.tools_run == [ADDRESS]


TOKEN = "Zq8wX2vB7nM4-kL9pR5tY"
OWN_COPY = """
    import os, backtrail
    from kit import ask

    own = os.environ["OWN"]

    @backtrail.tool
    def login(): return {"token": os.environ["OWN"]}

    @backtrail.tool
    def fetch(text): return text.upper()[:3]

    login()
    ask(f"Sign in with {own}.")
    print(fetch(own), own)
"""


def is_stored(lab, secret, ref, home=".backtrail"):
    env = {"BACKTRAIL_HOME": str(lab.project.path / home)}
    return secret in lab.project.cli("export", ref, "--format", "jsonl", env=env).stdout


def test_the_programs_own_copy_of_a_secret_that_only_a_result_named_replays_and_is_never_stored(lab):
    lab.project.env["OWN"] = TOKEN
    recorded = lab.record(OWN_COPY)
    lab.export()
    replayed = lab.replay()
    assert replayed.stdout == recorded.stdout
    assert not is_stored(lab, TOKEN, replayed.report["runs"][0])

    elsewhere = lab.replay_export(home="elsewhere", code=1).report
    assert "--value" in elsewhere["hints"][0]
    assert not is_stored(lab, TOKEN, elsewhere["runs"][0], "elsewhere")

    lab.change("Sign in with {own}.", "用{own}登录")
    assert not is_stored(lab, TOKEN, lab.replay(code=1).report["runs"][0])


@backtrail.tool
def login():
    return {"password": os.environ["OWN"]}


@backtrail.tool
def fetch(text): ...


@pytest.mark.parametrize(
    ("secret", "is_sent_first"), [(TOKEN, True), ("my 7 p@ss, 密码!", False), ("sunshine", False)]
)
def test_a_copy_replays_hidden_or_not(record, settings, monkeypatch, secret, is_sent_first):
    def sign_in(text):
        return is_sent_first and fetch(text), login(), fetch(f"Use {text} now")

    monkeypatch.setenv("OWN", secret)
    run = record(lambda: sign_in(secret))
    for text, verdict in ((secret, "faithful"), ("another-1", "diverged")):
        with replaying(run, settings=settings) as replay:
            sign_in(text)
        assert replay.verdict.verdict == verdict


def test_under_another_key_a_fresh_id_is_not_taken_for_a_copy(record, settings, monkeypatch):
    def sign_in():
        return fetch(login()["password"]), fetch(str(uuid.uuid4()))

    monkeypatch.setenv("OWN", TOKEN)
    with replaying(record(sign_in), settings=replace(settings, redact_key="quite another key")) as replay:
        sign_in()
    assert replay.verdict.verdict == "faithful", replay.verdict
