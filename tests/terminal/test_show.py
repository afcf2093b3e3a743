"""`backtrail show`."""

import json
import subprocess
import sys
import textwrap

import pytest
from rich.cells import cell_len

from backtrail.analysis.views import run_view
from backtrail.terminal.events import event_lines
from backtrail.terminal.show import run_lines
from backtrail.terminal.step import step_lines
from backtrail.terminal.transcript import transcript_lines
from tests.support.stories import Story, trip


def page(lines):
    return "\n".join("".join(text for text, _ in line).rstrip() for line in lines)


def shown(story):
    return page(run_lines(story.run(), 200))


def test_the_trip_planner_s_story_at_80_columns(project):
    trip().store(project)
    lines = project.cli("show", "a1b2").stdout.splitlines()

    assert lines[0] == "a1b2c3d4  plan_trip  degraded"
    assert lines[2] == "injected faults map.route:timeout=0.9 · seed 7"
    assert "\n".join(lines[4:]) + "\n" == textwrap.dedent("""\
        Input     請幫我規劃台北到九份的一日遊

        #  step             0              7.75s     time
           plan_trip        ────────────────────    7.75s
        1  ├ gpt-4o         █                       400ms  20→5 tok · $0.0001
           │   calls weather.get: 先查天氣。
        2  ├ weather.get     █                       50ms
           │   (city=台北) → {"sky":"晴","celsius":24}
           ├ choose route    ─────────────────      6.40s
        3  │ ├ map.route     █████████████████      6.40s  estimated
           │ │ │ (origin=台北, stops=["九份","十分"]) → {"km":40}
           │ │ ├ attempt 1   ▒▒▒▒▒                  2.00s  timeout · injected timeout
           │ │ │   StepTimeout: no answer in time
           │ │ ├ wait             ░                 200ms
           │ │ ├ attempt 2        ▒▒▒▒▒▒            2.00s  timeout · injected timeout
           │ │ │   StepTimeout: no answer in time
           │ │ ├ wait                  ░░           200ms
           │ │ ├ attempt 3              ▒▒▒▒▒▒      2.00s  timeout · injected timeout
           │ │ │   StepTimeout: no answer in time
           │ │ ├ ◆ circuit opened for 30.0s: 3 failures in a row
           │ │ └ ◆ fell back to estimate: timeout
           │ └ ◆ decision: road is closed → train (not bus)
        4  └ gpt-4o                          ███    900ms  20→5 tok · $0.0001
               first token 210ms · 早上搭火車到瑞芳，再轉公車上九份。

        tool         calls  retries   time  slowest  errors
        map.route        1        2  6.40s    6.40s  3 StepTimeout
        weather.get      1            50ms     50ms

        Time      7.75s: model 1.30s (17%), tools 6.45s (83%), other <0.1ms (<1%)
        Calls     2 model calls, 2 tool calls, 2 retries, 3 injected faults
        Tokens    40 in, 10 out
        Cost      $0.0002
        Scores    helpful = 0.8 (a little short)
        Replay    yes

        Answer    早上搭火車到瑞芳，再轉公車上九份。
        """)


@pytest.mark.parametrize("width", [40, 60, 80, 120, 200])
def test_no_line_of_any_view_is_wider_than_the_terminal(width):
    long = "請計算這個很長的算式，and a-very-long-unbroken-name" * 9
    story = Story(long, tags=[long]).say("user", long).model(long, calls=[(long, {long: long})], name=long)
    with story.span(long):
        story.tool(
            long, {long: long}, long, failures=[{"status": "error", "error_type": long, "injected": "429"}]
        )
        story.emit("decision", attrs={"reason": long})
    run = story.model(long).end("failed", reason=long).run()

    views = [run_lines(run, width), transcript_lines(run, width), event_lines(run, run.events, width)]
    for view in [*views, *(step_lines(run, step, width) for step in run.steps)]:
        assert max(map(cell_len, page(view).split("\n"))) <= width


def test_every_view_shows_control_characters_and_marks_stand_ins():
    text = "\x1b[2J[bold] redacted-secret-0123456789ab"
    story = Story(text, tags=[text]).say("user", text).model(text, calls=[(text, text)], name=text)
    story.tool(text, text, text, failures=[{"status": "error", "error_type": text}])
    story.emit(text, attrs={text: text})
    run = story.model(text).end(reason=text).run()

    views = [run_lines(run, 300), transcript_lines(run, 300), event_lines(run, run.events, 300)]
    for view in map(page, [*views, *(step_lines(run, step, 300) for step in run.steps)]):
        assert "\x1b" not in view
        assert "␛[2J[bold] ‹redacted-secret-0123456789ab›" in view


