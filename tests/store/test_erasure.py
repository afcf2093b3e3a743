import os
import re
import sqlite3
import threading
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import zstandard
from xxhash import xxh3_64_hexdigest

from backtrail.errors import BacktrailError
from backtrail.locks import try_lock
from backtrail.store import folding, tallies
from backtrail.store.interface import Label
from backtrail.store.labels import word_for
from backtrail.store.words import words_of
from backtrail.workspace import erasure, retention
from backtrail.workspace.turns import turn
from tests.store.runs import EVERYTHING, Script, add, found, listed

SECRET = "xylophonequartz"


def holders(folder, needle):
    """The files that hold `needle`, as it is or in any zstd frame."""
    names = []
    # Unlike `rglob`, this passes over a folder that ClickHouse removes meanwhile.
    paths = [Path(parent, name) for parent, _, files in os.walk(folder) for name in files]
    # SQLite's shared memory holds only page numbers, and Windows locks it against reading.
    for path in (path for path in paths if path.is_file() and not path.name.endswith("-shm")):
        with suppress(FileNotFoundError):
            data = path.read_bytes()
            if any(needle.encode() in text for text in (data, *_frames(data))):
                names.append(str(path.relative_to(folder)))
    return names


def _frames(data):
    for start in re.finditer(re.escape(zstandard.FRAME_HEADER), data):
        with suppress(zstandard.ZstdError):
            yield zstandard.ZstdDecompressor().decompressobj().decompress(data[start.start() :])


def erase(workspace, *refs, **named):
    family = [run.id for run in erasure.family_of(workspace, erasure.named_runs(workspace, refs, **named))]
    erasure.erase(workspace, family)
    return family


def test_no_byte_is_left_hot_cold_indexed_or_in_a_journal(workspace, reopen, project, monkeypatch, request):
    monkeypatch.setattr(tallies, "EXACT_UP_TO_RUNS", 0)

    def personal(**labels):
        script = Script(tags=[SECRET], metadata={"note": SECRET}, **labels)
        return script.llm(f"I am {SECRET}", SECRET).tool(output=SECRET).end()

    cold, hot, unfolded = (personal(days_ago=days, user_id=SECRET) for days in (9, 2, 0))
    fork = personal(origin="fork", parent_run_id=hot.id)
    trial = personal(origin="chaos", parent_run_id=fork.id)
    others = [Script(days_ago=days).llm("innocent").end() for days in (9, 9, 2)]
    add(workspace, cold, fork, trial, *others)
    for event in hot.events:
        workspace.add([event])
        workspace.sync()
    retention.prune(workspace, retention.plan(workspace))
    reader = reopen()
    assert len(found(reader, SECRET)) == 3
    assert reader.stats(EVERYTHING, ["tag"]).run_groups["tag"]
    unfolded.write_journal(project.home)
    folders = [project.home]
    if workspace.settings.store:
        folders.append(Path(request.getfixturevalue("engine").settings.store.removeprefix("chdb://")))
    assert all(holders(folder, SECRET) for folder in folders)

    erased = erase(workspace, users=[SECRET])

    assert set(erased) == {cold.id, hot.id, unfolded.id, fork.id, trial.id}
    assert [holders(folder, SECRET) for folder in folders] == [[]] * len(folders)
    assert found(reader, SECRET) == []
    assert [reader.events(run.id) for run in others] == [run.events for run in others]
    assert (len(found(reader, "innocent")), reader.stats(EVERYTHING).overall.runs) == (3, 3)


def test_not_even_the_hash_of_a_word_stays_in_the_index(open_workspace):
    workspace = open_workspace()
    run = Script(user_id="firstalias").llm(SECRET)
    add(workspace, run, Script().llm().end())
    workspace.sync()
    add(workspace, run.emit("run.update", {"user_id": "lastalias"}).end())
    workspace.sync()
    assert len(found(workspace, SECRET)) == 1

    erase(workspace, run.id)

    for word in (
        *words_of([SECRET, "firstalias", "lastalias"]).hashes,
        word_for(Label("user_id", "firstalias")),
    ):
        assert workspace.store.rows("SELECT rowid FROM words(?)", [f"{word:x}"]) == []
        assert holders(workspace.settings.home_path, f"{word:x}"[2:]) == []


def test_only_the_user_brings_an_erased_run_back(workspace, reopen, project, monkeypatch):
    run, slow_reader = Script().llm("again").end(), reopen()
    run.write_journal(project.home)
    append = slow_reader.store.append

    def erase_and_then_append(segments):
        erase(workspace, run.id)
        append(segments)

    with monkeypatch.context() as patch:
        patch.setattr(slow_reader.store, "append", erase_and_then_append)
        slow_reader.fold()
    workspace.receive(run.events)
    assert (listed(workspace), folding.list_journals(project.home)) == ([], [])

    add(workspace, run)

    assert found(workspace, "again") == [run.id]


@pytest.mark.parametrize("step", ["delete", "reclaim"])
def test_an_interrupted_erasure_is_finished_by_upkeep(open_workspace, project, monkeypatch, step):
    workspace, server = open_workspace(), open_workspace()
    (run_id,) = add(workspace, Script(SECRET).end())

    def killed_while_a_server_keeps_up(*_, **__):
        server.upkeep()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(workspace.store, step, killed_while_a_server_keeps_up)
        erase(workspace, run_id)
    assert holders(project.home, SECRET)

    server.upkeep()

    assert holders(project.home, SECRET) == []


