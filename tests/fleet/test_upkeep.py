"""The helper process that a recording program starts."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from backtrail.locks import is_locked

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX processes")

SERVICE = """
    import sys, backtrail

    backtrail.init()

    @backtrail.agent
    def job(name):
        backtrail.tool(name="begin")(lambda: 1)()
        print("begun", flush=True)
        if name == "slow":
            sys.stdin.readline()

    for line in iter(sys.stdin.readline, ""):
        job(line.strip())
"""


@pytest.fixture
def start(fleet):
    """Starts a service on the machine, which runs a job for each line that it is told."""
    fleet.machine.env["BACKTRAIL_SHIP"] = "1"
    command = [sys.executable, fleet.machine.write("service.py", SERVICE)]
    with ExitStack() as services:
        yield lambda: services.enter_context(
            subprocess.Popen(command, env=fleet.machine.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )


def tell(service, line):
    os.write(service.stdin.fileno(), f"{line}\n".encode())
    service.stdout.readline()


def statuses(fleet):
    return [run.status for run in fleet.arrived()]


def test_a_service_ships_as_it_goes_and_its_crash_arrives_too(fleet, start):
    service = start()
    tell(service, "slow")
    fleet.wait_for(lambda: statuses(fleet) == ["running"])
    service.kill()
    fleet.wait_for(lambda: statuses(fleet) == ["crashed"])
    fleet.wait_for(lambda: not is_locked(fleet.machine.home / "upkeep-ship.lock"))


def test_a_helper_outlives_its_program_while_another_needs_it(fleet, start):
    first, second = start(), start()
    tell(first, "quick")
    fleet.wait_for(lambda: statuses(fleet) == ["ok"])
    tell(second, "slow")
    first.communicate()
    fleet.wait_for(lambda: statuses(fleet) == ["ok", "running"])
    second.kill()
    fleet.wait_for(lambda: statuses(fleet) == ["ok", "crashed"])


def test_a_killed_helper_is_replaced(fleet, start):
    service = start()
    tell(service, "quick")
    fleet.wait_for(lambda: statuses(fleet) == ["ok"])
    os.kill(int((fleet.machine.home / "upkeep-ship.lock").read_text()), signal.SIGKILL)
    fleet.wait_for(lambda: tell(service, "quick") or len(statuses(fleet)) > 1)


def test_a_command_under_run_is_shipped_after_it_ends(fleet):
    fleet.machine.record("print('hi')", env={"BACKTRAIL_SHIP": "1"})
    fleet.wait_for(lambda: statuses(fleet) == ["ok"])


def test_the_program_has_no_child_and_never_waits_for_a_stalled_server(project):
    program = """
        import os, backtrail

        backtrail.init()
        backtrail.agent(lambda: 1)()
        try:
            os.wait()
        except ChildProcessError:
            print("no child")
    """
    with socket.create_server(("127.0.0.1", 0)) as stalled:
        stalled.settimeout(120)
        env = {"BACKTRAIL_SHIP": "1", "BACKTRAIL_SERVER": f"http://127.0.0.1:{stalled.getsockname()[1]}"}
        result = project.python("-W", "error", project.write("agent.py", program), env=env)
        assert (result.stdout, result.stderr) == ("no child\n", "")
        with stalled.accept()[0] as connection:
            assert connection.recv(16) == b"POST /v1/journal"


def test_a_bad_setting_is_logged_and_the_program_goes_on(fleet):
    fleet.machine.record("print('hi')", env={"BACKTRAIL_SHIP": "1", "BACKTRAIL_SERVER": "example.com"})
    fleet.wait_for(lambda: "server must look like" in (fleet.machine.home / "upkeep.log").read_text())