def test_the_marks_of_stand_ins_are_explained_where_they_show(project):
    trip().store(project)
    Story(id="b" * 16).tool("log_in", {"key": "redacted-secret-0123456789ab"}, "in").end().store(project)
    assert "‹…› marks a stand-in" in project.cli("show", "bbbb").stderr
    assert project.cli("show", "a1b2").stderr == ""


def test_served_inferred_and_incomplete_steps_are_marked():
    story = Story(origin="fork", parent_run_id="feedfacefeedface")
    story.model(calls=[("look_up", {"id": 1})], served_from="1", metrics={"cost_usd": 0.5})
    story.answer("look_up", {"id": 1}, {"success": False}).model("Sorr", incomplete=True, usage=None)
    text = shown(story.end())

    assert "fork of feedface" in text
    assert "served · 20→5 tok · $0.500" in text
    assert 'reports failure · inferred · (id=1) → {"success":false}' in text
    assert "incomplete · Sorr" in text
    assert "20 in, 5 out; not reported for 1 call" in text
    assert "at least $0.500, of which $0.500 was served and not spent again: 1 call unpriced (gpt-4o)" in text
    assert "Replay    no. These tools were only inferred" in text


def test_a_crashed_run_shows_its_open_step_and_an_estimate_is_called_one():
    story = Story()
    story.emit("llm.request", "1", {"name": "gpt-4o", "protocol": "native"}, {"request_bytes": 400}, {})
    story.emit("llm.error", "1", {"status": "error", "error_type": "HTTP 500"})
    story.emit("tool.call.start", "2", {"name": "deploy"}, body={"target": "prod"})
    story.emit("journal.closed")
    text = shown(story)

    assert "error · ~100 tok (estimate) · HTTP 500" in text
    assert "never finished · (target=prod)" in text
    assert "Tokens    unknown; an estimated 100 in calls that did not finish" in text
    assert text.endswith("Ended     the process died before the run ended\nAnswer    none")


def test_the_transcript_labels_each_part_and_flags_a_reported_failure(project):
    story = (
        Story().say("user", "請計算 135 * 28").model(reasoning="Multiply.", calls=[("calc", {"x": "13528"})])
    )
    story.tool("calc", {"x": "13528"}, {"success": False}).model("13528").end().store(project)

    assert project.cli("show", "--transcript").stdout.splitlines()[3:] == [
        "   user     請計算 135 * 28",
        "",
        "1  thought  Multiply.",
        '   action   calc {"x":"13528"}',
        '2  result   [reports failure] {"success":false}',
        "",
        "3  reply    13528",
    ]


def test_json_lists_new_messages_and_one_step_has_the_whole_request(project):
    story = trip().store(project)
    (run,), (step,) = project.json("show"), project.json("show", "--step", 4)

    assert run["started_at"] == "2027-01-15T08:00:00.000Z"
    assert (run["llm_calls"], run["tool_calls"], run["input_tokens"], run["output_tokens"]) == (2, 2, 40, 10)
    assert [(s["step"], s["kind"], s["name"], s["status"], s["attempts"]) for s in run["steps"]] == [
        (1, "llm", "gpt-4o", "ok", 1),
        (2, "tool", "weather.get", "ok", 1),
        (3, "tool", "map.route", "ok", 3),
        (4, "llm", "gpt-4o", "ok", 1),
    ]
    assert (run["steps"][2]["output"], run["steps"][2]["injected"]) == ({"km": 40}, ["timeout"] * 3)
    assert [message["role"] for message in run["steps"][3]["input"]] == ["tool"]
    assert [message["role"] for message in step["input"]] == ["system", "user", "assistant", "tool"]
    assert [event["type"] for event in project.json("show", "--events")] == [e.type for e in story.events]


def test_json_grows_with_the_conversation_and_not_with_its_square():
    def size(turns):
        story = Story()
        for turn in range(turns):
            story.say("user", f"{turn} " * 200).model(f"reply {turn}")
        return len(json.dumps(run_view(story.run())))

    assert size(100) < 2.1 * size(50)


