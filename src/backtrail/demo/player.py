"""Shows each command as it would be typed, and runs it."""

import os
import shlex
import shutil
import subprocess
import sys

from rich.text import Text

from backtrail.demo.tours import PYTHON, Scene
from backtrail.errors import BacktrailError
from backtrail.terminal.console import stdout_console


class Player:
    def __init__(self, *, scripted: bool) -> None:
        self._scripted = scripted
        self._console = stdout_console()

    def say(self, text: str, style: str = "") -> None:
        self._console.print(text, style=style)

    def play(self, scene: Scene, number: int | None = None) -> None:
        self._console.print()
        self.say(f"{number}. {scene.caption}" if number else scene.caption, "heading")
        self._console.print(
            Text.assemble(("$ ", "muted"), (_typed(scene.command), "command")), soft_wrap=True
        )
        words = [sys.executable if word == PYTHON else word for word in scene.command]
        # One stream, so that the demo reads in order through a pipe too.
        command = [sys.executable, "-m", "backtrail", *words]
        encoding = {"PYTHONIOENCODING": f"{sys.stdout.encoding}:replace", "PYTHONUNBUFFERED": "1"}
        exit_code = subprocess.call(command, stderr=subprocess.STDOUT, env=os.environ | encoding)
        # A real model may not take the fix, and the comparison is then still worth seeing.
        if exit_code and (self._scripted or scene.command[0] != "fork"):
            raise BacktrailError(f"The demo stopped: `{scene.command[0]}` exited with code {exit_code}.")

    def suggest(self, suggestions: dict[str, str]) -> None:
        self._console.print()
        self.say("Your turn", "heading")
        typed = {f"{_launcher()} {command}": purpose for command, purpose in suggestions.items()}
        width = max(map(len, typed))
        for command, purpose in typed.items():
            line = Text.assemble("  ", (command.ljust(width), "command"), "  ", (purpose, "muted"))
            self._console.print(line, soft_wrap=True)


def _typed(words: list[str]) -> str:
    # A tilde inside a word needs no quotes, though `shlex` would add them.
    return " ".join(
        ["backtrail", *(word if word.startswith("last~") else shlex.quote(word) for word in words)]
    )


def _launcher() -> str:
    """What to type for Backtrail: its environment may not be active, as under `make demo`."""
    if shutil.which("backtrail"):
        return "backtrail"
    return f"{sys.executable} -m backtrail" if sys.argv[0].endswith("__main__.py") else sys.argv[0]
