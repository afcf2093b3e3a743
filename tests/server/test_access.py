import pytest
from starlette.testclient import TestClient

from backtrail.errors import BacktrailError
from backtrail.server.access import Access
from backtrail.server.app import create_app

READ, INGEST = "r" * 16, "i" * 16


@pytest.fixture
def client(project):
    with project.workspace() as workspace:
        yield lambda **access: TestClient(
            create_app(workspace, Access(**access)), "http://localhost:4318", follow_redirects=False
        )


def bearer(token):
    return {"authorization": f"Bearer {token}"}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "127.0.0.1:4318"}, 200),
        ({"host": "[::1]:4318"}, 200),
        ({"host": "Traces.Test"}, 200),
        ({"origin": "http://localhost:4318"}, 200),
        ({"host": "evil.test:4318"}, 403),
        ({"host": "127.0.0.1.evil.test"}, 403),
        ({"host": "evil.test@localhost"}, 403),
        ({"host": "[oops"}, 403),
        ({"host": "localhost/x"}, 403),
        ({"origin": "http://evil.test"}, 403),
        ({"origin": "http://localhost:3000"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_host_and_origin_are_checked(client, headers, status):
    open_server = client(hosts=("traces.test",))
    assert open_server.get("/metrics", headers=headers).status_code == status
    assert open_server.post("/v1/traces", json={}, headers=headers).status_code == status


def test_each_token_does_only_its_own_job(client):
    server = client(read_tokens=(READ,), ingest_tokens=(INGEST,))
    tried = ({}, bearer("x"), bearer(READ), bearer(INGEST))
    assert [server.get("/metrics", headers=h).status_code for h in tried] == [401, 401, 200, 401]
    assert [server.post("/v1/traces", json={}, headers=h).status_code for h in tried] == [401, 401, 401, 200]
    assert server.post("/api/public/otel/v1/traces", json={}, auth=("pk", INGEST)).status_code == 200
    assert server.get("/v1/traces", headers=bearer(INGEST)).status_code == 401
    assert server.get("/healthz").status_code == 200


def test_with_only_an_ingest_token_nobody_reads(client):
    server = client(ingest_tokens=(INGEST,))
    assert (
        server.get("/metrics").status_code == server.post("/sign-in", data={"token": ""}).status_code == 401
    )


def test_a_browser_signs_in_with_a_read_token(client):
    browser = client(read_tokens=(READ,), ingest_tokens=(INGEST,))
    page = browser.get("/metrics?a=1", headers={"accept": "text/html"}).headers["location"]
    assert "<form" in browser.get(page).text
    assert browser.get("/static/viewer.css").status_code == 200
    assert browser.post(page, data={"token": INGEST}).status_code == 401

    signed_in = browser.post(page, data={"token": READ})
    assert signed_in.headers["location"] == "/metrics?a=1"
    assert "HttpOnly" in signed_in.headers["set-cookie"]
    assert READ not in signed_in.headers["set-cookie"]
    assert browser.get("/metrics").status_code == 200
    assert browser.post("/v1/traces", json={}).status_code == 401
    for elsewhere in ("//evil.test", "/\\evil.test", "https://evil.test"):
        assert browser.get("/sign-in", params={"next": elsewhere}).headers["location"] == "/"


@pytest.mark.parametrize(
    ("access", "cause"),
    [
        ({"bound_to": "0.0.0.0"}, "needs a token"),
        ({"bound_to": ""}, "needs a token"),
        ({"read_tokens": ("short",)}, "at least 16"),
        ({"read_tokens": (READ,), "ingest_tokens": (READ,)}, "must differ"),
    ],
)
def test_unsafe_setups_are_refused(access, cause):
    with pytest.raises(BacktrailError, match=cause):
        Access(**access)
