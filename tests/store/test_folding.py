"""From journals to the store, whatever happens to either."""

import os
import sqlite3
import subprocess
import sys
import tempfile
import tracemalloc
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backtrail.errors import BacktrailError
from backtrail.forward.cursor import Cursor
from backtrail.locks import try_lock
from backtrail.model.events import HEADER_LINE
from backtrail.settings import Settings
from backtrail.store import folding
from backtrail.workspace import RunNotFoundError, Workspace
from tests.store.runs import EVERYTHING, Script, add, listed

RUN = Script().llm("請計算 135 * 28").tool(errors=["Timeout"]).llm().end()
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions and limits")


def _recorded(workspace, run):
    return [event for event in workspace.events(run.id) if event.type != "journal.closed"]


def test_a_journal_goes_only_once_it_is_finished_and_stored(workspace, project):
    run = Script().llm()
    path = run.write_journal(project.home)
    with path.open("ab") as file:
        assert try_lock(file.fileno())
        assert workspace.load("last").status == "running"
        workspace.upkeep()
        assert path.exists()
        file.write(run.tool().journal[path.stat().st_size :])

    crashed = workspace.get(run.id)

    assert (crashed.status, len(crashed.steps), path.exists()) == ("crashed", 2, False)


@settings(max_examples=40)
@given(st.lists(st.integers(0, len(RUN.journal)), min_size=1, max_size=4).map(sorted))
def test_any_cut_of_a_journal_keeps_exactly_its_whole_lines(cuts):
    """The journal is read as it grows to each cut, and its writer dies at the last."""
    said = []
    with tempfile.TemporaryDirectory() as home, Workspace(Settings(home=home), said.append) as workspace:
        path = RUN.write_journal(Path(home), b"")
        with path.open("ab", buffering=0) as file:
            assert try_lock(file.fileno())
            for cut in cuts:
                file.write(RUN.journal[file.tell() : cut])
                workspace.sync()
        whole = RUN.events[: max(RUN.journal[: cuts[-1]].count(b"\n") - 1, 0)]

        statuses = [summary.status for summary in workspace.summaries(EVERYTHING)]

        assert statuses == ([] if not whole else ["ok"] if whole == RUN.events else ["crashed"])
        if whole:
            assert _recorded(workspace, RUN) == whole
        assert path.exists() == (cuts[-1] == 0)
        assert said == []


@pytest.mark.parametrize("line", [0, 3], ids=["header", "event"])
def test_a_damaged_line_is_named_and_kept_and_the_rest_is_read(workspace, project, warnings, line):
    lines = RUN.journal.split(b"\n")
    lines[line] = b"\x00\xff garbage"
    RUN.write_journal(project.home, b"\n".join(lines))

    assert listed(workspace) == [RUN.id]
    run = workspace.get(RUN.id)

    assert (len(run.steps), run.status) == (3, "ok")
    assert "gap" in [obstacle.kind for obstacle in run.obstacles]
    assert warnings == [f"run {RUN.id} has 1 damaged line. The rest of it is whole."]
    assert b"\x00\xff garbage" in next(workspace.store.read([RUN.id]))[0].lines


def test_a_journal_of_a_newer_version_is_left_alone(project):
    newer = Script().end()
    data = newer.journal.replace(HEADER_LINE, b'{"format":"backtrail","version":99,"more":1}\n')
    path = newer.write_journal(project.home, data)
    RUN.write_journal(project.home)

    listing, shown = project.cli("ls"), project.cli("show", newer.id, code=2)

    assert RUN.id[:8] in listing.stdout
    assert listing.stderr.count("\n") == shown.stderr.count("\n") == 1
    assert "format version 99" in listing.stderr
    assert "format version 99" in shown.stderr
    assert path.read_bytes() == data


def test_folding_a_huge_journal_holds_little_of_it(open_workspace, project, monkeypatch):
    monkeypatch.setattr(folding, "SEGMENT_BYTES", 2**18)
    run = Script()
    for _ in range(1000):
        run.tool(output="x" * 20_000)
    run.end().write_journal(project.home)
    workspace = open_workspace()

    tracemalloc.start()
    workspace.fold()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak < 4 * 2**20
    assert workspace.events(run.id) == run.events


def test_readers_in_many_processes_fold_each_journal_once(project):
    runs = [Script().llm(tokens=None, model="m").tool().end() for _ in range(60)]
    for run in runs:
        run.write_journal(project.home)
    environment = project.env | {"BACKTRAIL_PRICES": '{"m": {"input": 1, "output": 1}}'}
    command = [sys.executable, "-m", "backtrail", "ls", "--json", "--limit", "0"]

    readers = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(4)]

    assert [reader.communicate()[0].count(b'"status":"ok"') for reader in readers] == [60] * 4
    with project.workspace() as workspace:
        assert all(_recorded(workspace, run) == run.events for run in runs)
    assert not os.listdir(project.home / "journal")


