"""Programs as people write them replay when nothing has changed, and are told why when they cannot."""

import asyncio
import itertools
import os

import pytest

import backtrail
from backtrail.record import recorder
from backtrail.testing import replaying
from tests.support.model_server import Response, Say


@pytest.mark.skipif(os.name == "nt", reason="Windows takes its zone from the system")
def test_a_time_with_its_zone_replays_in_another_zone(lab):
    stamp = "time.strftime('It is %H:%M %Z, or %H:%M:%S %z')"
    lab.record(f"import time\nfrom kit import ask\nask({stamp})", env={"TZ": "UTC"})
    lab.replay(env={"TZ": "JST-9"})


def test_a_changed_date_is_not_blamed_on_order(lab):
    lab.record("from kit import ask\nask('Book 2020-05-01')")
    lab.change("05-01", "05-02")
    assert lab.replay(code=1).report["hints"] == []


@backtrail.tool
async def wait(turns):
    for _ in range(turns):
        await asyncio.sleep(0)
    return turns


def test_results_that_are_collected_as_they_finish_keep_their_order(record, settings, monkeypatch):
    async def collect():
        tasks = [asyncio.create_task(wait(turns)) for turns in (30, 10, 20)]
        return [await task for task in asyncio.as_completed(tasks)]

    # A call waits for its turn no longer than it took, so here each takes a minute.
    monkeypatch.setattr(recorder, "now", itertools.count(1e9, 60).__next__)
    monkeypatch.setattr("backtrail.replay.directors.replay.MAX_WAIT_S", 60)
    with replaying(record(lambda: asyncio.run(collect())), settings=settings):
        assert asyncio.run(collect()) == [10, 20, 30]


SERVICE = """
    import backtrail
    from kit import ask

    backtrail.init()

    class Service:
        @backtrail.agent
        def answer(self, question): return ask(question)

    service = Service()
    while (question := input()) != "quit":
        service.answer(question)
"""


def test_a_method_called_from_a_chat_loop_replays_on_the_modules_own_object(lab):
    lab.project.write("agent.py", SERVICE)
    lab.project.python("agent.py", stdin="Hello\nquit\n")
    assert lab.replay().report["served"] == 1

    lab.change("service = Service()", "service, spare = Service(), Service()")
    assert "--agent MODULE:OBJECT.answer" in lab.replay(code=3).stderr
    assert lab.replay("--agent", "agent:spare.answer").report["served"] == 1


def test_each_run_of_a_process_that_mixes_agent_calls_with_others_replays_and_forks(lab, server):
    server.answer = lambda request: Say(f"reply {len(server.requests)}")
    warm_up = "import random; print(ask(f'Warm up {random.random()}')['content']); service = "
    source = SERVICE.replace("service = ", warm_up).replace("ask(question)", "ask(question + input())")
    source += "    print(ask('Sum up')['content'])"
    lab.project.python(lab.project.write("agent.py", source), stdin="Hello\nthere\nquit\n")
    agent, process = (lab.project.load(ref).id for ref in ("last", "last~1"))

    assert lab.replay(ref=agent).stdout == "reply 1\n"
    assert lab.replay(ref=process).stdout == "reply 1\nreply 3\n"
    assert lab.fork("--at", 2, ref=process).stdout == "reply 1\nreply 4\n"
    assert lab.fork("--at", 1, ref=agent).report["samples"][0]["answer"]["content"] == "reply 5"
    assert len(server.requests) == 5

    lab.project.cli("rm", process, "--yes")
    assert "outside the one agent call" in lab.replay(ref=agent, code=3).report["message"]


def test_an_agent_is_never_answered_by_an_equal_call_that_was_made_outside_it(lab, server):
    server.script(Say("outside"), Say("inside"))
    source = (
        SERVICE.partition("    while")[0] + "    if __name__ == '__main__': ask('Hi'), service.answer('Hi')"
    )
    lab.project.python(lab.project.write("agent.py", source))
    lab.replay()


PRINTING = """
    import datetime, os, tempfile, time, uuid
    from kit import ask

    started = time.time()
    print("Asking")
    reply = ask("Hello")["content"]
    print("总计", len(reply) * 21)
    print(f"Done in {time.time() - started:.4f}s at {datetime.datetime.now()}, id {uuid.uuid4()}", object())
    print("Saved to", tempfile.mktemp(), f"in a total time: {time.time() - started:.3f}")
    print(time.time() - started + 1e-9)
    print("pid", os.getpid(), {"created": datetime.datetime.now()})
    for label in ("Time taken:", "Runtime:", "Finished in", "'seconds':", "wall_ms ="):
        print(label, round(time.time() - started, 5))
"""


