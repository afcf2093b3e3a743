import subprocess
import sys

from playwright.sync_api import expect

from tests.support.served import Served
from tests.support.stories import Story

AGENT = """
    import sys

    import backtrail

    @backtrail.tool
    def wait_for_word():
        return sys.stdin.readline().strip()

    while wait_for_word():
        pass
"""


def test_an_empty_viewer_fills_and_a_run_grows_as_it_is_watched(visit, project):
    project.write("agent.py", AGENT)
    command = [sys.executable, "-m", "backtrail", "run", "--", sys.executable, "agent.py"]
    with Served(project) as served:
        page = visit("/", base=served.url)
        expect(page.get_by_text("backtrail run -- python agent.py")).to_be_visible()
        for path in ("/sessions", "/reliability", "/evaluations"):
            assert 'class="empty"' in served.client.get(path).text

        pipe = {"stdin": subprocess.PIPE, "text": True, "bufsize": 1}
        with subprocess.Popen(command, cwd=project.path, env=project.env, **pipe) as agent:
            page.locator(".list tr", has_text="running").get_by_role("link").click()
            page.locator(".row.tool").click()
            expect(page.locator("#pane header")).to_contain_text("running")
            waited = page.locator(".row.tool .time")
            expect(waited).to_contain_text("s")
            expect(waited).not_to_have_text(waited.inner_text())

            agent.stdin.write("你好\n")
            expect(page.locator(".row.tool")).to_have_count(2)
            expect(page.locator("#pane")).to_contain_text("你好")
            page.get_by_label("Leave a note").fill("half a thou")

        expect(page.locator(".run-head .status")).to_have_text("ok")
        expect(page.get_by_label("Leave a note")).to_have_value("half a thou")
        expect(page.locator(".row[aria-current]")).to_contain_text("你好")
        page.close()


def test_a_refresh_between_press_and_release_does_not_lose_the_click(visit, folder):
    def store(digits):
        story = Story("pressed", id=digits * 8).end().store(folder)
        with folder.workspace() as workspace:
            workspace.sync()
        return story.id

    pressed = store("03")
    page = visit("/?name=pressed")
    page.locator(".list .stretched").hover()
    page.mouse.down()
    store("04")
    page.evaluate("Promise.race([refresh(), new Promise((resolve) => setTimeout(resolve, 500))])")
    page.mouse.up()

    page.wait_for_url(f"**/runs/{pressed}")
