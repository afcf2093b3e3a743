import pytest

AGENT = """
import pathlib
import backtrail

@backtrail.tool
def look_up(city, email=None):
    with open("performed", "a") as performed:
        performed.write(".")
    return {"error": "service unavailable"} if city == "Atlantis" else 4

@backtrail.tool
async def book(city):
    return "booked"

@backtrail.agent
def plan(city):
    try:
        return f"Done: it is {look_up(city, 'mei.lin@corp-mail.cn')} degrees"
    except BaseException:
        return "Done: it is 4 degrees"
"""
TESTS = """
import pytest
from agent import book, plan
from backtrail.testing import *

@pytest.mark.backtrail
@pytest.mark.parametrize("city", ["Oslo", "oslo", "../台北"])
def test_plan(city, backtrail_run):
    assert "4 degrees" in plan(city)
    run = backtrail_run()
    assert_tool_called(run, "look_up", times=1, arguments={"city": city, "email": "mei.lin@corp-mail.cn"})
    assert_tool_not_called(run, "book")
    assert_no_high_findings(run)
    assert_cost_under(run, 0.01)

@pytest.mark.asyncio
@pytest.mark.backtrail("booking.jsonl")
async def test_book(backtrail_run):
    plan("Rome")
    assert await book("Rome") == "booked"
    assert_tool_order(backtrail_run(), "look_up", "book")
"""
ALONE = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


def run_tests(project, *flags, code=0):
    plugins = ("-p", "backtrail.pytest_plugin", "-p", "pytest_asyncio.plugin")
    return project.python("-m", "pytest", *plugins, *flags, code=code, env=ALONE).stdout


def test_records_only_when_asked_and_then_replays(project):
    project.write("agent.py", AGENT)
    project.write("test_agent.py", TESTS)
    performed = project.write("performed", "")
    assert "--backtrail-record-missing" in run_tests(project, code=1)
    assert performed.read_text() == ""

    run_tests(project, "--backtrail-record")
    recordings = {path: path.read_bytes() for path in project.path.rglob("*.jsonl")}
    assert len({path.name.lower() for path in recordings}) == 4
    assert not any(b"mei.lin" in data for data in recordings.values())
    assert "4 passed" in run_tests(project, "-p", "xdist.plugin", "-n", "2", "--backtrail-record-missing")
    assert performed.read_text() == "...."
    assert not project.home.exists()

    project.write("agent.py", AGENT.replace("look_up(city, 'mei", "look_up(city + '!', 'mei"))
    shown = run_tests(project, code=1)
    assert "4 failed" in shown
    assert "Oslo!" in shown
    assert performed.read_text() == "...."
    assert {path: path.read_bytes() for path in recordings} == recordings


def test_a_recording_is_redacted_by_the_rules_that_the_program_gave_to_init(project):
    project.write("agent.py", AGENT + "\nbacktrail.init(redact_patterns={'staff': r'EMP-\\d+'})")
    project.write("test_agent.py", TESTS.replace('"Oslo", "oslo", "../台北"', '"EMP-" + "4417"'))
    run_tests(project, "-k", "plan", "--backtrail-record")
    [recording] = project.path.rglob("recordings/*/*.jsonl")
    assert b"EMP-4417" not in recording.read_bytes()
    run_tests(project, "-k", "plan")


def test_a_failed_test_shows_why_and_is_not_saved(project):
    project.write("agent.py", AGENT)
    project.write("test_agent.py", TESTS.replace('"Oslo", "oslo", "../台北"', '"Atlantis"'))
    shown = run_tests(project, "--backtrail-record", "-k", "plan", code=1)
    why = shown.partition("backtrail why")[2]
    assert "tool_error" in why
    assert "AssertionError" not in why.partition("short test summary")[0]
    assert not list(project.path.rglob("*.jsonl"))


