import json
import re
import sys
import time

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from backtrail.replay.bisecting import BisectReport, Point
from backtrail.replay.chaos import ChaosReport, Trial
from tests.support.served import Served
from tests.support.stories import Story
from tests.web.runs import CHAT, FORK, NOW, SUM, TRIP, TUNED

AGENT = """
    import os

    def double(number):
        return 2 * number + (number > 1 and "BROKEN" in os.environ)
"""


@pytest.fixture(scope="module")
def experiments(folder):
    def point(turn, step, passed, interval):
        figures = {"pass_rate": passed / 10, "interval": interval, "chance": 0.5, "runs": [FORK]}
        return Point(turn=turn, step=step, passed=passed, failed=10 - passed, stopped=0, **figures)

    points = [point(1, 1, 8, (0.5, 0.9)), point(2, 3, 0, (0, 0.3))]
    spent = {"runs": [], "live_calls": 30, "cost_usd": None, "tools_to_allow": []}
    bisect = BisectReport(
        verdict="found", step=1, turn=1, confidence=0.99, message="", points=points, **spent
    )
    outcomes = {"timeout": "recovered", "empty": "bad_data"}
    trials = [
        Trial(step=2, name="calculate", fault=f, outcome=o, detail="", run=FORK) for f, o in outcomes.items()
    ]
    chaos = ChaosReport(verdict="fragile", step=2, runs=[], faults=list(outcomes), counts={}, trials=trials)
    with folder.workspace() as workspace:
        workspace.annotate(SUM, "bisect.result", {"verdict": "found", "step": 1, "confidence": 0.99}, bisect)
        workspace.annotate(SUM, "chaos.result", {"verdict": "fragile"}, chaos)
        workspace.annotate(FORK, "fork.result", {"grade": "passed", "expected": "3780"})


@pytest.fixture(scope="module")
def evaluations(folder):
    folder.write("app.py", AGENT)
    cases = ({"id": f"case-{n}", "input": n, "expected": str(2 * n)} for n in range(4))
    folder.write("cases.jsonl", "\n".join(map(json.dumps, cases)))
    for name, env in (("before", {}), ("after", {"BROKEN": "1"})):
        folder.cli("eval", "cases.jsonl", "--agent", "app:double", "--repeat", "2", "--name", name, env=env)


def listed(page):
    return page.locator(".list tbody tr")


def test_runs_are_searched_and_filtered(visit):
    page = visit("/")

    page.get_by_role("searchbox").fill("退款")
    page.keyboard.press("Enter")
    expect(listed(page)).to_have_count(1)
    expect(listed(page).locator("mark").first).to_have_text("退款")

    page.go_back()
    page.get_by_role("searchbox").fill("")
    page.get_by_label("finding").select_option("circuit_open")
    expect(listed(page)).to_have_text([re.compile(TUNED[:8]), re.compile(TRIP[:8])])
    assert page.url.endswith("/?finding=circuit_open")

    page.get_by_label("status").select_option("paused")
    expect(page.get_by_text("No run matches")).to_be_visible()


def test_a_session_leads_to_its_runs(visit):
    page = visit("/sessions")

    page.get_by_role("link", name="chat-42").click()

    expect(listed(page)).to_have_text([re.compile(CHAT[:8])])


def test_two_ticked_runs_are_compared_with_the_older_first(visit):
    page = visit("/?name=plan_trip")
    for box in listed(page).get_by_role("checkbox").all():
        box.check()

    page.get_by_role("button", name="Compare").click()

    expect(page.locator(".heads code")).to_have_text([TRIP[:8], TUNED[:8]])
    expect(page.locator(".pair", has_text="first difference")).to_contain_text("map.route")
    expect(page.locator(".totals tr", has_text="retries").first.locator("td")).to_have_text(
        ["retries", "2", "1", "-1"]
    )


