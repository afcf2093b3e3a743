"""Whatever happens to the process or the disk, the program is unharmed and the record is honest."""

import subprocess
import sys

import pytest

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")

KILLED = """
    import os, signal, backtrail
    backtrail.init()

    @backtrail.tool
    def work(n):
        if n == 200:
            os.kill(os.getpid(), signal.SIGKILL)
        return n

    for n in range(201):
        work(n)
"""
CHATTY = """
    import backtrail
    backtrail.init()
    work = backtrail.tool(name="work")(lambda n: "x" * 1000)
    print(sum(len(work(n)) for n in range(100)))
"""


@posix_only
@pytest.mark.parametrize("launched", [False, True])
def test_a_killed_run_is_crashed_and_keeps_every_step(project, launched):
    if launched:
        project.record(KILLED, code=128 + 9)
    else:
        project.python(project.write("agent.py", KILLED), code=-9)

    run = project.load()
    assert run.status == "crashed"
    assert [step.output for step in run.steps[:200]] == list(range(200))
    assert (run.steps[200].status, run.steps[200].input) == ("running", {"n": 200})


def test_a_live_run_is_running_until_it_ends(project):
    source = """
        import backtrail
        backtrail.init()
        backtrail.tool(name="ask")(lambda: input("ready\\n"))()
    """
    command = [sys.executable, project.write("agent.py", source)]
    with subprocess.Popen(command, env=project.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        assert project.load().status == "running"
        child.communicate(b"yes\n")

    run = project.load()
    assert (run.status, [step.output for step in run.steps]) == ("ok", ["yes"])


def test_a_folder_that_cannot_be_written_is_reported_once_and_stops_nothing(project):
    project.env["BACKTRAIL_HOME"] = str(project.write("a-file", "") / "data")
    for result in (project.record(CHATTY), project.python("agent.py")):
        assert result.stdout == "100000\n"
        assert result.stderr.count("cannot record") == len(result.stderr.splitlines()) == 1


def test_recording_stops_before_the_disk_is_full_and_counts_what_it_lost(project):
    result = project.python(project.write("agent.py", CHATTY), env={"BACKTRAIL_MIN_FREE_MB": str(2**40)})
    assert (result.stdout, result.stderr.count("nearly full")) == ("100000\n", 1)

    run = project.load()
    assert (run.status, run.steps) == ("ok", [])
    assert "201 of its events were lost" in run.obstacles[0].message


@posix_only
def test_recording_resumes_after_a_write_that_was_cut_short(project):
    source = """
        import resource, backtrail
        backtrail.init()
        work = backtrail.tool(name="work")(lambda n: "x" * 1000)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
        for n in range(30):
            work(n)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        work("after")
    """
    project.python(project.write("agent.py", source))

    run = project.load()
    assert (run.steps[0].status, run.steps[-1].input, run.steps[-1].status) == ("ok", {"n": "after"}, "ok")
    assert [obstacle.kind for obstacle in run.obstacles] == ["gap"]
