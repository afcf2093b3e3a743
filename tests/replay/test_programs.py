"""Programs as people write them replay when nothing has changed, and are told why when they cannot."""

import pytest

from tests.support.model_server import Response, Say


def test_a_time_with_its_zone_replays_in_another_zone(lab):
    stamp = "time.strftime('It is %H:%M %Z, or %H:%M:%S %z')"
    lab.record(f"import time\nfrom kit import ask\nask({stamp})", env={"TZ": "UTC"})
    lab.replay(env={"TZ": "JST-9"})


def test_a_changed_date_is_not_blamed_on_order(lab):
    lab.record("from kit import ask\nask('Book 2031-05-01')")
    lab.change("05-01", "05-02")
    assert lab.replay(code=1).report["hints"] == []


def test_results_that_are_collected_as_they_finish_keep_their_order(lab):
    recorded = lab.record("""
        import asyncio, backtrail

        @backtrail.tool
        async def wait(seconds): return await asyncio.sleep(seconds, seconds)

        async def main():
            tasks = [asyncio.create_task(wait(seconds)) for seconds in (0.6, 0.2, 0.4)]
            print([await task for task in asyncio.as_completed(tasks)])

        asyncio.run(main())
    """)
    assert lab.replay().stdout == recorded.stdout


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


@pytest.mark.parametrize(("ref", "words"), [("last", "outside the one agent call"), ("last~1", "of its own")])
def test_a_call_that_went_to_another_run_of_the_process_is_no_divergence(lab, ref, words):
    lab.project.write("agent.py", SERVICE.replace("service = ", "ask('Warm up'); service = "))
    lab.project.python("agent.py", stdin="Hello\nquit\n")
    assert words in lab.replay(ref=ref, code=3).report["message"]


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
