"""No secret that passes through a recorded program is in any stored byte."""

import base64
import json
import random
import sqlite3
import sys
from contextlib import closing

import zstandard

from tests.redact import samples
from tests.support.model_server import Response, Say

AGENT = """
import json, os, sys
import backtrail, httpx2

given = json.load(open("given.json"))
os.environ["LATE_TOKEN"] = given["variable"]
url = os.environ["SERVER_URL"]

@backtrail.tool
def login(user, password, note, raw):
    raise PermissionError(f"no: {password} {given['exception']} for {sys.argv[2]} and {given['variable']}")

body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "my key: " + given["prompt"]}]}
headers = {"authorization": "Bearer " + given["header"], "x-custom": given["prompt"]}
httpx2.post(f"{url}/v1/chat/completions?key={given['query']}", json=body, headers=headers)
httpx2.get(f"{url}/hook/{given['path']}?access_token={given['query']}", headers=headers)
login("visible-user", given["password"], given["argument"], given["bytes"].encode())
"""
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def stored_bytes(home):
    """Every file, every database cell, and whatever in a cell can be decompressed."""
    files = [path for path in home.rglob("*") if path.is_file()]
    found = [path.read_bytes() for path in files]
    for path in [path for path, data in zip(files, found, strict=True) if data.startswith(b"SQLite format")]:
        with closing(sqlite3.connect(path)) as database:
            tables = database.execute("select name from sqlite_master where type = 'table' and rootpage > 0")
            rows = [
                row for (name,) in tables.fetchall() for row in database.execute(f'select * from "{name}"')
            ]
        packed = [
            cell for row in rows for cell in row if isinstance(cell, bytes) and cell.startswith(ZSTD_MAGIC)
        ]
        found += [
            zstandard.ZstdDecompressor().stream_reader(cell, read_across_frames=True).read()
            for cell in packed
        ]
    return b"".join(found)


def test_no_secret_is_stored(project, server):
    rng = random.Random(0)
    shaped = ("prompt", "path", "argument", "bytes", "exception", "reply", "response_header")
    unshaped = ("header", "query", "password", "variable", "flag", "cookie")
    secrets = {name: samples.api_key(rng) for name in shaped} | {
        name: samples.opaque(rng) for name in unshaped
    }
    headers = {"set-cookie": f"sid={secrets['cookie']}", "x-echo": secrets["response_header"]}
    server.script(Say(f"visible-reply {secrets['reply']}"), Response({"ok": True}, headers=headers))
    project.write("agent.py", AGENT)
    project.write("given.json", json.dumps(secrets))

    command = [sys.executable, "agent.py", "--api-key", secrets["flag"]]
    result = project.cli("run", "--", *command, code=1)
    assert "PermissionError" in result.stderr

    before = stored_bytes(project.home)
    assert len(project.load().steps) == 2
    after = stored_bytes(project.home)
    assert b"visible-user" in after
    assert "visible-reply redacted-secret-" in repr(project.load().steps[0])
    for name, secret in secrets.items():
        for spelling in (secret[-16:].encode(), base64.b64encode(secret.encode())[:32]):
            assert spelling not in before + after, name


def test_a_value_that_a_generator_yields_in_pieces_is_not_stored(project):
    project.record("""
        from types import SimpleNamespace
        import backtrail

        @backtrail.tool
        def contacts():
            yield from ["ann@corp.io", "bob@corp.io", ",", "138", "2475", "9061"]

        @backtrail.tool
        def download():
            yield from ["write to carol", "@corp", ".io today"]

        @backtrail.llm
        def model():
            for text in ("call 1381", "234", "5678 now"):
                yield SimpleNamespace(text=text)

        @backtrail.agent
        def main():
            yield from (chunk.text for chunk in model())
            yield from (" or 1860", "0123456")

        print(len(set(contacts())), len(list(main())), "".join(download())[-6:])
    """)
    stored = stored_bytes(project.home)
    assert b"call 1381" not in stored
    assert b"or 1860" not in stored
    assert b"to carol" not in stored
    assert project.cli("replay", "last").stdout == "6 5  today\n"


def test_users_whose_phone_numbers_share_a_stand_in_are_erased_apart(project, redactor):
    ann, bob, key = "13800001554", "13800001661", {"BACKTRAIL_REDACT_KEY": "test"}
    assert redactor.text(ann) == redactor.text(bob)
    project.write("agent.py", "")
    for name, phone in (("ann", ann), ("bob", bob)):
        project.cli("run", "--name", name, "--user", phone, "--", sys.executable, "agent.py", env=key)
    assert ann.encode() not in stored_bytes(project.home)

    project.cli("rm", "--user", ann, "--yes", env=key)

    assert [run["name"] for run in project.json("ls", env=key)] == ["bob"]
    assert [run["name"] for run in project.json("ls", "--user", bob, env=key)] == ["bob"]
    assert [run["name"] for run in project.json("search", bob, env=key)] == ["bob"]


def test_a_secret_that_is_typed_in_the_line_of_a_model_call_is_not_stored(project):
    project.record("""
        import backtrail

        login = backtrail.tool(lambda: {"token": "Zq8wX2vB" + "7nM4kL9"})
        ask = backtrail.llm(lambda prompt: "done")
        login()
        ask("Use Zq8wX2vB7nM4kL9 please")
    """)
    assert b"Zq8wX2vB7nM4kL9" not in stored_bytes(project.home)


def test_a_phone_number_that_a_result_names_is_hidden_where_it_is_passed_on(project):
    project.record("""
        import backtrail

        find = backtrail.tool(lambda: {"user_id": 13824759000 + 61}, name="find")
        orders = backtrail.tool(lambda uid: 3, name="orders")
        orders(find()["user_id"])
    """)
    assert b"13824759061" not in stored_bytes(project.home)
    assert "faithful" in project.cli("replay", "last").stderr


def test_pieces_of_a_subclass_of_str_are_joined_too(project):
    project.record("""
        import enum, backtrail

        class Text(str): ...
        State = enum.StrEnum("State", "open done")

        @backtrail.tool
        def states():
            yield from (*State, "\\ud800", Text(" or 1860"), Text("0123456 now"))

        @backtrail.agent
        def main():
            yield from map(Text, ("call 1381", "2345678 now"))

        list(states()), list(main())
    """)
    assert b"call 1381" not in stored_bytes(project.home)
    assert b"or 1860" not in stored_bytes(project.home)
