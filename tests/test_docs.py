"""The manual is true of the code: its examples run, its commands exist and its links lead somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from backtrail.cli import main

ROOT = Path(__file__).parent.parent
DOCS = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
each_page = pytest.mark.parametrize("page", DOCS, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def test_the_reference_is_up_to_date(tmp_path):
    # In a process of its own: click keeps each command's help option as the first caller made it.
    subprocess.run([sys.executable, "-m", "scripts.reference", tmp_path], cwd=ROOT, check=True)
    made, kept = (
        {path.name: path.read_text(encoding="utf-8") for path in folder.glob("*.md")}
        for folder in (tmp_path, ROOT / "docs" / "reference")
    )
    assert made == kept, "Run `make docs`."


@pytest.mark.parametrize(
    "page", [page for page in DOCS if blocks(page, "python")], ids=lambda page: page.name
)
def test_a_pages_python_examples_run_in_order(project, server, page):
    project.python(project.write("example.py", "\n".join(blocks(page, "python"))))


@each_page
def test_commands_and_their_flags_exist(page):
    context = click.Context(main)
    for line in re.findall(
        r"(?:^\s*|\$ |`)backtrail ([a-z]+\b[^`\n#|]*)", page.read_text(encoding="utf-8"), re.M
    ):
        name, *words = shlex.split(line.partition(" -- ")[0].rstrip("\\"))
        command = main.get_command(context, name)
        assert command is not None, line
        flags = {flag for param in command.params for flag in (*param.opts, *param.secondary_opts)}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= flags | {"--help"}, line


@each_page
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
