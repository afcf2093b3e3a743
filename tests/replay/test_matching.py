"""Calls match by content, and only what is volatile is forgiven."""

import json
import re
from datetime import date, timedelta

import pytest

from tests.support.model_server import Say

STAMPED = """
    import datetime, uuid
    from kit import ask

    ticket, now = uuid.uuid4(), datetime.datetime.now()
    reply = ask(f"Today is {now:%A, %B %d, %Y} ({now.isoformat()}). Due 2020-02-02. Close ticket {ticket}.")
    print(reply["content"] == f"Closed {ticket.hex}")
"""


def close_ticket(request):
    ticket = re.search(r"ticket (\S+)\.", request.body["messages"][0]["content"])[1]
    return Say(f"Closed {ticket.replace('-', '')}")


def a_day_earlier(export):
    """The export, as if it had been recorded yesterday."""
    lines = [json.loads(line) for line in export.splitlines()]
    today = date.fromisoformat(re.search(r"\(([\d-]{10})T", export)[1])
    text = "\n".join(
        json.dumps(line | ({"ts": line["ts"] - 86_400} if "ts" in line else {})) for line in lines
    )
    for form in ("%A, %B %d, %Y", "%Y-%m-%d"):
        assert f"{today:{form}}" in text
        text = text.replace(f"{today:{form}}", f"{today - timedelta(days=1):{form}}")
    return text + "\n"


def test_the_time_and_a_fresh_uuid_replay_a_day_later_but_a_changed_date_does_not(lab, server):
    server.answer = close_ticket
    lab.record(STAMPED)
    lab.export(a_day_earlier)

    replayed = lab.replay_export()
    assert replayed.stdout == "True\n"
    assert {pair["reason"] for pair in replayed.report["forgiven"]} == {"time", "uuid"}
    assert "forgiven" in replayed.stderr

    lab.change("2020-02-02", "2020-02-03")
    report = lab.replay_export(code=1).report
    assert (report["verdict"], report["step"], report["code"]) == ("diverged", 1, "kit.py:10")
    assert report["difference"]["path"] == "messages[0].content"
    assert "Due 2020-02-03" in report["difference"]["live"]


def test_a_uuid_that_the_user_changed_is_a_divergence(lab):
    lab.record("""
        import uuid
        from kit import ask
        uuid.uuid4()
        ask(f"Close {uuid.UUID('6f1c2a9e-1111-4222-8333-444455556666', version=4)}")
    """)
    lab.change("6f1c2a9e", "7f1c2a9e")
    assert lab.replay(code=1).report["step"] == 1


def test_two_uuids_cannot_take_the_place_of_one(lab):
    lab.record("""
        import uuid
        from kit import ask
        first = uuid.uuid4()
        ask(f"Open {first}")
        ask(f"Close {first}")
    """)
    lab.change("Close {first}", "Close {uuid.uuid4()}")
    assert lab.replay(code=1).report["step"] == 2


def test_a_uuid_that_a_stream_delivers_in_pieces_comes_back_as_the_live_one(lab, server):
    server.answer = lambda request: Say(request.body["messages"][0]["content"])
    lab.record("""
        import json, os, uuid, httpx2
        ticket = f"T {uuid.uuid4()} {uuid.uuid4().hex[:8]}"
        body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": ticket}]}
        lines = httpx2.post(os.environ["SERVER_URL"] + "/v1/chat/completions", json=body).text.split("data: ")
        deltas = [json.loads(line)["choices"][0]["delta"] for line in lines[1:-1]]
        print("".join(delta.get("content", "") for delta in deltas) == ticket)
    """)
    assert lab.replay().stdout == "True\n"


