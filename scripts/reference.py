"""Writes the reference pages from the code: `python -m scripts.reference [FOLDER]`."""

import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import click
import msgspec

import backtrail
from backtrail.cli import main
from backtrail.model.run import Step
from backtrail.settings import Settings

FOLDER = Path(__file__).parent.parent / "docs" / "reference"
NOTICE = "<!-- Made from the code by `make docs`. -->"

CLI_OPENING = """\
`RUN` is an id prefix, `last`, `last~1`, or a file in any format that `import` reads. Under `run`, `replay`
and `fork`, standard output belongs to the program, and Backtrail speaks on standard error.

| Exit code | Meaning |
|---|---|
| 0 | fine, whatever `why` finds |
| 1 | a check failed: a replay diverged, a fork missed `--expect`, an SLO broke, an evaluation regressed |
| 2 | bad usage or input |
| 3 | no verdict: a replay refused, a fork stopped, a bisect undecided |

For completion of commands, flags and run ids, add one line to your shell's start-up file:

| Shell | Line |
|---|---|
| Bash | `eval "$(_BACKTRAIL_COMPLETE=bash_source backtrail)"` |
| Zsh | `eval "$(_BACKTRAIL_COMPLETE=zsh_source backtrail)"` |
| Fish | `_BACKTRAIL_COMPLETE=fish_source backtrail \\| source` |
"""
SETTINGS_OPENING = """\
Settings come from `[tool.backtrail]` in the nearest `pyproject.toml`, then from `BACKTRAIL_NAME` variables,
then from flags or the arguments of `init()`. The last wins. In a variable, a list is separated by commas,
and a table is JSON.
"""


def cli_page() -> Iterator[str]:
    yield CLI_OPENING
    root = click.Context(main, info_name="backtrail", terminal_width=100, **main.context_settings)
    for name in sorted(main.list_commands(root)):
        command = main.get_command(root, name)
        assert command is not None
        yield f"## {name}\n\n```text\n{command.get_help(click.Context(command, root, name))}\n```\n"


def settings_page() -> Iterator[str]:
    yield SETTINGS_OPENING
    yield "| Setting | Default | Meaning |\n|---|---|---|"
    defaults = Settings()
    for name, _, meaning in _fields(Settings):
        yield f"| `{name}` | `{msgspec.json.encode(getattr(defaults, name)).decode()}` | {meaning} |"


def api_page() -> Iterator[str]:
    yield "Everything here but `Step` is reached as `backtrail.NAME`. Any other name is private.\n"
    for name, value in [*((name, getattr(backtrail, name)) for name in backtrail.__all__), ("Step", Step)]:
        yield f"## {name}\n"
        yield from _described(name, value)


def _described(name: str, value: Any) -> Iterator[str]:
    definition = _definition(value)
    constructor = vars(value).get("__init__") if inspect.isclass(value) else value
    if inspect.isfunction(constructor) and constructor.__code__.co_filename.endswith(".py"):
        yield f"```text\n{_signature(name, constructor)}\n```\n"
        yield from _options(constructor)
    if doc := ast.get_docstring(definition):
        yield doc + "\n"
    if not inspect.isclass(value):
        return
    members = list(_fields(value))
    for member, attribute in vars(value).items():
        if isinstance(attribute, property) and not member.startswith("_"):
            members.append(
                (member, ast.unparse(_definition(attribute.fget).returns), inspect.getdoc(attribute) or "")
            )
        elif name == "Agent" and inspect.isfunction(attribute) and not member.startswith("_"):
            members.append((_signature(member, attribute), "", inspect.getdoc(attribute) or ""))
    yield from _table("Member", members)


def _options(function: Any) -> Iterator[str]:
    """The keywords that `**options: Unpack[...]` stands for."""
    keywords = _definition(function).args.kwarg
    if keywords and (unpacked := re.fullmatch(r"Unpack\[(\w+)\]", ast.unparse(keywords.annotation))):
        yield from _table("Option", list(_fields(function.__globals__[unpacked[1]])))


def _table(title: str, rows: list[tuple[str, str, str]]) -> Iterator[str]:
    if rows:
        yield f"| {title} | Type | |\n|---|---|---|"
        for name, annotation, meaning in rows:
            cells = (f"`{name}`", annotation and f"`{annotation}`", " ".join(meaning.split()))
            yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
        yield ""


def _definition(value: Any) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def _signature(name: str, function: Any) -> str:
    return f"{name}({ast.unparse(_definition(function).args).removeprefix('self').removeprefix(', ')})"


def _fields(cls: type) -> Iterator[tuple[str, str, str]]:
    """Each public field's name, type and docstring, which exists only in the source."""
    for node, following in pairwise([*_definition(cls).body, None]):
        if isinstance(node, ast.AnnAssign) and not (name := ast.unparse(node.target)).startswith("_"):
            doc = ast.literal_eval(following.value) if isinstance(following, ast.Expr) else ""
            yield name, ast.unparse(node.annotation), " ".join(doc.split())


def pages() -> dict[str, str]:
    made = {
        "cli": ("Command line", cli_page),
        "api": ("Python", api_page),
        "settings": ("Settings", settings_page),
    }
    return {
        f"{name}.md": "\n".join([f"# {title}\n\n{NOTICE}\n", *lines()]).rstrip() + "\n"
        for name, (title, lines) in made.items()
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else FOLDER
    for file, text in pages().items():
        (folder / file).write_text(text, encoding="utf-8")