def test_the_conversation_has_findings_in_their_place(visit):
    page = visit(f"/runs/{SUM}/conversation")

    expect(page.locator(".entry .speaker")).to_have_text(
        ["system", "user", "thought", "action", "result", "reply"]
    )
    expect(page.locator(".entry.action")).to_contain_text("garbled value")


def test_context_stacks_each_turn_and_compares_any_two_requests(visit):
    page = visit(f"/runs/{CHAT}/context")
    expect(page.locator(".plot a")).to_have_count(60)
    expect(page.locator("table.key tbody tr").last).to_contain_text("System prompt")

    page.locator(".plot a").nth(4).click()
    page.wait_for_url("**/context?b=5")
    page.get_by_label("from step").select_option("3")

    expect(page.locator(".message .prose")).to_have_text(["answer 2", "question 3", "answer 3", "question 4"])


def test_forks_bisect_and_chaos(visit, experiments):
    page = visit(f"/runs/{SUM}/experiments")

    expect(page.locator("#forks summary")).to_contain_text("135*28")
    expect(page.locator("#forks .branches .relative")).to_contain_text("passed expected “3780”")
    expect(page.get_by_label("Step 1: 8 of 10 passed")).to_be_visible()
    expect(page.locator("#bisect tr", has_text="lost here")).to_contain_text("80%")
    expect(page.locator("#chaos .cell")).to_have_text(["recovered", "bad data"])

    page.locator("#forks").get_by_role("link", name="Compare").click()
    expect(page.locator(".pairs ins", has_text="3780").first).to_be_visible()


def test_the_dashboards_figures_lead_to_their_runs(visit, site, folder):
    # A page indexes new runs for a moment only, so its counts could lag behind a later list.
    with folder.workspace() as workspace:
        workspace.sync()
    page = visit("/reliability")
    expect(page.locator(".objectives")).to_contain_text("broken")
    for title in ("Commonest findings", "Agents", "Prompt versions"):
        panel = page.locator(".panel", has=page.get_by_role("heading", name=title))
        row = panel.locator("tbody tr").last
        counted = row.locator("td").nth(2 if "findings" in title else 1).inner_text()
        assert len(
            site.client.get("/api/runs" + row.locator(".stretched").get_attribute("href")[1:]).json()
        ) == int(counted)

    page.goto(site.url + "/reliability?name=plan_trip")
    page.get_by_role("link", name="StepTimeout").click()
    expect(listed(page)).to_have_count(2)
    page.go_back()
    page.get_by_role("group", name="Cost").get_by_role("link").last.click()
    expect(listed(page).first).to_contain_text(TUNED[:8])


def test_a_calls_figure_and_a_part_of_a_day_lead_to_their_own_runs_alone(visit, project):
    now = time.time()
    for name, ms, tries, status in (
        ("quick", 10, 0, "ok"),
        ("slow", 900, 0, "ok"),
        ("flaky", 10, 1, "failed"),
    ):
        story = Story(name, id=name.encode().hex().ljust(16, "0"), start=now - 60)
        story.tool("look", {}, "seen", ms=ms, failures=[{"error_type": "Busy"}] * tries)
        story.end(status).store(project)
    with project.workspace() as workspace:
        workspace.sync()
    with Served(project) as served:
        page = visit("/reliability", base=served.url)
        tool = page.locator(".panel", has=page.get_by_role("heading", name="Tools")).locator(".raised")
        marks = page.locator(".mark")
        for link, runs in (
            (tool.first, ["flaky"]),
            (tool.last, ["slow"]),
            (marks.filter(has_text="failed"), ["flaky"]),
            (marks.filter(has_text="Retries"), ["flaky"]),
            (marks.filter(has_text="P99"), ["slow"]),
        ):
            found = served.client.get("/api/runs" + link.get_attribute("href")[1:]).json()
            assert [run["name"] for run in found] == runs
        page.close()


def test_an_unknown_address_is_a_page_for_a_browser_and_json_for_a_program(site):
    page = site.client.get("/nope", headers={"accept": "text/html", "accept-language": "zh"})

    assert (page.status_code, "没有对应的页面" in page.text) == (404, True)
    assert site.client.get("/nope").json() == {"message": "Not Found"}