def test_trace_keys_cache_keys_and_invented_call_ids_are_forgiven(lab):
    lab.record("""
        import os, backtrail
        from kit import ask

        @backtrail.tool
        def call_tool(baggage, _meta): return baggage

        drawn = os.getenv("DRAWN", "0a") * 14
        call_tool("2 bags", {"traceparent": drawn, "baggage": drawn})
        ask([{"role": "tool", "tool_call_id": "call_" + drawn}], prompt_cache_key=drawn)
    """)
    lab.project.env["DRAWN"] = "1b"
    assert {pair["reason"] for pair in lab.replay().report["forgiven"]} == {"trace or cache key", "call id"}
    lab.change("2 bags", "3 bags")
    assert lab.replay(code=1).report["difference"]["path"] == "baggage"


def test_equal_calls_are_served_in_order_and_one_more_is_named(lab, server):
    server.script(Say("one"), Say("two"))
    lab.record("""
        from kit import ask
        for _ in range(2):
            print(ask("Count")["content"])
    """)
    assert lab.replay().stdout == "one\ntwo\n"
    lab.change("range(2)", "range(3)")
    assert "once more than was recorded" in lab.replay(code=1).report["message"]


def test_equal_calls_of_different_processes_each_get_a_result_of_their_own(lab, server):
    server.script(Say("one"), Say("two"))
    lab.record("""
        import subprocess, sys
        for _ in range(2):
            subprocess.run([sys.executable, "-c", "import kit; print(kit.ask('Count')['content'])"])
    """)
    replayed = lab.replay()
    assert replayed.stdout == "one\ntwo\n"
    assert "import kit" in replayed.report["effects"]["processes"][0]


def test_a_swallowed_miss_still_fails_the_replay(lab):
    lab.record("""
        from kit import ask
        ask("First")
        try:
            ask("Answer in French")
        except BaseException:
            print("carried on")
    """)
    lab.change("French", "German")
    replayed = lab.replay(code=1)
    assert (replayed.stdout, replayed.report["step"]) == ("carried on\n", 2)
    assert "Answer in French" in replayed.stderr
    assert "Answer in German" in replayed.stderr


def test_a_program_that_retries_for_ever_is_ended(lab):
    lab.record("""
        import backtrail

        @backtrail.tool
        def look_up(word): return word

        while True:
            try:
                look_up("a")
                break
            except BaseException:
                pass
    """)
    lab.change('"a"', '"b"')
    assert lab.replay(code=1).report["step"] == 1


TWO_TOOLS = """
    import backtrail

    @backtrail.tool
    def double(n): return n * 2

    @backtrail.agent
    def main():
        first = double(1)
        second = double(2)
        return first + 10

    main()
"""


@pytest.mark.parametrize(
    ("old", "new", "step", "words"),
    [
        ("second = double(2)", "pass", 2, "never asked for"),
        ("first + 10", "first + 11", None, "answer"),
        ("return first + 10", "raise KeyError('x')", None, "KeyError"),
        ("double(2)", "double('2')", 2, "not recorded"),
    ],
)
def test_what_counts_as_a_divergence(lab, old, new, step, words):
    lab.record(TWO_TOOLS)
    lab.change(old, new)
    report = lab.replay(code=1).report
    assert (report["verdict"], report["step"]) == ("diverged", step)
    assert words in report["message"]


def test_to_stops_after_a_step_whatever_follows(lab):
    lab.record(TWO_TOOLS)
    lab.change("double(2)", "double(3)")
    report = lab.replay("--to", 1).report
    assert (report["verdict"], report["served"]) == ("faithful", 1)
    assert "There is no step 9" in lab.replay("--to", 9, code=2).stderr


def test_a_difference_in_order_alone_names_sets(lab):
    lab.record("from kit import ask\nask('Cities: ' + ', '.join(['Oslo', 'Rome', 'Lima']))")
    lab.change("'Oslo', 'Rome'", "'Rome', 'Oslo'")
    assert "set" in lab.replay(code=1).report["hints"][0]


def test_random_numbers_sets_and_standard_input_repeat(lab):
    source = """
        import random
        from kit import ask
        print(line := f"{input()} {random.random()} {set('abcdefgh')}")
        ask(line)
    """
    assert lab.record(source, stdin="你好\n").stdout == lab.replay().stdout
