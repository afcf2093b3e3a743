import re
from contextlib import suppress
from pathlib import Path

import pytest
import zstandard

from backtrail.errors import BacktrailError
from backtrail.locks import try_lock
from backtrail.store import tallies
from backtrail.store.words import words_of
from backtrail.workspace import erasure, retention
from tests.store.runs import EVERYTHING, Script, add, found, listed

SECRET = "xylophonequartz"


def holders(folder, needle):
    """The files that hold `needle`, as it is or in any zstd frame."""
    names = []
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):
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


def test_no_byte_is_left_hot_cold_indexed_or_in_a_journal(workspace, reopen, project, monkeypatch):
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
    folders = [
        project.home,
        *[Path(workspace.settings.store.removeprefix("chdb://"))] * bool(workspace.settings.store),
    ]
    assert all(holders(folder, SECRET) for folder in folders)

    erased = erase(workspace, users=[SECRET])

    assert set(erased) == {cold.id, hot.id, unfolded.id, fork.id, trial.id}
    assert [holders(folder, SECRET) for folder in folders] == [[]] * len(folders)
    assert found(reader, SECRET) == []
    assert [reader.events(run.id) for run in others] == [run.events for run in others]
    assert (len(found(reader, "innocent")), reader.stats(EVERYTHING).overall.runs) == (3, 3)


def test_not_even_the_hash_of_a_word_stays_in_the_index(open_workspace):
    workspace = open_workspace()
    (run_id, _) = add(workspace, Script(user_id="u").llm(SECRET).end(), Script().llm().end())
    workspace.sync()
    (word,) = words_of([SECRET])
    assert workspace.store.rows("SELECT rowid FROM words(?)", [f"{word:x}"])

    erase(workspace, run_id)

    assert workspace.store.rows("SELECT rowid FROM words(?)", [f"{word:x}"]) == []
    assert holders(workspace.settings.home_path, f"{word:x}"[2:]) == []


def test_an_erased_run_can_be_imported_again(workspace):
    run = Script().llm("again").end()
    erase(workspace, *add(workspace, run))

    add(workspace, run)

    assert found(workspace, "again") == [run.id]


def test_an_interrupted_erasure_is_finished_by_upkeep(open_workspace, project, monkeypatch):
    workspace = open_workspace()
    (run_id,) = add(workspace, Script(SECRET).end())
    with monkeypatch.context() as patch, suppress(ZeroDivisionError):
        patch.setattr(workspace.store, "reclaim", lambda scrub: 1 / 0)
        erase(workspace, run_id)
    assert holders(project.home, SECRET)

    workspace.upkeep()

    assert holders(project.home, SECRET) == []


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
