import re
from pathlib import Path

from backtrail.capture.libraries import LIBRARIES
from backtrail.record import losses

ROOT = Path(__file__).parents[2]


def pretend_installed(project, name, version):
    folder = project.path / f"{name}-{version}.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    project.env["PYTHONPATH"] = str(project.path)


def test_it_lists_libraries_and_the_data_folder_and_changes_nothing(project):
    text = project.cli(
        "doctor", env={"BACKTRAIL_STORE": "clickhouse://ann:hunter2@db/runs", "COLUMNS": "200"}
    ).stdout
    assert re.search(r"openai-agents [\d.]+ .*\n +replays +function tools", text)
    assert f"{project.home} (nothing recorded yet)" in text
    assert "clickhouse://db/runs" in text
    assert not project.home.exists()


def test_another_version_is_tried_and_may_fit_or_not(project):
    pretend_installed(project, "requests", "9.0")
    pretend_installed(project, "smolagents", "9.0")
    project.write("smolagents.py", "")
    (checkup,) = project.json("doctor", code=1)
    found = {library["name"]: (library["fit"], library["problem"]) for library in checkup["libraries"]}
    assert (found["requests"], found["smolagents"]) == (("fits", None), ("unfit", "it has no Tool"))
    assert "install smolagents==" in checkup["problems"][0]


def test_it_counts_the_calls_that_a_full_disk_lost(project):
    losses.set_aside(str(project.home))
    losses.count_lost_call(project.home)
    assert re.search(r"lost calls +1, ", project.cli("doctor").stdout)


def test_a_data_folder_that_cannot_be_written_is_a_problem(project):
    project.home.write_text("")
    assert "Nothing can be recorded" in project.cli("doctor", code=1).stdout


def test_the_versions_called_tested_are_those_that_the_tests_install_and_the_docs_list():
    pinned = (ROOT / "constraints.txt").read_text(encoding="utf-8").split()
    table = (ROOT / "docs" / "integrations.md").read_text(encoding="utf-8")
    for library in LIBRARIES:
        assert f"{library.name}=={library.tested}" in pinned
        assert f"| `{library.name}` | {library.tested} |" in table
