import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium
from tests.support.project import Project
from tests.support.served import Served
from tests.web import runs

PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def elsewhere():
    """Another site, which serves an empty page."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("content-type", "text/html")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="package")
def folder(tmp_path_factory, elsewhere):
    """A project with runs of every sort. Tests that change a run make one of their own."""
    project = Project(tmp_path_factory.mktemp("viewer"))
    for story in (*runs.everyday(), runs.hostile(elsewhere)):
        story.store(project)
    with project.workspace() as workspace:
        workspace.sync()
    return project


@pytest.fixture(scope="package")
def site(folder):
    with Served(folder, env={"BACKTRAIL_SLOS": "p95<1ms"}) as served:
        yield served
        assert "Traceback" not in served.stop()


@pytest.fixture
def visit(browser, site):
    """Opens a page. The test fails if the page logs an error, or asks anything of another host."""
    contexts, trouble = [], []

    def visit(address, *, base=None, **options):
        base = address.partition("#")[0] if address.startswith("file:") else base or site.url
        context = browser.new_context(**{"viewport": {"width": 1024, "height": 768}} | options)
        context.set_default_timeout(PATIENCE_MS)
        contexts.append(context)
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("request", lambda sent: sent.url.startswith((base, "data:")) or trouble.append(sent.url))
        page.goto(address if address.startswith("file:") else base + address)
        return page

    yield visit
    found = list(trouble)
    for context in contexts:
        context.close()
    assert found == []