def test_a_file_of_many_runs_gives_a_result_for_each(project):
    chats = [
        [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": word}] for word in ("一", "二")
    ]
    project.write("chats.jsonl", "\n".join(json.dumps({"messages": chat}) for chat in chats))

    runs = project.json("show", "chats.jsonl")
    assert [(run["answer"], run["started_at"], run["duration_ms"], run["cost_usd"]) for run in runs] == [
        ("一", None, None, None),
        ("二", None, None, None),
    ]
    text = project.cli("show", "chats.jsonl").stdout
    assert [line for line in text.splitlines() if line.startswith("Answer")] == [
        "Answer    一",
        "Answer    二",
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--step", 0], "has steps 1 to 4"), (["--events", "--transcript"], "Choose one of")],
)
def test_bad_usage_gets_a_message(project, flags, message):
    trip().store(project)
    assert message in project.cli("show", *flags, code=2).stderr


def test_a_stream_that_is_not_utf8_gets_the_same_layout_in_ascii(project):
    trip().store(project)
    narrow = project.cli("show", env={"PYTHONIOENCODING": "ascii"}).stdout
    assert narrow.isascii()
    assert "3  | + map.route     ####" in narrow
    assert list(map(len, narrow.split("\n"))) == list(map(cell_len, project.cli("show").stdout.split("\n")))


def start(project, *args):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.PIPE}
    command = [sys.executable, "-m", "backtrail", *args]
    return subprocess.Popen(command, cwd=project.path, env=project.env, encoding="utf-8", **pipes)


@pytest.mark.parametrize("flags", [[], ["--events", "--json"]])
def test_a_reader_that_leaves_early_causes_no_error(project, flags):
    story = Story()
    for number in range(2000):
        story.tool("fetch", {"page": number}, "text " * 20)
    story.end().store(project)

    with start(project, "show", *flags) as show:
        assert show.stdout.readline()
        show.stdout.close()
        assert show.stderr.read() == ""


@pytest.mark.parametrize(
    ("flags", "early", "late", "last"),
    [
        ([], "ask  running", "(question=ready?) → 好了", "Answer    好了"),
        (["--transcript"], 'ask {"question":"ready?"}', "result   好了", "Answer    好了"),
        (["--events"], "tool.call.start", "run.end", ""),
        (["--json"], '"output":"hello"', '"output":"好了"', '"answer":"好了"'),
    ],
)
def test_follow_prints_as_the_run_goes_on_and_ends_with_it(project, flags, early, late, last):
    project.write(
        "agent.py",
        """
        import backtrail

        @backtrail.tool
        def ask(question):
            return input(question + "\\n")

        @backtrail.tool
        def greet():
            return "hello"

        @backtrail.agent
        def main():
            greet()
            return ask("ready?")

        main()
        """,
    )
    with start(project, "run", "--", sys.executable, "-u", "agent.py") as program:
        assert program.stdout.readline() == "ready?\n"
        with start(project, "show", "--follow", *flags) as show:
            assert any(early in line for line in show.stdout)
            program.communicate("好了\n")
            rest = show.stdout.read()

    assert show.returncode == 0
    assert late in rest
    assert last in rest.splitlines()[-1]


def test_content_that_was_not_recorded_is_not_shown_as_empty():
    story = Story(content="none")
    story.emit("tool.call.start", "1", {"name": "pay"})
    story.emit("tool.call.end", "1")
    text = shown(story.end())
    assert "null" not in text
    assert text.endswith("Answer    not recorded")


def test_the_bars_leave_out_the_program_s_start():
    story = Story()
    story.wait(9000)
    header, bar = shown(story.tool("pay", {}, 1, ms=1000).end()).split("\n")[5:7]
    assert header.split() == ["#", "step", "9.00s", "10.0s", "time"]
    assert "█" * 50 in bar


@pytest.mark.parametrize("view", [["--transcript"], ["--step", "1"], ["--step", "2"]])
def test_a_run_without_content_says_so_in_every_view(project, view):
    source = """
        import backtrail
        backtrail.tool(lambda city: 21)("Taipei")
        backtrail.llm(lambda prompt: "hi")("hello")
    """
    project.record(source, env={"BACKTRAIL_CONTENT": "none"})
    shown = project.cli("show", *view).stdout
    assert "not recorded" in shown
    assert "null" not in shown
