from playwright.sync_api import expect

from tests.web.runs import CHAT, LONG, SUM, calculator, long_run


def exported(folder, ref, **options):
    path = folder.path / "run.html"
    folder.cli("export", ref, "--format", "html", "-o", path, **options)
    return path.as_uri()


def test_the_file_works_from_disk(visit, folder):
    page = visit(exported(folder, SUM), offline=True)
    expect(page.locator("#pane .call mark")).to_have_text("13528")
    expect(page.locator("form[method=post]")).to_have_count(0)

    page.locator(".row.tool").click()
    expect(page.locator("#pane h2")).to_have_text("calculate")
    page.get_by_role("link", name="Context").click()
    expect(page.locator(".plot a:visible")).to_have_count(2)
    page.get_by_role("link", name="Conversation").click()
    page.locator(".entry").get_by_role("link", name="Step 3").click()
    expect(page.locator("#pane header")).to_contain_text("Step 3")
    page.locator("#pane .fold").click()
    expect(page.locator("#pane .message.system")).to_contain_text("Use the tool.")

    page.go_back()
    expect(page.locator(".entry.reply")).to_be_visible()
    page.reload()
    expect(page.locator(".entry.reply")).to_be_visible()


def test_the_export_button_gives_a_file_that_opens_at_any_step(visit, tmp_path):
    page = visit(f"/runs/{LONG}")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export").click()
    download.value.save_as(tmp_path / "long.html")

    page = visit((tmp_path / "long.html").as_uri() + "#step=1000")

    expect(page.locator("#pane")).to_contain_text("text 499")
    expect(page.locator(".row[aria-current]")).to_be_in_viewport()


def test_a_file_is_exported_in_place_in_the_locales_language(folder):
    path = calculator().save(folder.path / "sum.jsonl")

    chinese = {"LC_ALL": "zh_CN.UTF-8", "BACKTRAIL_LANGUAGE": None}
    page = folder.cli("export", path, "--format", "html", env=chinese).stdout

    assert '<html lang="zh-Hans">' in page
    assert "数值抄错" in page


def test_a_resent_history_is_not_repeated(site):
    assert site.client.get(f"/runs/{CHAT}/export").text.count("question 7<") == 3


def test_the_size_follows_the_number_of_steps(site, folder):
    short = long_run(150, "a" * 16).store(folder)

    sizes = [len(site.client.get(f"/runs/{run_id}/export").content) for run_id in (short.id, LONG)]

    assert sizes[1] < 4 * sizes[0]