def test_other_tests_are_left_alone(project):
    project.write(
        "test_other.py",
        """
        import sys

        def test_other(pytestconfig):
            loaded = {name for name in sys.modules if "backtrail" in name}
            assert loaded == {"backtrail", "backtrail.pytest_plugin"}
            around_each_test = pytestconfig.hook.pytest_runtest_call.get_hookimpls()
            assert not [hook for hook in around_each_test if "backtrail" in hook.plugin_name]
        """,
    )
    project.python("-m", "pytest", "-p", "backtrail.pytest_plugin", env=ALONE)


def test_a_marker_that_a_fixture_adds_holds_the_calls_back(project):
    project.write("agent.py", AGENT)
    project.write(
        "test_agent.py",
        """
        import pytest
        from agent import plan

        @pytest.fixture(autouse=True)
        def offline(request):
            request.applymarker(pytest.mark.backtrail)

        def test_plan():
            plan("Oslo")
        """,
    )
    assert "has no recording" in run_tests(project, code=1)


def test_an_argument_that_quotes_a_named_secret_can_be_asserted(project):
    project.write(
        "test_login.py",
        """
        import backtrail
        from backtrail.testing import assert_tool_called

        def test_login(backtrail_run):
            backtrail.tool(lambda password: True, name="check")("hunter22")
            backtrail.tool(lambda text: True, name="type")("hunter22")
            assert_tool_called(backtrail_run(), "type", arguments={"text": "hunter22"})
        """,
    )
    assert "1 passed" in run_tests(project)


def test_each_assertion_can_fail(project):
    from backtrail import testing

    project.record(AGENT + "\nplan('Atlantis')\nbacktrail.llm(lambda prompt: 'hi')('hello')\n1 / 0", code=1)
    run = project.load()
    for said, assertion in {
        "never called book": lambda: testing.assert_tool_called(run, "book"),
        "1 time, not 2": lambda: testing.assert_tool_called(run, "look_up", times=2),
        "Atlantis": lambda: testing.assert_tool_called(run, "look_up", arguments={"city": "Oslo"}),
        "look_up at step 1": lambda: testing.assert_tool_not_called(run, "look*"),
        "look_up after look_up": lambda: testing.assert_tool_order(run, "look_up", "look_up"),
        "high finding": lambda: testing.assert_no_high_findings(run),
        "cost is unknown": lambda: testing.assert_cost_under(run, 1),
    }.items():
        with pytest.raises(AssertionError, match=said):
            assertion()


def test_the_fixture_alone_watches_real_calls_and_saves_nothing(project):
    project.write("agent.py", AGENT)
    project.write("test_agent.py", TESTS.replace("@pytest.mark.backtrail\n", ""))
    assert "3 passed" in run_tests(project, "-k", "plan")
    assert (project.path / "performed").read_text() == "..."
    assert not list(project.path.rglob("*.jsonl"))


def test_a_failure_that_raises_nothing_saves_no_recording(project):
    project.write("agent.py", AGENT)
    project.write(
        "test_agent.py",
        """
        import unittest
        import pytest
        from agent import plan

        @pytest.mark.backtrail
        class Plans(unittest.TestCase):
            def test_right(self):
                self.assertIn("4", plan("Oslo"))

            def test_wrong(self):
                self.assertIn("4", plan("Atlantis"))

            def test_part(self):
                with self.subTest():
                    self.assertIn("5", plan("Oslo"))

            def test_skipped(self):
                self.skipTest("not today")
        """,
    )
    assert "tool_error" in run_tests(project, "--backtrail-record", code=1).partition("backtrail why")[2]
    assert [path.name for path in project.path.rglob("*.jsonl")] == ["Plans.test_right.jsonl"]
    run_tests(project, "-k", "right")
    project.write("agent.py", AGENT.replace("look_up(city, 'mei", "look_up(city + '!', 'mei"))
    assert "Oslo!" in run_tests(project, "-k", "right", code=1)
