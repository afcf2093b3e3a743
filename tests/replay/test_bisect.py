"""A bisect names the deciding turn, or says that it cannot."""

import random

from benchmarks.bisect import TURNS, simulate, trials

# The model of the recording slips in its second turn. Asked again, it never does.
RELAY = """
    import os, backtrail

    @backtrail.llm
    def model(prompt):
        return "slip" if len(prompt) == 1 and os.environ.get("UNLUCKY") else "fine"

    @backtrail.tool
    def note(word): return word

    history = []
    for turn in range(3):
        history.append(note(model(history)) if os.environ.get("NOTES") else model(history))
    print("lost" if "slip" in history else "won")
"""


def test_the_deciding_turn_is_found_and_shows_in_why(lab):
    lab.record(RELAY, env={"UNLUCKY": "1"})
    run_id = lab.project.load().id
    found = lab.command("bisect", "--expect", "won", "--confidence", 0.9, "--jobs", 2)
    assert (found.report["verdict"], found.report["step"]) == ("found", 2)
    assert {point["step"]: point["pass_rate"] for point in found.report["points"]}.items() >= {
        2: 1,
        3: 0,
    }.items()
    assert "turn 2" in found.stdout
    assert "bisect" in lab.project.json("why", run_id)[0]["suspects"][0]["reason"]


def test_weak_evidence_is_undecided_and_names_the_tools_to_allow(lab):
    lab.project.env["NOTES"] = "1"
    lab.record(RELAY.replace('"fine"', "str(os.getpid())"), env={"UNLUCKY": "1"})
    undecided = lab.command("bisect", "--expect", "won", "--max-calls", 5, code=3)
    assert (undecided.report["verdict"], undecided.report["step"]) == ("undecided", None)
    assert undecided.report["live_calls"] <= 5
    assert "--live-tools=note" in undecided.stdout


def test_a_run_that_passes_or_whose_program_has_changed_is_refused(lab):
    lab.record(RELAY)
    assert "already passes" in lab.command("bisect", "--expect", "won", code=2).stderr
    assert "--expect" in lab.command("bisect", code=2).stderr
    lab.change("range(3)", "range(2)")
    assert "as it was recorded" in lab.command("bisect", "--expect", "never", code=3).stderr


def test_a_clear_drop_is_found_and_a_faint_one_is_seldom_misplaced():
    clear = trials(0.8, 0.05, 40, seed=1)
    assert clear.right >= 0.95
    assert clear.most_calls <= 700
    assert trials(0.5, 0.1, 20, seed=2, stopping=0.5).wrong <= 0.05


def test_no_turn_is_blamed_where_forks_never_pass_or_always_stop():
    generator = random.Random(3)
    assert simulate(lambda turn: 0.0, generator).turn is None
    assert simulate(lambda turn: 0.8, generator, stopping=1.0).reason == "stopped"
    ebbing = [simulate(lambda turn: 0.9 - 0.8 * turn / TURNS, generator).turn for _ in range(10)]
    assert ebbing.count(None) >= 9
