"""Ctrl-C, sent as a terminal sends it: to the command and to the program alike."""

import os
import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="There are no process groups to signal")

WAITER = """
    import os, time, backtrail

    backtrail.tool(name="one")(lambda: 1)()
    if os.path.exists("wait"):
        print("waiting", flush=True)
        time.sleep(300)
"""


@pytest.mark.parametrize(
    "typed",
    [["run", "--", sys.executable, "agent.py"], ["replay"], ["fork", "--at=1", "--result=2"]],
    ids=lambda typed: typed[0],
)
def test_ctrl_c_is_neither_a_pass_nor_a_failed_check(project, typed):
    project.record(WAITER)
    project.write("wait", "")
    with subprocess.Popen(
        [sys.executable, "-m", "backtrail", *typed],
        cwd=project.path,
        env=project.env,
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        assert command.stdout.readline() == b"waiting\n"
        os.killpg(command.pid, signal.SIGINT)
    assert command.returncode == 128 + signal.SIGINT


def test_an_interrupted_program_did_not_crash_and_replays(project):
    project.record(WAITER + "    raise KeyboardInterrupt", code=130)
    assert (project.load().status, project.load().error.type) == ("failed", "KeyboardInterrupt")
    project.cli("replay")
