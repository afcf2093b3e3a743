"""`backtrail serve` and its peers, each started, fed and asked in the same way."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

import httpx2

from benchmarks.peers import leave_the_network, python_of

_PATIENCE_S = 300


class Server:
    """Started on entry, on a free port of 127.0.0.1, and stopped on exit."""

    venv: str | None = None
    command: str
    health_path = "/healthz"
    span_mark = '"span_id"'
    """What a peer's answer for one run holds once for each span."""

    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)

    def __enter__(self) -> Self:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.client = httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=_PATIENCE_S, trust_env=False)
        homes = dict.fromkeys(("BACKTRAIL_HOME", "PHOENIX_WORKING_DIR"), str(self.folder))
        address = ["--host", "127.0.0.1", "--port", str(port)]
        self.log = tempfile.TemporaryFile("w+", errors="replace")
        started = time.perf_counter()
        self.process = subprocess.Popen(
            [str(python_of(self.venv)), "-m", *self.command.split(), *address],
            cwd=self.folder,
            env=os.environ | homes | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            stdout=subprocess.DEVNULL,
            stderr=self.log,
            start_new_session=True,
        )
        while self.process.poll() is None and time.perf_counter() - started < _PATIENCE_S:
            with suppress(httpx2.TransportError):
                if self.client.get(self.health_path).is_success:
                    self.start_s = time.perf_counter() - started
                    return self
            time.sleep(0.02)
        self.stop(signal.SIGKILL)
        self.log.seek(0)
        raise SystemExit(f"`{self.command}` did not start:\n{self.log.read()}")

    def __exit__(self, *_: object) -> None:
        self.stop(signal.SIGTERM)
        self.client.close()
        self.log.close()

    def stop(self, how: signal.Signals) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, how)
            self.process.wait()

    def memory_mb(self) -> float:
        listing = subprocess.run(["ps", "-A", "-o", "pgid=,rss="], capture_output=True, text=True, check=True)
        rows = (line.split() for line in listing.stdout.splitlines())
        return sum(int(rss_kb) for group, rss_kb in rows if int(group) == self.process.pid) / 1024

    def send(self, body: bytes) -> None:
        headers = {"content-type": "application/x-protobuf", "x-mlflow-experiment-id": "0"}
        while (reply := self.client.post("/v1/traces", content=body, headers=headers)).status_code == 503:
            time.sleep(1)
        reply.raise_for_status()

    def get(self, path: str, **params: str | int) -> str:
        return self.client.get(path, params=params).raise_for_status().text

    def wait_until_stored(self, spans: int) -> None:
        """By default, a span is stored by the time that it is acknowledged."""

    def wait_until_idle(self) -> None:
        """By default, nothing is left to do for what is stored."""

    def list_runs(self, word: str = "") -> str:
        raise NotImplementedError

    def open_run(self, trace: str) -> str:
        raise NotImplementedError


class Backtrail(Server):
    command = "backtrail serve"

    def wait_until_idle(self) -> None:
        while "backtrail_unindexed_runs 0.0" not in self.get("/metrics"):
            time.sleep(0.1)

    def list_runs(self, word: str = "") -> str:
        return self.get("/api/runs", limit=50, q=word)

    def open_run(self, trace: str) -> str:
        return self.get(f"/api/runs/{trace}")


class MLflow(Server):
    venv = "mlflow"
    command = "mlflow server --backend-store-uri sqlite:///mlflow.db --workers 1"
    health_path = "/health"

    def list_runs(self, word: str = "") -> str:
        location = {"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": "0"}}
        query = {"locations": [location], "max_results": 50, "filter": word and f"trace.text LIKE '%{word}%'"}
        return self.client.post("/api/3.0/mlflow/traces/search", json=query).raise_for_status().text

    def open_run(self, trace: str) -> str:
        return self.get("/api/3.0/mlflow/traces/get", trace_id=f"tr-{trace}")


class Phoenix(Server):
    """It acknowledges spans first, and stores them afterwards."""

    venv = "phoenix"
    command = "phoenix.server.main serve"
    span_mark = '"spanId"'

    def wait_until_stored(self, spans: int) -> None:
        stored, grew_at = 0, time.monotonic()
        while (now := self._stored_spans()) < spans:
            if now > stored:
                stored, grew_at = now, time.monotonic()
            elif time.monotonic() - grew_at > _PATIENCE_S:
                raise SystemExit(f"Phoenix stored only {stored:,} of {spans:,} spans.")
            time.sleep(1)

    def list_runs(self, word: str = "") -> str:
        if not word:
            return self.get("/v1/projects/default/traces", limit=50)
        spans = f"spans(first: 50, filterCondition: \"'{word}' in input.value or '{word}' in output.value\")"
        return self._of_project(spans + "{ edges { node { context { traceId } } } }")

    def open_run(self, trace: str) -> str:
        # By GraphQL, as its pages do, which is quicker than its REST API.
        span = "name spanId parentId startTime endTime statusCode attributes"
        spans = f"spans(first: 100) {{ edges {{ node {{ {span} }} }} }}"
        return self._ask(f"query($id: String!) {{ getTraceByOtelId(traceId: $id) {{ {spans} }} }}", id=trace)

    def _stored_spans(self) -> int:
        return int(json.loads(self._of_project("recordCount"))["data"]["project"]["recordCount"])

    def _of_project(self, fields: str) -> str:
        return self._ask(f'{{ project: getProjectByName(name: "default") {{ {fields} }} }}')

    def _ask(self, query: str, **variables: str) -> str:
        reply = self.client.post("/graphql", json={"query": query, "variables": variables})
        if '"errors":' in reply.raise_for_status().text:
            raise SystemExit(f"Phoenix refused a query: {reply.text}")
        return reply.text


def peer_servers() -> list[type[Server]]:
    """Those that can run here. Call it before any other work: it may start the program again."""
    # Phoenix opens a gRPC port on every interface, and only its read-only mode switches that off.
    if python_of(Phoenix.venv) and not leave_the_network():
        print("Phoenix is skipped: it needs a network namespace, by `unshare` and `ip`.", file=sys.stderr)
        return [MLflow] if python_of(MLflow.venv) else []
    return [kind for kind in (MLflow, Phoenix) if python_of(kind.venv)]
