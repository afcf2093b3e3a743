"""Requests to the fleet's server. No error quotes a token."""

import gzip
import os
from typing import Any
from urllib.parse import quote

import httpx2
import msgspec

from backtrail.errors import BacktrailError
from backtrail.fleet import wire
from backtrail.model.events import HEADER_LINE
from backtrail.model.formatting import excerpt

INGEST_TOKEN = "BACKTRAIL_INGEST_TOKEN"
READ_TOKEN = "BACKTRAIL_READ_TOKEN"
_TIMEOUT = httpx2.Timeout(120, connect=10)


class ServerError(BacktrailError):
    """The server is out of reach, or said no."""


class _Refusal(msgspec.Struct):
    message: str


def checked_address(address: str) -> str:
    if not (address := address.strip().rstrip("/")):
        raise BacktrailError("Name the server: set BACKTRAIL_SERVER, or add --server URL.")
    try:
        url = httpx2.URL(address)
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query or url.fragment:
        raise BacktrailError(
            "Bad setting: server must look like https://backtrail.example.com, with no password or query. "
            f"Tokens go in {INGEST_TOKEN} and {READ_TOKEN}."
        )
    return address


class Client:
    def __init__(self, address: str, token_variable: str) -> None:
        self._address = checked_address(address)
        self._variable = token_variable
        # The server's own variable may list several.
        self._token = os.environ.get(token_variable, "").split(",")[0].strip()
        headers = {b"authorization": b"Bearer " + os.fsencode(self._token)} if self._token else {}
        self._http = httpx2.Client(headers=headers, timeout=_TIMEOUT)

    def close(self) -> None:
        self._http.close()

    def ship(self, lines: list[bytes], sender: wire.Sender) -> wire.Receipt:
        headers = {
            "content-type": wire.MEDIA_TYPE,
            "content-encoding": "gzip",
            wire.SENDER_HEADER: msgspec.json.encode(sender).decode(),
        }
        body = gzip.compress(b"".join([HEADER_LINE, *lines]), compresslevel=1)
        answer = self._request("POST", wire.SHIP_PATH, content=body, headers=headers)
        try:
            receipt = msgspec.json.decode(answer.content, type=wire.Receipt)
        except ValueError:
            raise self._stranger() from None
        if receipt.events + receipt.rejected != len(lines):
            raise self._stranger()
        return receipt

    def pull(self, ref: str) -> bytes:
        answer = self._request("GET", wire.PULL_PATH + quote(ref, safe=""))
        if answer.headers.get("content-type") != wire.MEDIA_TYPE:
            raise self._stranger()
        return answer.content

    def _request(self, method: str, path: str, **options: Any) -> httpx2.Response:
        try:
            answer = self._http.request(method, self._address + path, **options)
        except httpx2.LocalProtocolError:
            raise ServerError(f"{self._variable} holds a character that no token can.") from None
        except httpx2.HTTPError as error:
            cause = self._quoted(str(error) or type(error).__name__)
            raise ServerError(f"Cannot reach {self._address}: {cause}.") from None
        if answer.status_code != 200:
            raise ServerError(f"{self._address} answered HTTP {answer.status_code}. {self._advice(answer)}")
        return answer

    def _advice(self, answer: httpx2.Response) -> str:
        if answer.status_code == 401:
            return f"{self._variable} is {'wrong' if self._token else 'not set'}."
        try:
            return self._quoted(msgspec.json.decode(answer.content, type=_Refusal).message) + "."
        except ValueError:
            if answer.status_code == 413:
                return "Let the proxy in front of it take bodies of 64 MB."
            return "Is that the address of `backtrail serve`, and is it running?"

    def _quoted(self, text: str) -> str:
        text = excerpt(text.replace(self._token, "…") if self._token else text, 300)
        return "".join(filter(str.isprintable, text)).rstrip(".")

    def _stranger(self) -> ServerError:
        return ServerError(f"{self._address} answered, but not as `backtrail serve` does.")
