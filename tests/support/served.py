"""A real `backtrail serve` on a free port."""

import re
import subprocess
import sys
import time

import httpx2


def eventually(look):
    deadline = time.monotonic() + 120
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


class Served:
    def __init__(self, project, *flags, env=None):
        self.process = subprocess.Popen(
            [sys.executable, "-m", "backtrail", "serve", "--port", "0", *flags],
            cwd=project.path,
            env=project.env | (env or {}),
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        line = self.process.stderr.readline()
        address = re.search(r"http://\S+", line)
        assert address, line + self.process.stderr.read()
        self.url = address[0]
        self.client = httpx2.Client(base_url=self.url, timeout=120, trust_env=False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        """Ask it to stop, and return what it said."""
        self.client.close()
        self.process.terminate()
        return "" if self.process.stderr.closed else self.process.communicate(timeout=60)[1]
