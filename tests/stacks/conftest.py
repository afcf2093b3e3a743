import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import certifi
import pytest

from tests.support.protocols import by_path

PROGRAMS = Path(__file__).parent / "programs"
PRELOADED = str(Path(__file__).parent / "preloaded.py")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Bring each program's tests together, so that its framework is imported once."""

    def program_of(item):
        name = item.callspec.params.get("name") if hasattr(item, "callspec") else None
        named = (text for text in item.function.__code__.co_consts if str(text).startswith("on_"))
        return f"on_{name}" if name else next(named)

    places = [place for place, item in enumerate(items) if item.path.parent == PROGRAMS.parent]
    for place, item in zip(places, sorted((items[place] for place in places), key=program_of), strict=True):
        items[place] = item


class Pythons:
    """One preloaded Python at a time: each holds hundreds of megabytes."""

    def __init__(self, folder):
        self._address = os.path.join(folder, "socket")
        self._python = Path(folder, "python")
        # The client only passes the program on. Backtrail starts in the forked process, which runs it.
        client = shlex.join([sys.executable, "-S", PRELOADED, "run", self._address])
        self._python.write_text(f'#!/bin/sh\nexec {client} "$@"\n')
        self._python.chmod(0o755)
        self._program = self._process = None
        # No program needs a certificate, and every client would load all of the system's.
        self.one_certificate = Path(folder, "one.pem")
        end = "-----END CERTIFICATE-----\n"
        self.one_certificate.write_text(certifi.contents().partition(end)[0] + end, encoding="ascii")

    def with_imports_of(self, program):
        """The command that stands in for `python`."""
        if not hasattr(os, "fork"):
            return sys.executable
        if program != self._program:
            self.stop()
            command = [sys.executable, PRELOADED, "serve", self._address, program]
            environment = os.environ | {"PYTHONPATH": str(PROGRAMS)}
            self._process = subprocess.Popen(
                command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
            assert self._process.stdout.readline() == b"ready\n"
            self._program = program
        return str(self._python)

    def stop(self):
        if self._process:
            self._process.communicate()
            Path(self._address).unlink(missing_ok=True)
        self._program = self._process = None


class Stack:
    """One of `programs/`, as a user would run it."""

    def __init__(self, project, python, program):
        self.project = project
        self.python = python
        self.command = [python, str(PROGRAMS / f"{program}.py")]
        project.env["PYTHONPATH"] = str(PROGRAMS)

    def plain(self, *args, **options):
        return self._run([*self.command, *args], **options)

    def cli(self, *args, **options):
        return self._run([self.python, "-m", "backtrail", *args], **options)

    def record(self, *args, flags=(), **options):
        return self.cli("run", *flags, "--", *self.command, *args, **options)

    def take_effects(self):
        """The tool bodies that have run since the last look."""
        log = self.project.path / "effects.log"
        lines = log.read_text(encoding="utf-8").splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return sorted(lines)

    def _run(self, command, *, env=None, code=0):
        environment = {name: value for name, value in (self.project.env | (env or {})).items() if value}
        result = subprocess.run(
            command,
            cwd=self.project.path,
            env=environment,
            input="",
            capture_output=True,
            encoding="utf-8",
            timeout=300,
        )
        assert result.returncode == code, f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
        return result


@pytest.fixture(scope="session")
def pythons():
    # A socket's path has room for about 100 bytes, fewer than pytest's folders may take.
    with tempfile.TemporaryDirectory() as folder:
        pythons = Pythons(folder)
        yield pythons
        pythons.stop()


@pytest.fixture
def stack(project, server, pythons):
    server.render = by_path
    project.env |= {
        "ANTHROPIC_BASE_URL": server.url,
        "ANTHROPIC_API_KEY": "test-key",
        "GOOGLE_GEMINI_BASE_URL": server.url,
        "GEMINI_API_KEY": "test-key",
        "SSL_CERT_FILE": str(pythons.one_certificate),
    }

    def open_stack(program, *, preloaded=True):
        return Stack(project, pythons.with_imports_of(program) if preloaded else sys.executable, program)

    return open_stack
