"""A replay opens no connection unless it is allowed to, and lists what it did to the world."""

import importlib.util
import shutil
import socket
import sys

import pytest

from backtrail.replay.isolation import Isolation, landlock
from backtrail.replay.isolation.effects import EffectWatcher
from tests.support.model_server import Response, Say

CLIENTS = """
    import asyncio, os, socket, threading, urllib.request
    from kit import ask

    port = int(os.environ["SERVER_URL"].rpartition(":")[2])

    def datagram():
        with socket.socket(type=socket.SOCK_DGRAM) as sock:
            sock.sendto(b"x", ("127.0.0.1", int(os.environ["UDP_PORT"])))

    def attempt(connect):
        try:
            connect()
            print("through")
        except OSError:
            print("blocked")

    if os.environ.get("UDP_PORT"):
        for connect in (
            lambda: socket.create_connection(("127.0.0.1", port)),
            lambda: urllib.request.urlopen(f"http://127.0.0.1:{port}/x"),
            lambda: asyncio.run(asyncio.open_connection("127.0.0.1", port)),
            datagram,
        ):
            thread = threading.Thread(target=attempt, args=[connect])
            thread.start()
            thread.join()
    ask("Hello")
"""


def test_a_listening_server_sees_nothing_from_any_thread_or_library(lab, server):
    lab.record(CLIENTS)
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.setblocking(False)
        env, connections = {"UDP_PORT": str(listener.getsockname()[1])}, server.connections
        server.answer = lambda request: Response({})

        blocked = lab.replay(env=env)
        assert (blocked.stdout.split(), server.connections) == (["blocked"] * 4, connections)
        assert "but with 2 connections blocked" in blocked.stderr
        assert "went on without 127.0.0.1" in blocked.report["hints"][0]
        with pytest.raises(BlockingIOError):
            listener.recv(1)

        allowed = lab.replay("--allow-host", host := f"127.0.0.1:{server.server_port}", env=env)
        assert allowed.stdout.split() == ["through"] * 3 + ["blocked"]
        assert allowed.report["effects"]["connections"] == [host]


COMPILED_CLIENTS = {
    "uvloop": "uvloop.run(asyncio.open_connection('127.0.0.1', port))",
    "psycopg": "psycopg.connect(f'postgresql://127.0.0.1:{port}/shop', connect_timeout=2)",
    "psycopg2": "psycopg2.connect(host='127.0.0.1', port=port, connect_timeout=2)",
    "grpc": "grpc.insecure_channel(f'127.0.0.1:{port}').unary_unary('/shop/Buy')(b'', timeout=120)",
    "pycurl": "c = pycurl.Curl(); c.setopt(c.URL, f'http://127.0.0.1:{port}/x'); c.perform()",
    "curl_cffi": "curl_cffi.get(f'http://127.0.0.1:{port}/x')",
}


@pytest.mark.parametrize("library", COMPILED_CLIENTS)
def test_compiled_clients_are_blocked_too(lab, server, library):
    if not importlib.util.find_spec(library):
        pytest.skip(f"{library} is not installed")
    lab.record("pass")
    lab.change("pass", f"import asyncio, {library}\nport = {server.server_port}\n{COMPILED_CLIENTS[library]}")
    host = f"127.0.0.1:{server.server_port}"
    assert (lab.replay(code=1).report["effects"]["blocked"], server.connections) == ([host], 0)
    assert lab.replay("--allow-host", host, code=None).report["effects"]["connections"] == [host]
    assert server.connections


def test_odbc_is_stopped_before_its_driver_is_loaded(lab):
    # A stand-in with pyodbc's one entry point: the real one needs a driver manager on the machine.
    lab.project.write("pyodbc.py", "def connect(*args, **options): print('connected')")
    lab.record("import pyodbc\npyodbc.connect('DRIVER={SQL Server};Server=tcp:127.0.0.1,1433;UID=me')")
    assert lab.replay(code=1).report["effects"]["blocked"] == ["127.0.0.1:1433"]
    assert lab.replay("--allow-host", "127.0.0.1:1433").stdout == "connected\n"