def test_a_percentile_and_an_objective_lead_to_the_slow_runs(visit, project):
    for seconds in range(1, 6):
        story = Story(f"took {seconds}", id=f"{seconds:016x}", start=NOW - 100 + seconds)
        story.model("Done.", ms=seconds * 1000, usage=(1000 * (6 - seconds), 5)).end().store(project)
    with project.workspace() as workspace:
        workspace.sync()
    with Served(project, env={"BACKTRAIL_SLOS": "p95<3.5s"}) as served:
        page = visit("/reliability", base=served.url)
        for figure, runs in (("Duration, P50", "543"), ("P99 4.96s", "5"), ("broken", "54"), ("P95 $", "1")):
            page.locator(".tiles, .objectives").get_by_role("link", name=figure).click()
            expect(listed(page).locator(".stretched")).to_have_text([f"took {n}" for n in runs])
            page.go_back()
        page.close()
        assert served.client.get("/?min_ms=nan").status_code == 400


def test_an_evaluation_shows_cases_by_trials_and_the_change(visit, evaluations):
    page = visit("/evaluations")

    page.get_by_role("link", name="after").click()

    expect(page.locator("#baseline")).to_contain_text("100% → 50%")
    expect(page.locator("#failures")).to_contain_text("wrong answer")
    expect(page.locator(".trials .cell")).to_have_text(["✕"] * 4 + ["✓"] * 4)
    page.locator(".trials .cell").first.click()
    expect(page.locator(".run-head")).to_contain_text("eval")


def test_language_and_theme_are_chosen_and_kept(visit):
    page = visit(f"/runs/{TRIP}", locale="zh-TW", color_scheme="light")
    expect(page.locator(".row.attempt").first).to_contain_text("第 1 次尝试")
    expect(page.locator(".story")).to_contain_text("运行")
    expect(page.locator(".row.note").first).to_contain_text("熔断器")
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")

    page.keyboard.press("t")
    page.get_by_role("link", name="English").click()
    expect(page.locator(".story")).to_contain_text("The run")
    page.get_by_role("link", name="Sessions").click()

    expect(page.get_by_role("heading", level=1)).to_have_text("Sessions")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


@pytest.mark.parametrize(("theme", "locale"), [("light", "en"), ("dark", "zh")])
def test_every_page_fits_its_window_and_passes_axe(visit, site, experiments, evaluations, theme, locale):
    page, axe, faults = visit("/", color_scheme=theme, locale=locale), Axe(), []
    for path in (
        "/?q=135",
        "/sessions",
        f"/runs/{TRIP}",
        f"/runs/{TRIP}?row=run",
        *(f"/runs/{SUM}{view}" for view in ("", "/conversation", "/context", "/experiments")),
        f"/compare?a={SUM}&b={FORK}",
        f"/compare?a={TRIP}",
        "/reliability",
        "/evaluations",
        "/evaluations/after",
    ):
        page.goto(site.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 1024, path
        for fault in axe.run(page).response["violations"]:
            if fault["impact"] in ("serious", "critical"):
                faults.append(
                    (path, fault["id"], fault["nodes"][0]["html"], fault["nodes"][0]["failureSummary"])
                )
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path
        page.set_viewport_size({"width": 1024, "height": 768})
    assert faults == []


def test_the_tree_shows_which_forks_met_what_was_expected(visit, project):
    project.write("sums.py", "import backtrail\nprint(backtrail.tool(lambda: 1, name='add')())")
    project.cli("run", "--", sys.executable, "sums.py")
    for back, result in enumerate(("3780", "13528")):
        project.cli("fork", f"last~{back}", "--at", "1", "--result", result, "--expect", "3780", code=back)

    with Served(project) as served:
        page = visit("/runs/last/experiments", base=served.url)
        expect(page.locator("#forks .grade")).to_have_text(["passed", "failed"])
        page.close()
