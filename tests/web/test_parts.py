"""What needs no browser."""

import re
import subprocess
import sys
from html import unescape
from importlib.resources import files
from pathlib import Path
from string import Formatter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail.analysis.diagnosis.evidence import Quotes
from backtrail.analysis.diagnosis.kinds import KINDS
from backtrail.evals.model import CLASSES
from backtrail.model.findings import Finding
from backtrail.web import cache, charts, markup
from backtrail.web.languages import catalogue, choose_language
from tests.support.stories import Story
from tests.web.runs import BIG_NUMBER, HOSTILE, NOW, STAND_IN, SUM, TRIP, calculator


def quoting(evidence):
    return Quotes([Finding(kind="", severity="low", step=1, summary="", evidence=evidence, suggestion="")])


def test_every_phrase_has_its_chinese_with_the_same_blanks():
    templates = "".join(p.read_text("utf-8") for p in Path(str(files("backtrail.web"))).rglob("*.html"))
    phrases = {found[1] for found in re.findall(r"""\b_\((["'])(.+?)\1[,)]""", templates)}
    phrases |= {name.replace("_", " ") for name in (*KINDS, *CLASSES)} | set(CLASSES.values())
    chinese = catalogue("zh")

    def blanks(phrase):
        return {name for _, name, _, _ in Formatter().parse(phrase) if name}

    assert len(phrases) > 200
    assert phrases - chinese.keys() == set()
    assert [phrase for phrase, said in chinese.items() if blanks(phrase) != blanks(said)] == []


@pytest.mark.parametrize(
    ("wishes", "language"),
    [
        (["fr, zh-TW;q=0.8, en"], "zh"),
        (["en", "zh-CN"], "en"),
        ([None, "zh_CN.UTF-8"], "zh"),
        (["../x"], "en"),
    ],
)
def test_the_first_known_language_is_chosen(wishes, language):
    assert choose_language(*wishes) == language


@pytest.mark.parametrize(
    ("evidence", "text", "found"),
    [
        ("no such user", "Error: no\n  such user.", ["no\n  such user"]),
        ("28", "13528 or 28", ["28"]),
        ("退款", "我要退款了", ["退款"]),
        ("(a+b)* ← add({})", "not (a+b)* again", ["(a+b)*"]),
    ],
)
def test_evidence_is_found_where_it_was_quoted(evidence, text, found):
    assert [text[start:stop] for start, stop in quoting(evidence).find_in(text)] == found


@given(st.lists(st.sampled_from(["<b>", "&amp;", '"', "key ", STAND_IN, "退", " "])))
def test_marking_a_text_loses_and_adds_nothing(parts):
    text = "".join(parts)

    html = markup.text(text, quoting("key redacted-sec…<b>&"))

    assert unescape(re.sub(r"</?mark>|</?span[^>]*>", "", str(html))) == text
    assert "<b>" not in html


def test_characters_that_reorder_or_hide_text_are_shown():
    assert markup.text("a\u202eb\x1b[0m") == r"a\u202eb\x1b[0m"


def test_a_very_long_text_folds_but_for_its_start_and_its_evidence():
    text = "请总结。" * 14_999 + " no such user " + "请总结。" * 15_000

    html = str(markup.text(text, quoting("no such user")))

    assert re.sub(r"<summary>.*?</summary>|<.*?>", "", html) == text
    assert re.findall(r'class="rest"( open)?', html) == ["", " open", " open", "", "", ""]


def test_a_huge_or_deep_value_is_shown_whole():
    deep = "bottom"
    for _ in range(200):
        deep = {"in": deep}

    assert "bottom" in markup.tree(deep)
    assert "19999" in (html := markup.tree([{"n": n} for n in range(20_000)]))
    assert html.count("<details") < 5_000


@given(st.floats(0, 1e12).filter(lambda top: not 0 < top < 1e-9), st.booleans())
def test_an_axis_holds_its_highest_value_in_few_ticks(top, whole):
    ticks = charts.plot(1, top, whole=whole).ticks

    assert ticks[-1] >= top * (1 - 1e-9)
    assert 2 <= len(ticks) <= 6


def test_runs_as_json(site):
    listed = site.client.get("/api/runs?name=plan_trip&limit=1&offset=1").json()
    run = site.client.get(f"/api/runs/{SUM[:6]}").json()

    assert [each["id"] for each in listed] == [TRIP]
    assert (run["health"], len(run["steps"])) == ("unhealthy", 3)
    assert str(BIG_NUMBER) in site.client.get(f"/api/runs/{HOSTILE}/steps/2").text


def test_a_removed_run_is_not_shown_from_memory(site, folder):
    story = calculator("b" * 16).store(folder)
    assert site.client.get(f"/runs/{story.id}").status_code == 200

    folder.cli("rm", story.id, "--yes")

    assert site.client.get(f"/runs/{story.id}").status_code == 404


def test_the_server_starts_without_the_pages():
    check = (
        "import sys, backtrail.web; backtrail.web.Viewer(None).routes(None); print('jinja2' in sys.modules)"
    )

    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "False"


def test_the_dashboard_says_what_its_charts_leave_out(site, folder):
    for digits, days in (("01", 0), ("02", 200)):
        Story("old", id=digits * 8, start=NOW - 1000 - days * 86_400).end().store(folder)
    with folder.workspace() as workspace:
        workspace.sync()

    assert "leave out earlier runs: 1." in site.client.get("/reliability?name=old").text


def test_a_long_run_is_not_diagnosed_again_for_a_score_but_is_for_more(project, monkeypatch):
    monkeypatch.setattr(cache, "_SLOW_FROM_EVENTS", 1)
    story = calculator().store(project)
    with project.workspace() as workspace:
        runs = cache.RunCache(workspace)
        first = runs.open(story.id)
        for value in (True, False, True, False):
            workspace.annotate(story.id, "score", {"name": "review", "value": value})
            scored = runs.open(story.id)
            assert scored.marks == {("review", None): value}
        assert scored.diagnosis is first.diagnosis
        assert scored.run.scores == workspace.get(story.id).scores

        workspace.annotate(story.id, "score", {"name": "review", "value": True})
        workspace.annotate(story.id, "bisect.result", {"verdict": "found", "step": 3})
        assert runs.open(story.id).diagnosis.suspects[0].step == 3
