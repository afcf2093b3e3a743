import re
import shlex

from playwright.sync_api import expect

from tests.support.stories import Story
from tests.web.runs import CHAT, HOSTILE, LONG, SUM, TRIP, calculator, long_run


def selected(page):
    return page.locator(".row[aria-current]")


def width_of(bar):
    return bar.bounding_box()["width"]


def test_a_run_opens_on_its_suspect_with_the_evidence_marked(visit):
    page = visit(f"/runs/{SUM}")

    expect(page.locator(".story")).to_contain_text("135 * 28")
    expect(selected(page)).to_contain_text("garbled value")
    expect(page.locator("#pane .message.user mark")).to_have_text("135 * 28")
    expect(page.locator("#pane .call mark")).to_have_text("13528")
    expect(page.locator("#pane .reasoning")).to_contain_text("A product is wanted.")


def test_the_waterfall_shows_attempts_waits_the_circuit_and_the_first_token(visit):
    page = visit(f"/runs/{TRIP}")

    expect(page.locator(".row.attempt")).to_have_text([re.compile("injected timeout")] * 3)
    expect(page.locator(".row.wait")).to_have_count(2)
    expect(page.locator(".row.note").first).to_contain_text("circuit opened")
    expect(page.locator(".row.note").nth(1)).to_contain_text("fell back to estimate")
    assert float(page.locator(".row[data-first]").get_attribute("data-first")) == round(210 / 900, 4)
    attempt, wait = (page.locator(f".row.{kind} b").first for kind in ("attempt", "wait"))
    assert round(width_of(attempt) / width_of(wait)) == 2000 / 200


def test_a_step_that_a_crash_left_open_is_not_shown_as_running(visit, folder):
    story = Story(id="c" * 16)
    story.emit("tool.call.start", story.new_span(), {"name": "hang"})
    story.end("crashed").store(folder)

    page = visit(f"/runs/{story.id}?step=1")

    expect(page.locator("#pane .status").first).to_have_text("never finished")
    expect(selected(page)).to_contain_text("never finished")


def test_zooming_by_button_drag_and_key(visit):
    page = visit(f"/runs/{TRIP}")
    bar = page.locator(".row.attempt b").first
    whole = width_of(bar)

    page.get_by_label("Zoom in").click()
    assert round(width_of(bar) / whole) == 2
    page.keyboard.press("0")
    assert width_of(bar) == whole

    ruler = page.locator(".ruler").bounding_box()
    page.mouse.move(ruler["x"] + 1, ruler["y"] + 10)
    page.mouse.down()
    page.mouse.move(ruler["x"] + 1 + ruler["width"] / 4, ruler["y"] + 10)
    page.mouse.up()
    assert round(width_of(bar) / whole) == 4


def test_each_selection_has_an_address_and_the_back_button_works(visit):
    page = visit(f"/runs/{TRIP}")
    title = page.locator("#pane h2")
    expect(title).to_have_text("map.route")

    page.locator(".row", has_text="weather.get").nth(1).click()
    expect(title).to_have_text("weather.get")
    assert page.url.endswith("?step=2")
    page.locator(".row", has_text="choose route").click()
    expect(title).to_have_text("choose route")
    page.reload()
    expect(title).to_have_text("choose route")

    page.go_back()
    expect(title).to_have_text("weather.get")
    page.go_back()
    expect(title).to_have_text("map.route")
    expect(selected(page)).to_contain_text("map.route")


def test_the_keyboard_alone_reaches_runs_steps_and_views(visit):
    page = visit("/?name=calculator&origin=recorded")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    step = page.locator("#pane header")
    expect(step).to_contain_text("Step 1")
    page.wait_for_load_state()

    for key, number in (("j", 2), ("ArrowDown", 3), ("k", 2), ("n", 1)):
        page.keyboard.press(key)
        expect(step).to_contain_text(f"Step {number}")
    page.keyboard.press("?")
    expect(page.get_by_text("Next and previous row")).to_be_visible()
    page.keyboard.press("Escape")
    page.keyboard.press("2")
    page.wait_for_url("**/conversation")
    page.keyboard.press("u")
    expect(page.get_by_role("searchbox")).to_be_visible()


def test_a_request_marks_what_is_new_and_unfolds_the_rest_in_order(visit):
    page = visit(f"/runs/{CHAT}?step=60")
    request = page.locator("#pane section").first
    expect(request.locator(".message")).to_have_count(1)
    expect(request.locator(".message.new")).to_contain_text("question 59")

    for left in ("79", "39"):
        request.locator(".fold").click()
        expect(request.locator(".fold:enabled .chip")).to_have_text(left)
    request.locator(".fold").click()

    expect(request.locator(".fold")).to_have_count(0)
    said = [text for turn in range(60) for text in (f"question {turn}", f"answer {turn}")]
    assert request.locator(".prose").all_text_contents()[2:] == said[1:-1]
    request.get_by_role("button", name="Show all").click()
    expect(request.locator(".clamped")).to_have_count(0)


