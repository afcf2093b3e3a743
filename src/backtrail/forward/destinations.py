"""Where runs go, from the `forward` setting and the variables that OpenTelemetry and Langfuse define."""

import base64
import hashlib
import os
import re
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec

from backtrail.errors import BacktrailError
from backtrail.settings import Settings

_TRACES_PATH = "/v1/traces"
_is_header = re.compile(r"[\w!#$%&'*+.^`|~-]+=[ -~]*", re.ASCII).fullmatch


class Destination(msgspec.Struct, frozen=True):
    url: str
    headers: dict[str, str] = {}
    account: str = ""
    """Tells apart projects that share an address."""
    as_json: bool = False
    compression: str = "none"
    timeout_s: float = 10
    ca_file: str = ""
    client_certificate: str = ""
    client_key: str = ""
    resource: dict[str, str] = {}

    @property
    def cursor(self) -> str:
        """The name under which the store keeps its place. An address can hold a secret."""
        return "otlp:" + hashlib.blake2s(f"{self.url} {self.account}".encode(), digest_size=8).hexdigest()

    @property
    def label(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2]


def destinations_of(settings: Settings) -> list[Destination]:
    """Raises `BacktrailError` if one is not set up right."""
    presets = {"otlp": _standard, "langfuse": _langfuse}
    resource = _pairs(os.environ.get("OTEL_RESOURCE_ATTRIBUTES", ""))
    if service := os.environ.get("OTEL_SERVICE_NAME"):
        resource["service.name"] = service
    found = [
        presets[name.lower()]() if name.lower() in presets else Destination(_checked(name, "forward"))
        for name in settings.forward
    ]
    return [msgspec.structs.replace(destination, resource=resource) for destination in found]


def _standard() -> Destination:
    if url := os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        _checked(url, "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    else:
        base = os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or "http://localhost:4318"
        url = _checked(base.rstrip("/") + _TRACES_PATH, "OTEL_EXPORTER_OTLP_ENDPOINT")
    headers = _pairs(_variable("HEADERS"))
    if not all(_is_header(f"{name}={value}") for name, value in headers.items()):
        raise BacktrailError("OTEL_EXPORTER_OTLP_HEADERS must read like name=value,name=value, in ASCII.")
    if not (timeout_ms := _variable("TIMEOUT") or "10000").isdecimal():
        raise BacktrailError("OTEL_EXPORTER_OTLP_TIMEOUT must be a whole number of milliseconds.")
    files: dict[str, Any] = {
        "ca_file": _variable("CERTIFICATE"),
        "client_certificate": _variable("CLIENT_CERTIFICATE"),
        "client_key": _variable("CLIENT_KEY"),
    }
    if missing := [path for path in files.values() if path and not os.path.isfile(path)]:
        raise BacktrailError(f"An OTEL_EXPORTER_OTLP_* variable names {missing[0]}, which is no file.")
    return Destination(
        url,
        headers,
        as_json=_choice("PROTOCOL", "http/protobuf", "http/json") == "http/json",
        compression=_choice("COMPRESSION", "none", "gzip"),
        # The unit is milliseconds, but Python's SDK has long taken seconds, and none means under 0.1 s.
        timeout_s=int(timeout_ms) / 1000 if int(timeout_ms) >= 100 else int(timeout_ms) or 10,
        **files,
    )


def _langfuse() -> Destination:
    base = os.environ.get("LANGFUSE_BASE_URL") or os.environ.get("LANGFUSE_HOST")
    public, secret = os.environ.get("LANGFUSE_PUBLIC_KEY"), os.environ.get("LANGFUSE_SECRET_KEY")
    # No default address: a team that hosts its own must not send runs to the cloud by forgetting one.
    if not (base and public and secret):
        raise BacktrailError(
            "Forwarding to Langfuse needs LANGFUSE_BASE_URL (such as https://cloud.langfuse.com), "
            "LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY."
        )
    credentials = base64.b64encode(f"{public}:{secret}".encode()).decode()
    headers = {"authorization": f"Basic {credentials}", "x-langfuse-ingestion-version": "4"}
    url = _checked(f"{base.rstrip('/')}/api/public/otel{_TRACES_PATH}", "LANGFUSE_BASE_URL")
    return Destination(url, headers, account=public, compression="gzip")


def _checked(url: str, source: str) -> str:
    """The address, with the usual path if it has none."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url if parts.path.strip("/") else parts._replace(path=_TRACES_PATH).geturl()
    except ValueError:
        pass
    presets = "`otlp`, `langfuse` or " * (source == "forward")
    raise BacktrailError(f"Bad setting: {source} must be {presets}an address that starts with http(s)://.")


def _variable(name: str) -> str:
    specific = os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}")
    return (specific or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")).strip()


def _choice(name: str, *allowed: str) -> str:
    if (value := _variable(name).lower() or allowed[0]) not in allowed:
        raise BacktrailError(f"OTEL_EXPORTER_OTLP_{name} is {value}. Backtrail takes {' or '.join(allowed)}.")
    return value


def _pairs(text: str) -> dict[str, str]:
    items = (item.partition("=") for item in text.split(",") if item.strip())
    return {unquote(name).strip(): unquote(value).strip() for name, _, value in items}