def test_a_changed_printed_result_diverges_but_clocks_and_added_prints_do_not(lab):
    lab.record(PRINTING)
    lab.change('print("Asking")', 'import atexit; atexit.register(print, "a new line")')
    assert lab.replay().report["difference"] is None
    lab.change("* 21", "* 210")
    difference = lab.replay(code=1).report["difference"]
    assert (difference["recorded"], difference["live"]) == ("总计 42", "总计 420")


def test_progress_is_no_printed_result_and_hides_none(lab):
    lab.record(r"""
        import csv, sys
        from kit import ask

        ask("Hello")
        progress, total, row = ["10%"], 42, ["北京", 7]
        for shown in progress: print(shown, end="\r")
        print()
        for shown in progress: print("\r" + shown, end="")
        print()
        for shown in progress: print(shown, end="\r")
        print("total", total)
        csv.writer(sys.stdout).writerow(row)
    """)
    lab.change('["10%"]', '["20%", "30%"]')
    assert lab.replay().report["difference"] is None
    lab.change("7]", "8]")
    assert lab.replay(code=1).report["difference"]["recorded"] == "北京,7"
    lab.change("42", "43")
    difference = lab.replay(code=1).report["difference"]
    assert (difference["recorded"], difference["live"]) == ("total 42", "total 43")


def test_other_output_of_the_same_code_is_shown_and_is_no_divergence(lab):
    lab.project.write("needed_by_the_tool.py", "")
    lab.record("""
        import os, backtrail

        @backtrail.tool
        def look(): import needed_by_the_tool

        look()
        print("ticket", os.getenv("TICKET"))
    """)
    lab.change("import os", "# A comment is no change of code.\nimport os")
    assert "but its output differs" in lab.replay(env={"TICKET": "another"}).stderr


def test_output_is_not_judged_if_calls_raced_to_be_the_last(lab):
    lab.record("""
        import asyncio, backtrail

        @backtrail.tool
        async def wait(seconds): await asyncio.sleep(seconds)

        async def work(seconds, delay=0):
            await asyncio.sleep(delay), await wait(seconds), print("waited", seconds)

        async def main(): await asyncio.gather(work(0.01), work(0.1))

        asyncio.run(main())
    """)
    lab.change("work(0.01)", "work(0.01, delay=0.3)")
    lab.replay()


def test_the_hint_names_the_stand_in_that_differs(lab):
    lab.record("""
        import backtrail
        from kit import ask

        @backtrail.tool
        def address(who): return who + "@mail.net"

        address("ann")
        ask(address("bob"))
    """)
    lab.change('ask(address("bob"))', 'address("bob"), ask("?")')
    report = lab.replay(code=1).report
    assert f"--value '{report['difference']['recorded']}=" in report["hints"][0]


def test_the_verdict_names_a_dropped_http_call_and_not_the_platform_check(lab, server):
    server.script(Say("ok"), Response({}))
    lab.record("""
        import os, platform, httpx2
        from kit import ask
        platform.processor(), open("log", "w"), open("a longer name", "w"), ask("Hello")
        httpx2.post(os.environ["SERVER_URL"] + "/save")
    """)
    lab.change("httpx2.post", "str")
    replayed = lab.replay()
    assert "not made again: POST /save" in replayed.stderr
    assert replayed.report["effects"]["processes"] == []
    assert " \n" not in replayed.stderr


def test_a_child_that_the_program_feeds_does_not_take_its_standard_input(lab):
    source = """
        import subprocess, sys
        from kit import ask
        subprocess.run([sys.executable, "-c", "input()"], input=b"for the child")
        ask(input())
    """
    lab.record(source, stdin="for the parent")
    lab.replay()


def test_a_reply_that_cannot_be_read_replays_whatever_its_timing(lab, server):
    server.answer = lambda request: Response({"choices": [{"message": 5}]})
    lab.record("from kit import ask\nask('Hello')")
    assert lab.project.load().answer == '{"choices": [{"message": 5}]}'
    lab.replay()


def test_a_model_function_that_reshapes_its_reply_replays(lab):
    lab.record("import backtrail, kit\nbacktrail.llm(lambda text: kit.ask(text)['content'].upper())('Hi')")
    lab.replay()
