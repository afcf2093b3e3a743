"""What the program gets back: values, failures, final outcomes and cancellations."""

import threading

import pytest

from tests.support.model_server import Response, Say, sse


def test_none_a_failure_and_a_dataclass_come_back_as_they_were_and_no_tool_runs(lab, server):
    server.answer = lambda request: Response({"why": "gone"}, 404, {"retry-after": "7"})
    recorded = lab.record("""
        import dataclasses, os, backtrail, httpx2
        from kit import ran

        @dataclasses.dataclass
        class Route:
            stops: tuple

        class Maps:
            @backtrail.tool
            def route(self, lock):
                ran("route")
                return Route(("台北", 2**70, float("nan"), "a\\0b\\ud800"))

        @backtrail.tool
        def nothing(): ran("nothing")

        @backtrail.tool
        def fetch():
            ran("fetch")
            httpx2.get(os.environ["SERVER_URL"] + "/x").raise_for_status()

        @backtrail.tool
        def lines():
            yield "one"
            raise KeyError("two")

        print(ascii(Maps().route(object())), nothing())
        try:
            fetch()
        except httpx2.HTTPStatusError as error:
            print(error.response.status_code, error.response.json(), error.response.headers["retry-after"])
        try:
            for line in lines():
                print(line)
        except KeyError as error:
            print(repr(error))
    """)
    assert lab.replay().stdout == recorded.stdout
    assert "404 {'why': 'gone'} 7" in recorded.stdout
    assert lab.tools_run == []


def test_a_failed_run_replays_faithfully(lab):
    lab.record("import backtrail\n\n@backtrail.tool\ndef fail(): raise ValueError('no')\n\nfail()", code=1)
    assert "ValueError" in lab.replay().report["message"]


def test_a_killed_run_replays_up_to_its_open_step(lab):
    source = """
        import os, backtrail
        from kit import ask

        @backtrail.tool
        def die(): os.kill(os.getpid(), 9)

        ask("First")
        die()
    """
    lab.record(source, code=None)
    report = lab.replay().report
    assert (report["verdict"], report["step"], report["served"]) == ("faithful", 2, 1)


def test_a_step_with_policies_gets_its_final_outcome_at_once(lab):
    recorded = lab.record("""
        import backtrail
        from kit import ran

        def estimate():
            ran("estimate")
            return "about 5"

        @backtrail.tool(retry=backtrail.Retry(attempts=2), fallback=estimate)
        def route():
            ran("route")
            raise TimeoutError

        print(route())
    """)
    replayed = lab.replay()
    assert replayed.stdout == recorded.stdout == "about 5\n"
    rerun = lab.project.load(replayed.report["runs"][0])
    assert (rerun.status, len(rerun.steps[0].attempts), lab.tools_run) == ("degraded", 1, [])


def test_an_sdks_retries_are_skipped_and_the_programs_own_are_served_in_order(lab, server):
    busy = Response({"error": {"message": "busy"}}, 500, {"retry-after-ms": 1})
    server.script(busy, busy, busy, Say("ok"))
    recorded = lab.record("""
        import openai
        client = openai.OpenAI(max_retries=1)
        for _ in range(2):
            try:
                print(client.chat.completions.create(model="m", messages=[]).choices[0].message.content)
            except openai.InternalServerError as error:
                print(error.response.status_code)
    """)
    replayed = lab.replay(env={"OPENAI_API_KEY": None})
    assert replayed.stdout == recorded.stdout == "500\nok\n"
    assert len(lab.project.load().steps[0].attempts) == 4
    assert len(lab.project.load(replayed.report["runs"][0]).steps[0].attempts) == 2


CANCELLING = """
    import asyncio, backtrail

    @backtrail.tool
    async def slow(): await asyncio.sleep(60)

    async def main():
        try:
            await asyncio.wait_for(slow(), 0.05)
        except TimeoutError:
            print("gave up")

    asyncio.run(main())
"""


def test_a_cancelled_step_waits_to_be_cancelled_again(lab):
    lab.record(CANCELLING)
    assert lab.replay().stdout == "gave up\n"
    lab.change("0.05", "600")
    assert "given up when recorded" in lab.replay(code=1).report["message"]


def test_a_stream_that_was_given_up_hangs_again_after_its_frames(lab, server):
    released = threading.Event()

    def chunks():
        yield from sse({"choices": [{"delta": {"content": "Hel"}}]})
        released.wait(300)

    server.answer = lambda request: Response(chunks())
    recorded = lab.record("""
        import asyncio, os, httpx2

        async def main():
            url, body = os.environ["SERVER_URL"] + "/v1/chat/completions", {"model": "m", "messages": []}
            async with httpx2.AsyncClient(verify=False).stream("POST", url, json=body) as response:
                chunks = response.aiter_text()
                print("Hel" in await anext(chunks))
                try:
                    await asyncio.wait_for(anext(chunks), 0.05)
                except TimeoutError:
                    print("gave up")

        asyncio.run(main())
    """)
    released.set()
    assert lab.replay().stdout == recorded.stdout == "True\ngave up\n"


NESTED = """
    import backtrail
    from kit import ask, ran

    @backtrail.tool
    def research(topic):
        ran("research")
        return ask(topic)["content"]

    print(research("tides"), ask("tides")["content"])
"""


@pytest.mark.parametrize(
    ("flags", "env", "tools_run"),
    [
        ([], {}, []),
        (["--live-tools"], {}, ["research"]),
        (["--live-tools=other"], {}, []),
        ([], {"BACKTRAIL_LIVE_TOOLS": "res*"}, ["research"]),
    ],
)
def test_calls_inside_a_tool_are_skipped_with_it_or_served_if_it_runs(lab, server, flags, env, tools_run):
    server.script(Say("inner"), Say("outer"))
    lab.record(NESTED)
    replayed = lab.replay(*flags, env=env)
    assert (replayed.stdout, lab.tools_run, len(server.requests)) == ("inner outer\n", tools_run, 2)
    assert replayed.report["effects"]["live_tools"] == tools_run


def test_a_result_that_cannot_be_restored_names_the_step_and_the_fix(lab):
    lab.record("import backtrail\n\n@backtrail.tool\ndef connect(): return object()\n\nconnect()")
    refusal = lab.replay(code=3)
    assert refusal.report["verdict"] == "refused"
    assert "Step 1 (connect)" in refusal.stderr
    lab.replay("--live-tools=connect")


def test_a_class_that_only_the_tool_imports_is_never_imported_by_the_recording(lab):
    lab.project.write(
        "shapes.py", "import dataclasses\nprint('imported')\n@dataclasses.dataclass\nclass Box: n: int"
    )
    lab.record("""
        import backtrail

        @backtrail.tool
        def box():
            from shapes import Box
            return Box(1)

        box()
    """)
    refusal = lab.replay(code=3)
    assert (refusal.stdout, refusal.report["step"]) == ("", 1)
    assert "shapes:Box" in refusal.stderr
