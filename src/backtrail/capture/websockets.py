"""A model behind a WebSocket is not recorded. Backtrail says so, and does not replay the run."""

from types import ModuleType
from typing import Any

from backtrail.capture.hooks import Original, hook
from backtrail.capture.unfit import note_websocket
from backtrail.record.context import Scope


def install(client: ModuleType) -> None:
    hook(client.ClientProtocol, "__init__")(_connection)


def _connection(scope: Scope, original: Original, protocol: Any, uri: Any, **_: Any) -> None:
    note_websocket(scope, uri.path)