def test_a_long_run_keeps_only_the_rows_near_the_screen(visit):
    page = visit(f"/runs/{LONG}?step=700")
    expect(selected(page)).to_be_in_viewport()

    page.locator(".scroller").evaluate("scroller => scroller.scrollTop = scroller.scrollHeight")
    expect(page.locator(".row", has_text="text 599")).to_be_in_viewport()
    assert page.locator(".row").count() <= 400

    page.keyboard.press("/")
    page.keyboard.type("119\n")
    expect(selected(page)).to_contain_text("119")
    for number in (120, 121):
        page.keyboard.press("j")
        expect(page.locator("#pane header")).to_contain_text(f"Step {number}")


def test_a_very_long_run_shows_its_first_steps_and_then_the_step_asked_for(visit, folder):
    story = long_run(4100, "8" * 16).store(folder)

    page = visit(f"/runs/{story.id}?step=8000")

    expect(page.locator("#pane header")).to_contain_text("Step 8000")
    expect(selected(page)).to_be_in_viewport()
    expect(page.locator(".figures")).to_contain_text("4,100")


def test_marks_and_notes_are_scores(visit, folder):
    story = calculator("9" * 16, tags=["reviewed"]).store(folder)
    page = visit(f"/runs/{story.id}?step=2")

    page.get_by_role("button", name="Bad").click()
    expect(page.get_by_role("button", name="Bad")).to_have_attribute("aria-pressed", "true")
    page.get_by_role("button", name="This step is at fault").click()
    expect(selected(page)).to_contain_text("at fault")
    page.get_by_label("Leave a note").fill("乘号丢了")
    page.get_by_role("button", name="Save").click()
    expect(page.locator(".scores")).to_contain_text("乘号丢了")
    page.get_by_role("link", name="Context").click()
    page.get_by_role("button", name="Good").click()
    expect(page.get_by_role("button", name="Good")).to_have_attribute("aria-pressed", "true")

    run = folder.load(story.id)
    step = run.steps[1].id
    assert [(score.name, score.value, score.comment, score.span_id == step) for score in run.scores] == [
        ("review", False, None, False),
        ("at_fault", True, None, True),
        ("note", None, "乘号丢了", True),
        ("review", True, None, False),
    ]


def test_a_copied_command_is_quoted_for_the_shell(visit):
    page = visit(f"/runs/{HOSTILE}?step=3", permissions=["clipboard-read", "clipboard-write"])

    page.get_by_role("button", name="Copy").first.click()

    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    words = ["backtrail", "fork", HOSTILE, "--at", "3", "--result", '"it\'s $(date) `date`"']
    assert page.evaluate("navigator.clipboard.readText()") == shlex.join(words)
    expect(page.locator(".command code:visible")).to_have_text(
        [shlex.join(words), f"backtrail pin {HOSTILE}"]
    )

    page = visit(f"/runs/{HOSTILE}?step=3", user_agent="Mozilla/5.0 (Windows NT 10.0; Win64; x64)")
    fork = rf'''fork {HOSTILE} --at 3 --result """it's \u0024(date) \u0060date\u0060"""'''
    lines = [shlex.join(words), f"backtrail --% {fork}", f"backtrail {fork}", f"backtrail pin {HOSTILE}"]
    expect(page.locator(".command code:visible")).to_have_text(lines)


def test_a_requested_call_with_no_visible_result_is_not_called_cancelled(visit, folder):
    story = Story(id="d" * 16).say("user", "Look it up.").model(calls=[("search", {})]).end().store(folder)

    page = visit(f"/runs/{story.id}?step=2")

    expect(page.locator("#pane .status").first).to_have_text("no result")
    expect(selected(page).locator(".chip.plain")).to_have_text("no result")


def test_attributes_that_a_sender_dropped_from_a_tool_are_told(visit, site, folder):
    attributes = [{"key": "gen_ai.operation.name", "value": {"stringValue": "execute_tool"}}]
    times = {"startTimeUnixNano": str(10**18), "endTimeUnixNano": str(10**18 + 10**9)}
    span = {"traceId": "e" * 32, "spanId": "e" * 16, "name": "search", "attributes": attributes, **times}
    spans = [span | {"droppedAttributesCount": 7}]
    site.client.post("/v1/traces", json={"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})

    page = visit(f"/runs/{'e' * 32}?step=1")

    expect(page.locator("#pane")).to_contain_text("The sender dropped 7 attributes.")


def test_a_span_folds_and_opens_for_a_step_inside_it(visit, folder):
    story = Story(id="f" * 16)
    for name in ("first", "second"):
        with story.span(name):
            for number in range(150):
                story.tool(f"{name}-{number}", {}, "done")
    story.tool("after", {}, "done").end().store(folder)
    page = visit(f"/runs/{story.id}?row=run")
    names = page.locator(".row:visible .name")

    page.locator(".caret").first.click()
    expect(names.nth(2)).to_have_text("second")
    for name in ("first", "second"):
        page.keyboard.press("j")
        expect(page.locator("#pane h2")).to_have_text(name)
    page.keyboard.press("ArrowLeft")
    expect(names).to_have_text(["Overview", "first", "second", "after"])
    tops = [row.bounding_box()["y"] for row in page.locator(".row:visible").all()]
    assert [top - tops[0] for top in tops] == [0, 26, 52, 78]

    page.keyboard.press("/")
    page.keyboard.type("250\n")
    expect(selected(page)).to_contain_text("second-99")
    expect(selected(page)).to_be_in_viewport()