CURL = """
    import os, subprocess
    from kit import ask

    url = os.environ["SERVER_URL"] + "/x"
    curl = ["curl", "-s", "-o", os.devnull, url]
    ask("Hello")
    subprocess.run(curl)
    subprocess.run(curl, env={name: os.getenv(name, "") for name in ("PATH", "SYSTEMROOT")})
    os.system(" ".join(curl))
"""


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_other_programs_are_kept_off_the_network_while_a_forks_model_is_not(lab, server):
    server.answer = lambda request: Say("ok") if "chat" in request.path else Response({})
    lab.record(CURL)
    recorded = lab.project.load().id
    for flags, paths in (([], []), (["--allow-host", "127.0.0.1"], ["/x"] * 3)):
        server.requests.clear()
        lab.fork("--at", 1, *flags, ref=recorded)
        assert [request.path for request in server.requests] == ["/v1/chat/completions", *paths]


@pytest.mark.skipif(not landlock.is_available(), reason="needs Linux 6.7 with Landlock")
def test_the_kernel_refuses_code_that_no_other_guard_sees(lab, server):
    lab.record(f"""
        import subprocess, sys
        connect = "import socket; print(socket.socket().connect_ex(('127.0.0.1', {server.server_port})) == 0)"
        subprocess.run([sys.executable, "-I", "-c", connect])
    """)
    assert lab.replay().stdout == "False\n"
    assert lab.replay("--allow-host", f"127.0.0.1:{server.server_port}").stdout == "True\n"


IGNORES_PROXIES = """
    import os, subprocess, sys, backtrail
    from kit import ask

    port = os.environ["SERVER_URL"].rpartition(":")[2]
    connect = f"import socket; print(socket.socket().connect_ex(('127.0.0.1', {port})) == 0)"

    def command(label): return [sys.executable, "-I", "-c", connect, label]

    @backtrail.tool
    def fetch(): subprocess.run(command("inside"))

    ask("Hello")
    subprocess.run(command("awaited"))
    subprocess.Popen(command("beside")).wait()
    fetch()
"""


@pytest.mark.skipif(not landlock.is_available(), reason="needs Linux 6.7 with Landlock")
def test_a_child_is_sealed_unless_a_live_tool_may_need_it_and_then_the_verdict_says_so(lab):
    lab.record(IGNORES_PROXIES)
    replayed = lab.replay("--live-tools")
    assert replayed.stdout.split() == ["False", "True", "True"]
    assert [line.split()[-1] for line in replayed.report["effects"]["unguarded"]] == ["beside", "inside"]
    assert "could have connected anywhere" in replayed.stderr

    forked = lab.fork("--at", 1)
    assert (forked.stdout.split(), forked.report["effects"]["unguarded"]) == (["False"] * 2, [])


@pytest.mark.skipif(not shutil.which("sh"), reason="needs a shell")
def test_a_fork_reaches_the_model_from_a_worker_and_names_the_shells_that_it_could_not_seal(lab, server):
    lab.project.write("worker.py", "from kit import ask\nask('Hello')")
    lab.project.write("agent.py", f"import os\nos.system('{sys.executable} worker.py')")
    lab.project.cli("run", "--", "sh", "-c", f"{sys.executable} agent.py")
    unguarded = lab.fork("--at", 1).report["effects"]["unguarded"]
    assert ([line.split()[-1] for line in unguarded], len(server.requests)) == (["agent.py", "worker.py"], 2)


def test_a_fork_reaches_the_model_from_a_worker_that_the_recording_lacks(lab):
    lab.project.write("worker.py", "from kit import ask\nprint(ask('Hello')['content'])")
    lab.record("""
        import subprocess, sys, backtrail

        @backtrail.tool
        def is_hard(): return False

        if is_hard(): subprocess.run([sys.executable, "worker.py"])
    """)
    assert lab.fork("--at", 1, "--result", "true").stdout == "ok\n"


def test_a_tool_that_init_makes_live_may_connect(lab, server):
    server.answer = lambda request: Response({})
    lab.record("""
        import os, urllib.request, backtrail
        backtrail.init(live_tools=["fetch"])

        @backtrail.tool
        def fetch(): return urllib.request.urlopen(os.environ["SERVER_URL"] + "/n").status

        fetch()
    """)
    lab.replay()
    assert len(server.requests) == 2


