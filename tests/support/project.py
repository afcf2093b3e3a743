"""A user's project folder, driven through the real command line."""

import json
import os
import subprocess
import sys
import textwrap

from backtrail.settings import Settings
from backtrail.workspace import Workspace


class Project:
    def __init__(self, path):
        self.path = path
        self.home = path / ".backtrail"
        self.env = os.environ | {"BACKTRAIL_HOME": str(self.home), "COLUMNS": "80", "PYTHONUTF8": "1"}

    def write(self, name, text):
        (self.path / name).write_text(textwrap.dedent(text), encoding="utf-8")
        return self.path / name

    def python(self, *args, code=0, env=None, stdin=""):
        """Run Python here, and check its exit code unless `code` is None."""
        result = subprocess.run(
            [sys.executable, *map(str, args)],
            cwd=self.path,
            env={key: value for key, value in (self.env | (env or {})).items() if value is not None},
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            timeout=300,
        )
        assert code is None or result.returncode == code, (
            f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
        )
        return result

    def cli(self, *args, **options):
        return self.python("-m", "backtrail", *args, **options)

    def json(self, *args, **options):
        return [json.loads(line) for line in self.cli(*args, "--json", **options).stdout.split("\n") if line]

    def record(self, source, *flags, **options):
        """Write `agent.py`, and run it under `backtrail run`."""
        self.write("agent.py", source)
        return self.cli("run", *flags, "--", sys.executable, "agent.py", **options)

    def workspace(self, **settings):
        return Workspace(Settings(home=str(self.home), **settings))

    def load(self, ref="last"):
        with self.workspace() as workspace:
            return workspace.load(ref)
