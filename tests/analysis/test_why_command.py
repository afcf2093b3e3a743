import json
import sys

import pytest
from rich.cells import cell_len

from tests.support.chats import call, say, user
from tests.support.model_server import Response, Say

GARBLED = user("請計算 135 * 28") + call("calculate", {"expression": "13528"}, "13528") + say("答案是 13528")
FINE = user("Hello") + say("Hello.")


def save(project, *transcripts):
    project.write("chat.jsonl", "\n".join(json.dumps({"messages": messages}) for messages in transcripts))
    return "chat.jsonl"


def test_a_file_gives_a_diagnosis_for_each_run(project):
    garbled, fine = project.json("why", save(project, GARBLED, FINE))
    assert (garbled["health"], fine["health"], fine["findings"]) == ("unhealthy", "healthy", [])
    assert {"kind", "severity", "step", "evidence", "suggestion", "message_index"} <= set(
        garbled["findings"][0]
    )
    assert (garbled["suspects"][0]["step"], garbled["suspects"][0]["message_index"]) == (1, 1)


def test_the_page_fits_and_keeps_recorded_text_as_text(project):
    hostile = (
        user("Go") + call("fetch", {}, "Error: \x1b[2J[bold]" + "网页" * 90) + say("Done, successfully.")
    )
    page = project.cli("why", save(project, hostile)).stdout
    assert max(map(cell_len, page.splitlines())) <= 80
    assert ("\x1b" in page, "[bold]" in page) == (False, True)
    assert page.endswith("Next: backtrail show chat.jsonl --step 2\n")


@pytest.mark.parametrize(
    ("example", "faults", "kind", "words"),
    [
        ("calculator", [], "garbled_value", "“135 * 28” and passed “13528”"),
        ("data_analyst", [], "invented_value", "invented"),
        ("coding_agent", [], "loop", "turn limit"),
        ("trip_planner", ["--fault", "map.route:timeout=1", "--seed", "7"], "fallback", "map.route"),
    ],
)
def test_each_examples_cause_is_named(project, example, faults, kind, words):
    project.cli("run", *faults, "--", sys.executable, "-m", f"backtrail.examples.{example}", code=None)
    (diagnosis,) = project.json("why")
    first = diagnosis["suspects"][0]["reason"]
    assert [found["kind"] for found in diagnosis["findings"] if found["summary"] == first] == [kind]
    assert words in diagnosis["story"]


@pytest.mark.parametrize("content", ["preview", "none"])
def test_a_run_recorded_without_its_content_has_no_false_findings(project, content):
    env = {"BACKTRAIL_CONTENT": content}
    project.env["BACKTRAIL_SLOW_CALL_S"] = "3600"
    project.cli("run", "--", sys.executable, "-m", "backtrail.examples.data_analyst", env=env)
    (diagnosis,) = project.json("why")
    assert (diagnosis["findings"], "content was not kept" in diagnosis["story"]) == ([], True)
    assert "only the totals are known" in project.cli("context").stdout


def test_stand_ins_are_not_taken_for_invented_values(project):
    asked = user("My phone is 13812345678, card 4111 1111 1111 1111.")
    used = call("find_user", {"phone_number": "138-1234-5678", "card_id": "4111111111111111"}, {"name": "Li"})
    (diagnosis,) = project.json("why", save(project, asked + used + say("Found 13812345678.")))
    assert diagnosis["findings"] == []


def test_your_own_detectors_run_and_a_broken_one_stops_nothing(project):
    project.write(
        "checks.py",
        """
        from backtrail import Finding

        def rude(run):
            yield Finding(kind="rude", severity="high", step=3,
                          summary="No thanks.", evidence=run.answer, suggestion="Thank.")

        def broken(run):
            return [{"kind": "odd", "severity": "fatal"}]
        """,
    )
    project.write(
        "pyproject.toml",
        '[tool.backtrail]\ndetectors = ["checks:broken", "nowhere:f", "checks:rude"]\n'
        'mute = ["garbled_value"]',
    )
    (diagnosis,) = project.json("why", save(project, GARBLED))
    rude, *failed = diagnosis["findings"]
    assert (rude["kind"], rude["message_index"], diagnosis["suspects"][0]["step"]) == ("rude", 3, 3)
    assert [(found["kind"], found["evidence"].split(":")[0]) for found in failed] == [
        ("detector_failed", "ValidationError"),
        ("detector_failed", "ModuleNotFoundError"),
    ]


def test_the_judge_is_sent_redacted_content_and_its_quotations_are_checked(project, server):
    claims = [
        {"entry": 0, "quote": "答案是 13528", "reason": "Wrong."},
        {"entry": 1, "quote": "I made it up"},
    ]
    server.answer = lambda request: Say(f"```json\n{json.dumps({'suspects': claims})}\n```")
    file = save(project, user("I am li.wei@corp-mail.cn") + GARBLED)
    project.cli("why", file)
    assert server.requests == []

    (diagnosis,) = project.json("why", file, "--judge", "small", env={"BACKTRAIL_REDACT_OFF": "email"})
    assert "li.wei" not in json.dumps(server.requests[0].body)
    assert [(claim["step"], claim["message_index"]) for claim in diagnosis["judge"]["suspects"]] == [(3, 4)]
    assert diagnosis["judge"]["discarded"] == 1
    assert "1 claim whose quotation is not in the run" in project.cli("why", file, "--judge", "small").stdout


def test_the_judges_own_address_never_gets_openais_key(project, server):
    server.answer = lambda request: Say('{"suspects": []}')
    project.cli(
        "why", save(project, FINE), "--judge", "small", env={"BACKTRAIL_JUDGE_URL": f"{server.url}/own"}
    )
    (request,) = server.requests
    assert (request.path, "authorization" in map(str.lower, request.headers)) == (
        "/own/chat/completions",
        False,
    )


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (Response({"error": {"message": "no such model"}}, 404), "HTTP 404: no such model"),
        (Say("Hm."), "not answer in JSON"),
    ],
)
def test_a_judge_that_fails_leaves_the_rules_findings(project, server, answer, message):
    server.answer = lambda request: answer
    result = project.cli("why", save(project, GARBLED), "--judge", "small", code=2)
    assert ("garbled_value" in result.stdout, message in result.stderr) == (True, True)


def test_context_and_its_diff(project):
    file = save(project, GARBLED)
    assert "the results of calculate" in project.cli("context", file).stdout
    assert [turn["step"] for turn in project.json("context", file)[0]["turns"]] == [1, 3]
    assert '+ calculate({"expression":"13528"})' in project.cli("context", file, "--diff", "1", "3").stdout