def test_a_finished_run_is_packed_into_one_body(open_workspace):
    workspace = open_workspace()
    for event in RUN.events:
        workspace.add([event])

    workspace.sync()

    assert workspace.store.rows("SELECT count(*) FROM bodies") == [(1,)]
    assert workspace.events(RUN.id) == RUN.events


def test_reading_makes_no_data_folder_and_notices_one_that_appears(open_workspace, project):
    workspace = open_workspace(auto_prune=True)
    assert listed(workspace) == workspace.search("ada@lovelace.org", EVERYTHING) == []
    assert workspace.stats(EVERYTHING, ["tool"]).overall.runs == 0
    assert list(workspace.sql("SELECT * FROM runs").rows) == Cursor(workspace.store, "otlp").waiting() == []
    assert workspace.diagnose(workspace.build(RUN.events)).health
    assert not workspace.upkeep()
    with pytest.raises(RunNotFoundError):
        workspace.load("last")
    assert not project.home.exists()

    add(open_workspace(), RUN)

    assert listed(workspace) == [RUN.id]


@pytest.fixture
def one_stored_and_one_not(project):
    with project.workspace() as workspace:
        add(workspace, stored := Script(days_ago=1).llm().end())
        workspace.sync()
    return stored, RUN.write_journal(project.home)


def _check_reading_goes_on(project, stored, journal, restriction, cause):
    def cli(*args, code=0):
        program = f"from backtrail.cli import main\n{restriction}\nmain({list(args)})"
        return project.python("-c", program, code=code)

    listing, shown, refused = cli("ls"), cli("show", "last"), cli("rm", stored.id, "--yes", code=2)

    assert stored.id[:8] in listing.stdout
    assert RUN.id[:8] in shown.stdout
    assert "Hello" in cli("show", stored.id).stdout
    for result in (listing, shown, refused):
        assert result.stderr.count("\n") == 1
        assert cause in result.stderr
    assert journal.read_bytes() == RUN.journal


@posix_only
def test_on_a_full_disk_every_run_still_opens(project, one_stored_and_one_not):
    no_file_may_grow = (
        "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_IGN); "
        "resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"
    )
    _check_reading_goes_on(project, *one_stored_and_one_not, no_file_may_grow, "full")

    assert len(project.json("ls")) == 2


@posix_only
def test_in_a_read_only_folder_every_run_still_opens(project, one_stored_and_one_not):
    paths = [project.home, *project.home.rglob("*")]
    for path in paths:
        path.chmod(0o555 if path.is_dir() else 0o444)
    # Permissions bind root only once it has given up its capabilities.
    bound_by_permissions = (
        "from ctypes import CDLL, c_uint32; "
        "CDLL(None).capset((c_uint32 * 2)(0x20080522, 0), (c_uint32 * 6)())"
    )
    try:
        restriction = bound_by_permissions if os.geteuid() == 0 else ""
        _check_reading_goes_on(project, *one_stored_and_one_not, restriction, "read-only")
    finally:
        for path in paths:
            path.chmod(0o700)

    assert len(project.json("ls")) == 2


def test_a_newer_store_is_refused_and_no_journal_is_touched(project, one_stored_and_one_not):
    with closing(sqlite3.connect(project.home / "store.db")) as connection:
        connection.execute("PRAGMA user_version = 99")

    result = project.cli("ls", code=2)

    assert "store format 99" in result.stderr
    assert one_stored_and_one_not[1].exists()


def test_nothing_is_written_to_a_store_that_a_newer_release_has_since_migrated(open_workspace, project):
    add(workspace := open_workspace(), RUN)
    with closing(sqlite3.connect(project.home / "store.db")) as connection:
        connection.execute("PRAGMA user_version = 99")

    with pytest.raises(BacktrailError, match="store format 99"):
        add(workspace, Script().end())


def test_an_older_store_is_migrated(open_workspace, monkeypatch):
    from backtrail.store.sqlite import database

    with monkeypatch.context() as patch:
        patch.setattr(database, "MIGRATIONS", database.MIGRATIONS[:1])
        add(open_workspace(), RUN)

    assert list(open_workspace().sql("SELECT id FROM runs").rows) == [(RUN.id,)]


def test_a_damaged_store_is_named(project, one_stored_and_one_not):
    (project.home / "store.db").write_bytes(b"not a database" * 1000)

    assert "store.db is damaged" in project.cli("ls", code=2).stderr
    assert one_stored_and_one_not[1].exists()
