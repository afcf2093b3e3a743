import json
import sys

import pytest

from backtrail.capture import install_hooks
from backtrail.record.content import Content
from backtrail.record.context import using
from backtrail.record.runs import end_run, start_run
from backtrail.replay.scratch import read_journals
from backtrail.settings import Settings
from tests.support.model_server import Say

# A model client with no SDK, whose import would take most of each test's time.
KIT = """
    import json, os
    import httpx2

    def ask(messages, **more):
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        body = {"model": "gpt-4o", "messages": messages, **more}
        with httpx2.Client(verify=False) as client:
            response = client.post(os.environ["SERVER_URL"] + "/v1/chat/completions", json=body)
        return response.raise_for_status().json()["choices"][0]["message"]

    def loop(question, tools, system="Be brief."):
        messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
        while (reply := ask(messages)).get("tool_calls"):
            messages.append(reply)
            for call in reply["tool_calls"]:
                result = tools[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": str(result)})
        return reply["content"]

    def ran(name):
        with open("ran.log", "a") as log:
            log.write(name + " ")
"""


class Lab:
    """A project with the kit, and shorthand for the commands under test."""

    def __init__(self, project):
        self.project = project
        project.write("kit.py", KIT)

    def record(self, source, *flags, **options):
        result = self.project.record(source, *flags, **options)
        self.forget_runs_of_tools()
        return result

    def change(self, old, new, file="agent.py"):
        source = (self.project.path / file).read_text(encoding="utf-8")
        assert old in source
        self.project.write(file, source.replace(old, new))

    def command(self, name, *args, ref="last", **options):
        """The finished process, with the command's JSON report as `report`."""
        result = self.project.cli(name, ref, "--report", "report.json", *args, **options)
        result.report = json.loads((self.project.path / "report.json").read_text(encoding="utf-8"))
        assert "Traceback" not in result.stderr or "backtrail/cli" not in result.stderr
        return result

    def replay(self, *args, **options):
        return self.command("replay", *args, **options)

    def fork(self, *args, **options):
        return self.command("fork", *args, **options)

    def export(self, change=lambda text: text):
        text = self.project.cli("export", "last", "--format", "jsonl").stdout
        (self.project.path / "run.jsonl").write_text(change(text), encoding="utf-8")

    def replay_export(self, *args, home=".backtrail", **options):
        env = {"BACKTRAIL_HOME": str(self.project.path / home)} | options.pop("env", {})
        return self.replay(*args, "--", sys.executable, "agent.py", ref="run.jsonl", env=env, **options)

    @property
    def tools_run(self):
        log = self.project.path / "ran.log"
        return log.read_text().split() if log.exists() else []

    def forget_runs_of_tools(self):
        (self.project.path / "ran.log").unlink(missing_ok=True)


@pytest.fixture
def settings(tmp_path):
    return Settings(home=str(tmp_path), min_free_mb=0, redact_key="the same stand-ins in every test run")


@pytest.fixture
def record(settings):
    """Records a call in this process, and gives its run."""

    def record(call):
        install_hooks()
        recorder = start_run(settings, Content(settings), {"name": "test"})
        with using(recorder.scope):
            call()
        end_run(recorder)
        return read_journals(settings, recorder.address.run_id)

    return record


@pytest.fixture
def lab(project, server):
    server.answer = lambda request: Say("ok")
    return Lab(project)
