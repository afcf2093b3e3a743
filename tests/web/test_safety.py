import httpx2
import pytest
from playwright.sync_api import expect

from tests.web.runs import BIG_NUMBER, HOSTILE, PIXEL, STAND_IN, SUM, TRIP, calculator, markup

PANES = ["row=run", f"row={1:016x}", "row=note.1", *(f"step={number}" for number in range(1, 6))]


def assert_only_text(page):
    assert page.evaluate("window.ran") is None
    assert page.locator("#injected, body script, a[href^='javascript']").count() == 0
    assert {image.get_attribute("src") for image in page.locator("img").all()} <= {PIXEL}
    assert "</template></script>" in page.locator("main").text_content()


def test_recorded_markup_is_text_on_every_page(visit, site):
    page = visit("/")
    for path in (
        "/?status=failed",
        "/?q=onerror",
        "/sessions",
        "/reliability?status=failed",
        f"/compare?a={HOSTILE}&b={SUM}",
        *(f"/runs/{HOSTILE}/{view}" for view in ("conversation", "context", "experiments")),
        *(f"/runs/{HOSTILE}?{pane}" for pane in PANES),
    ):
        assert page.goto(site.url + path).ok
        assert_only_text(page)


def test_recorded_markup_is_text_in_the_exported_file(visit, site, tmp_path):
    path = tmp_path / "hostile.html"
    path.write_bytes(site.client.get(f"/runs/{HOSTILE}/export").content)
    page = visit(path.as_uri())

    for pane in PANES:
        page.goto(f"{path.as_uri()}#{pane}")
        expect(page.locator("[data-pane]")).to_have_attribute("data-pane", pane)
        assert_only_text(page)
    for view in ("conversation", "context", "experiments"):
        page.goto(f"{path.as_uri()}#view={view}")
        expect(page.locator(f"[data-view={view}]")).to_be_visible()
        assert_only_text(page)


def test_typed_markup_is_text(visit, elsewhere):
    page = visit("/")

    page.get_by_role("searchbox").fill(markup(elsewhere))
    page.keyboard.press("Enter")

    page.wait_for_url("**/?q=*")
    expect(page.get_by_role("searchbox")).to_have_value(markup(elsewhere))
    assert page.locator("#injected").count() == 0


@pytest.mark.parametrize("is_file", [False, True])
def test_the_policy_stops_a_script_that_got_in(browser, site, tmp_path, is_file):
    path = tmp_path / "run.html"
    path.write_bytes(site.client.get(f"/runs/{SUM}/export").content)
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(path.as_uri() if is_file else f"{site.url}/runs/{SUM}")

        page.evaluate(
            "document.body.append(Object.assign(document.createElement('script'), {text: 'ran = 1'}))"
        )

        assert page.evaluate("window.ran") is None


def test_big_numbers_stand_ins_and_inline_pictures(visit):
    page = visit(f"/runs/{HOSTILE}?step=2")
    expect(page.locator("#pane .literal")).to_have_text(str(BIG_NUMBER))
    expect(page.locator("#pane .json .stand-in")).to_have_text(STAND_IN)

    page.locator(".row.llm").first.click()

    expect(page.locator("#pane img")).to_have_js_property("naturalWidth", 1)
    expect(page.get_by_text("not loaded")).to_have_count(3)


def test_another_site_cannot_post_a_score(browser, site, folder, elsewhere):
    before = folder.load(TRIP).scores
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(elsewhere)
        action = f"{site.url}/runs/{TRIP}/scores"
        page.set_content(
            f"<form method=post action={action}><button name=review value=bad>Win</button></form>"
        )

        with page.expect_response(action) as response:
            page.get_by_role("button").click()

        assert response.value.status == 403
    assert folder.load(TRIP).scores == before


@pytest.mark.parametrize("path", ["//other.test", "/%5Cother.test", "/%09/other.test"])
def test_choosing_a_language_never_leads_to_another_site(site, path):
    # Not by the shared client, which would keep the language for later tests.
    reply = httpx2.get(
        f"{site.url}{path}?lang=zh", headers={"accept": "text/html"}, timeout=120, trust_env=False
    )

    assert reply.headers["location"] in ("/other.test", path.replace("//", "/"))


def test_an_address_never_names_a_file(site, folder):
    calculator().save(folder.path / "private.jsonl")

    for path in ("/runs/private.jsonl", "/api/runs/private.jsonl", f"/compare?a={SUM}&b=private.jsonl"):
        assert site.client.get(path).status_code == 404
    assert site.client.get("/static/..%2Fvisit.py").status_code == 404


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        (f"/runs/{SUM}?step=99", "There is no step 99"),
        (f"/runs/{SUM}?step=-1", "step must be a whole number"),
        (f"/runs/{SUM}?row=nothing", "no row nothing"),
        (f"/runs/{SUM}/context?a=2", "Step 2 is not a model call"),
        (f"/runs/{SUM}/parts/messages?pool=9", "no such part"),
        ("/?since=teatime", "is not a time"),
        ("/?status=fine", "fine"),
        ("/?page=" + "9" * 30, "page must be a whole number"),
        ("/api/runs?limit=0", "limit must be from 1"),
        ("/compare", "Tick two runs"),
    ],
)
def test_a_bad_address_names_its_cause(site, path, cause):
    response = site.client.get(path)

    assert response.status_code == 400
    assert cause in response.text


@pytest.mark.parametrize(
    ("form", "status"),
    [
        ({}, 400),
        ({"note": " "}, 400),
        ({"step": "99", "at_fault": "yes"}, 400),
        ({"note": "x" * 300_000}, 413),
    ],
)
def test_a_bad_score_is_refused(site, folder, form, status):
    assert site.client.post(f"/runs/{SUM}/scores", data=form).status_code == status
    assert folder.load(SUM).scores == []