@pytest.mark.skipif(not landlock.is_available(), reason="needs Linux 6.7 with Landlock")
def test_a_tool_that_was_made_live_since_is_told_how_to_connect(lab, server):
    server.answer = lambda request: Response({})
    lab.record("""
        import os, urllib.request, backtrail

        @backtrail.tool
        def fetch(): return urllib.request.urlopen(os.environ["SERVER_URL"] + "/n").status

        fetch()
    """)
    lab.change("backtrail.tool", "backtrail.tool(live=True)")
    assert "--live-tools=fetch" in lab.replay(code=1).report["hints"][0]
    lab.replay("--live-tools=fetch")


def test_names_are_not_looked_up():
    seen = []
    isolation = Isolation([], lambda: False, EffectWatcher([], lambda *effect: seen.append(effect), bool))
    # Only the audit event is raised, so that nothing is looked up even if the guard were broken.
    with isolation.in_force(), pytest.raises(socket.gaierror, match="--allow-host"):
        sys.audit("socket.getaddrinfo", "db.invalid", 5432, 0, 0, 0)
    sys.audit("socket.getaddrinfo", "db.invalid", 5432, 0, 0, 0)
    assert seen == [("blocked", "db.invalid:5432")]


def test_a_live_tool_may_connect_and_files_are_listed(lab, server):
    server.answer = lambda request: Response({"n": 1})
    lab.record("""
        import os, backtrail, httpx2

        @backtrail.tool(live=True)
        def fetch(): return httpx2.get(os.environ["SERVER_URL"] + "/n").json()

        open("out.txt", "w").write(str(fetch()))
    """)
    effects = lab.replay().report["effects"]
    assert len(server.requests) == 2
    assert (effects["files"], effects["connections"]) == (["out.txt"], [f"127.0.0.1:{server.server_port}"])


def test_plain_http_is_served_and_telemetry_gets_an_empty_success(lab, server):
    server.answer = lambda request: Response({"n": 1})
    recorded = lab.record("""
        import os, httpx2
        url = os.environ["SERVER_URL"]
        print(httpx2.get(url + "/config").json())
        print(httpx2.post(url + "/v1/traces", content=os.urandom(9)).status_code)
    """)
    assert lab.replay().stdout == recorded.stdout
    assert len(server.requests) == 2


def test_inferred_tools_are_refused_and_then_run_with_live_tools(lab, server):
    turns = [Say(calls=[("ping", {})]), Response({}), Say("done")]
    server.script(*turns)
    lab.record("""
        import os, urllib.request
        from kit import loop

        def ping(): return urllib.request.urlopen(os.environ["SERVER_URL"] + "/ping").status

        print(loop("Ping", {"ping": ping}))
    """)
    assert "@backtrail.tool" in lab.replay(code=3).stderr
    server.script(Response({}))
    assert lab.replay("--live-tools").stdout == "done\n"
    assert len(server.requests) == 4


def test_the_program_never_starts_without_the_replay_machinery(lab):
    lab.record("from kit import ask, ran\nran('program')\nask('Hello')")
    assert "-I" in lab.replay("--", sys.executable, "-I", "agent.py", code=3).stderr
    if shutil.which("env"):
        broken = ["env", "BACKTRAIL_PLAN=missing.json", sys.executable, "agent.py"]
        assert lab.replay("--", *broken, code=3).report["verdict"] == "refused"
    assert lab.tools_run == []


def test_a_recording_from_elsewhere_starts_nothing_by_itself(lab):
    lab.record("from kit import ask, ran\nran('program')\nask('Hello')")
    lab.export()
    elsewhere = {"BACKTRAIL_HOME": str(lab.project.path / "elsewhere")}
    lab.project.cli("import", "run.jsonl", env=elsewhere)
    for ref, env in (("run.jsonl", {}), ("last", elsewhere)):
        assert "Name the program" in lab.replay(ref=ref, env=env, code=3).stderr
    assert lab.tools_run == []


def test_replays_never_become_last(lab):
    lab.record("from kit import ask\nask('Hello')")
    recorded = lab.project.load().id
    rerun = lab.project.load(lab.replay().report["runs"][0])
    assert (lab.project.load().id, rerun.origin, rerun.parent_run_id) == (recorded, "replay", recorded)
