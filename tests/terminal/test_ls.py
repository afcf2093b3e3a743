"""`backtrail ls`, and the filters that it shares with other commands."""

import time

import pytest
from rich.cells import cell_len

from tests.support.stories import Story

HOUR = 3600


@pytest.fixture
def project(project):
    now = time.time()
    planner = Story("行程規劃" * 9, id="a" * 16, start=now - 1.5 * HOUR, tags=["new", "zh"], user_id="mei")
    planner.model("好", name="home-made").end().store(project)
    Story("sums", id="b" * 16, start=now - 5.5 * HOUR, tags=["new"], session_id="s1").end("failed").store(
        project
    )
    Story("sums", id="c" * 16, start=now - 80 * HOUR).tool("add", {}, 1).end().store(project)
    return project


@pytest.mark.parametrize(
    ("flags", "found"),
    [
        ("--name sums --status OK", "c"),
        ("--tag new --tag zh --user mei", "a"),
        ("--session s1", "b"),
        ("--since 2d --until 2h", "b"),
        ("--tool add", "c"),
        ("--limit 2", "ab"),
        ("--limit 0", "abc"),
    ],
)
def test_filters(project, flags, found):
    assert "".join(run["id"][0] for run in project.json("ls", *flags.split())) == found


def test_the_list_fits_80_columns_and_unknown_is_not_zero(project):
    result = project.cli("ls", "-n", 2)
    titles, planner, _ = result.stdout.splitlines()

    assert planner.split()[2:6] == ["ok", "1h", "ago", "100ms"]
    assert " 25     ?" in planner
    assert "tokens  cost" in titles
    assert cell_len(planner) <= 80
    assert "--limit 0" in result.stderr


def test_json_has_iso_times_and_null_for_unknown(project):
    (run,) = project.json("ls", "-n", 1)
    assert run["started_at"].endswith("Z")
    assert (run["llm_calls"], run["input_tokens"], run["cost_usd"]) == (1, 20, None)


def test_no_match_and_bad_filters_are_said_on_standard_error(project):
    empty = project.cli("ls", "--tag", "old")
    assert (empty.stdout, empty.stderr) == ("", "backtrail: no run matches these filters.\n")
    assert "'soon' is not a time" in project.cli("ls", "--since", "soon", code=2).stderr
    assert "later than --until" in project.cli("ls", "--since", "1h", "--until", "2h", code=2).stderr


def test_ids_that_start_alike_are_shown_long_enough_to_differ(project):
    Story(id="a" * 10 + "f" * 6).end().store(project)
    ids = [line.split()[0] for line in project.cli("ls").stdout.splitlines()[1:]]
    assert {"a" * 11, "a" * 10 + "f"} < set(ids)
