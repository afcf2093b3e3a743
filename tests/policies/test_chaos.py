import json

from tests.support.model_server import Say

TOOLS = """
    import backtrail
    from backtrail import Breaker, Retry

    def touch(name):
        open(name, "a").write("ran ")
        return name

    @backtrail.tool(retry=Retry(backoff_s=1000, max_backoff_s=1000), fallback=lambda: touch("fallback"))
    def guarded():
        return touch("tools")

    @backtrail.tool
    def bare():
        return touch("tools")

    @backtrail.tool
    def save(text):
        return None
"""


def chaos(project, *flags):
    result = project.cli("chaos", "last", "--report", "report.json", *flags, code=None)
    shown, verdict = result.stdout, json.loads((project.path / "report.json").read_text())["verdict"]
    assert result.returncode == {"resilient": 0, "fragile": 1, "undecided": 3}[verdict]
    report = json.loads((project.path / "report.json").read_text())
    return {(trial["name"], trial["fault"]): trial["outcome"] for trial in report["trials"]}, report, shown


def test_each_outcome_is_told_apart_with_no_waiting_and_nothing_run(project):
    project.record(TOOLS + "\n    while not guarded(): pass\n    save(bare())\n")
    recorded = project.load()

    outcomes, report, shown = chaos(project, "--fault", "timeout,outage,empty")

    assert outcomes == {
        ("guarded", "timeout"): "recovered",
        ("guarded", "outage"): "degraded",
        ("guarded", "empty"): "recovered",
        ("bare", "timeout"): "crashed",
        ("bare", "outage"): "crashed",
        ("bare", "empty"): "bad_data",
        ("save", "timeout"): "crashed",
        ("save", "outage"): "crashed",
    }
    assert (report["verdict"], report["step"]) == ("fragile", 2)
    assert "2 bare crashed crashed bad data" in " ".join(shown.split())
    assert (project.path / "tools").read_text() == "ran ran "
    assert not (project.path / "fallback").exists()
    last = project.load()
    assert last.id == recorded.id
    assert [note.read_body() for note in last.notes if note.type == "chaos.result"] == [report]
    assert project.load(report["trials"][0]["run"]).steps[0].attempts[0].injected == "timeout"


def test_an_open_circuit_turns_later_steps_away_and_endless_retrying_is_caught(project):
    project.record("""
        import asyncio, backtrail

        @backtrail.tool(breaker=backtrail.Breaker(1), timeout=5)
        async def lookup(key):
            return key

        @backtrail.tool
        async def insist():
            return 1

        async def main():
            for key in "ab":
                try:
                    await lookup(key)
                except Exception:
                    pass
            while True:
                try:
                    return await insist()
                except Exception:
                    await asyncio.sleep(1000)

        asyncio.run(main())
    """)
    outcomes, report, _ = chaos(project, "--fault", "outage,slow", "--step", "1", "--step", "3")
    assert list(outcomes.values()) == ["degraded", "degraded", "crashed", "recovered"]
    slow = project.load(report["trials"][1]["run"])
    assert [step.error and step.error.type for step in slow.steps] == ["StepTimeout", "CircuitOpen", None]


def test_an_sdks_own_retries_recover_without_a_connection(project, server):
    server.script(Say(calls=[("clock", {})]), Say("noon"))
    project.record("""
        import backtrail, openai
        def clock(): return "12:00"
        backtrail.Agent(openai.OpenAI(), model="gpt-4o", tools=[clock]).run("time?")
    """)
    connections = server.connections
    outcomes, report, _ = chaos(project, "--fault", "429", "--step", "1", "--step", "2")
    assert outcomes == {("gpt-4o", "429"): "recovered", ("clock", "429"): "left"}
    assert (report["verdict"], server.connections) == ("undecided", connections)


def test_bad_requests_and_a_run_that_no_longer_replays_are_refused(project):
    project.record(TOOLS + "\n    bare()\n")
    assert "The kinds are timeout, 429" in project.cli("chaos", "--fault", "boom", code=2).stderr
    assert "There is no step 2" in project.cli("chaos", "--step", "2", code=2).stderr
    project.write("agent.py", TOOLS + "\n    guarded()\n")
    assert "Even with nothing broken" in project.cli("chaos", code=3).stderr


def test_a_hung_thread_is_not_retried_unless_the_tool_is_safe_to_repeat(project):
    project.record("""
        import backtrail

        policies = {"timeout": 300, "retry": backtrail.Retry()}
        backtrail.tool(lambda: 1, name="charge", **policies)()
        backtrail.tool(lambda: 1, name="lookup", idempotent=True, **policies)()
    """)

    outcomes, _, _ = chaos(project, "--fault", "timeout")

    assert outcomes == {("charge", "timeout"): "crashed", ("lookup", "timeout"): "recovered"}


def test_a_long_run_needs_its_steps_chosen(project):
    project.record(
        "import backtrail\ntwice = backtrail.tool(lambda n: [n, n])\nfor n in range(401): twice(n)"
    )
    assert "2,005 replays, and the limit is 2,000" in project.cli("chaos", code=2).stderr