def test_without_room_to_rewrite_the_store_an_erasure_says_so_and_waits(open_workspace, project, monkeypatch):
    workspace = open_workspace()
    run_id, _ = add(workspace, Script(SECRET).end(), Script(days_ago=40).end())
    with monkeypatch.context() as patch:
        patch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
        planned = retention.plan(workspace)
        for command in (lambda: erase(workspace, run_id), lambda: retention.prune(workspace, planned)):
            with pytest.raises(BacktrailError, match=r"needs 1 MB of free space.* not wiped"):
                command()
        assert listed(workspace) == []

    assert "finished an earlier erasure" in project.cli("rm").stderr
    assert holders(project.home, SECRET) == []


def test_writers_go_on_while_an_erasure_waits_for_a_reader(open_workspace, project):
    workspace = open_workspace()
    (run_id,) = add(workspace, Script(SECRET).end())
    workspace.sync()
    eraser = threading.Thread(target=erase, args=(open_workspace(), run_id))
    with closing(sqlite3.connect(project.home / "store.db", isolation_level=None)) as reader:
        reader.executescript("BEGIN; SELECT * FROM segments")
        eraser.start()
        for _ in range(5):
            eraser.join(0.1)
            add(workspace, Script().end())
        assert eraser.is_alive()
    eraser.join()

    assert (len(listed(workspace)), holders(project.home, SECRET)) == (5, [])


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_server_receives_while_the_file_is_rewritten(open_workspace, project, monkeypatch, is_killed):
    monkeypatch.setattr("backtrail.store.sqlite.database._BUSY_TIMEOUT_S", 0)
    workspace, server = open_workspace(), open_workspace()
    gone, new = Script(SECRET).end(), Script().llm("newcomer").end()
    add(workspace, gone)

    def rewrite():
        with workspace.store._db.write():
            for events in (new.events[:2], new.events, gone.events):
                server.receive(events)
        if is_killed:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(workspace.store._db, "rebuild", rewrite)
        erase(workspace, gone.id)

    assert (listed(server), server.events(new.id)) == ([new.id], new.events)
    erase(workspace, new.id)
    assert holders(project.home, SECRET) == holders(project.home, "newcomer") == []


def test_a_users_runs_include_those_received_during_another_erasure(open_workspace, project):
    workspace, run = open_workspace(), Script(user_id="ann").end()
    with turn(project.home, "erase"):
        workspace.receive(run.events)
        assert erasure.named_runs(workspace, [], users=["ann"]) == [run.id]


def test_nothing_is_removed_if_a_name_is_unknown_or_ambiguous_or_a_run_is_live(workspace, project):
    ids = add(workspace, Script(id="abc1" * 4).end(), Script(session_id="abc").end())
    live = Script()
    with live.write_journal(project.home).open("ab") as file:
        assert try_lock(file.fileno())
        for refs, message in [
            ([ids[0], "nobody"], "matches nobody"),
            (["abc"], "a run and a session"),
            ([ids[0], live.id], "still being recorded"),
        ]:
            with pytest.raises(BacktrailError, match=message):
                erase(workspace, *refs)

        assert len(listed(workspace)) == 3


def test_the_command_lists_asks_and_maps_a_typed_address(project):
    project.write(
        "agent.py",
        """
        import backtrail

        backtrail.init()
        for user in ("ada@lovelace.org", "ada@lovelace.org", "bob@builder.org"):
            backtrail.agent(name=user[:3], user_id=user)(lambda: "done")()
        """,
    )
    project.python("agent.py")

    declined = project.cli("rm", "--user", "ada@lovelace.org", stdin="n\n")
    assert declined.stdout.count(" ada ") == 2
    assert "Erase 2 runs?" in declined.stderr
    project.cli("rm", "last", code=2)
    assert len(project.json("ls")) == 3

    project.cli("rm", "ada@lovelace.org", stdin="y\n")

    assert [run["name"] for run in project.json("ls")] == ["bob"]


def test_a_store_of_the_first_format_finds_its_runs_and_keeps_erased_ones_out(reopen, store_url, project):
    kept, gone = Script(tags=["t"]).llm("please retry").end(), Script().end()
    with reopen() as old, pytest.MonkeyPatch.context() as patch:
        patch.setattr("backtrail.store.entries.words_in", lambda _: words_of(["other stems"]))
        add(old, kept)
        old.sync()
        marks = " ".join(xxh3_64_hexdigest(run_id.encode()) for run_id in ("other", gone.id))
        old.store.set_states({"erased 1799074595541946275": marks, "unscrubbed": "1", "format": "1"})
    if not store_url:
        with closing(sqlite3.connect(project.home / "store.db")) as connection:
            connection.executescript(
                "ALTER TABLE run_rows DROP COLUMN models; DROP TABLE wordings; PRAGMA user_version = 2"
            )
    workspace = reopen()
    workspace.receive(gone.events)
    assert found(workspace, "retry", tags=["t"]) == listed(workspace) == [kept.id]
    assert erasure.finish_erasing(workspace)
