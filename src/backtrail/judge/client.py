"""One question to a model at any OpenAI-style endpoint."""

import json
import os
from typing import Any

import httpx2
from msgspec.structs import replace

from backtrail.errors import BacktrailError
from backtrail.jsontext import loads_or_text
from backtrail.model.formatting import excerpt
from backtrail.providers import PROTOCOLS
from backtrail.providers.protocol import MALFORMED, error_in
from backtrail.record.context import using
from backtrail.redact.redactor import Redactor
from backtrail.settings import Settings

_TIMEOUT_S = 180
_OPENAI_URL = "https://api.openai.com/v1"
_WHERE = "Set BACKTRAIL_JUDGE_URL and BACKTRAIL_JUDGE_KEY, or OPENAI_BASE_URL and OPENAI_API_KEY."


class ChatClient:
    """It is never recorded, and redacts all that it sends, even kinds that `redact_off` names."""

    def __init__(self, model: str, settings: Settings) -> None:
        self.model = model
        self.redactor = Redactor(replace(settings, redact_off=()), create_key=False)
        # Each key goes only to the address that it was set with.
        if url := os.environ.get("BACKTRAIL_JUDGE_URL"):
            key = os.environ.get("BACKTRAIL_JUDGE_KEY")
        else:
            url, key = os.environ.get("OPENAI_BASE_URL"), os.environ.get("OPENAI_API_KEY")
        if not url and not key:
            raise BacktrailError(f"The judge has no endpoint. {_WHERE}")
        self._url = f"{(url or _OPENAI_URL).strip().rstrip('/')}/chat/completions"
        self._headers = {"authorization": f"Bearer {key.strip()}"} if key else {}

    def ask(self, system: str, user: str) -> str:
        """The model's reply, or a `BacktrailError` that says why there is none."""
        messages = [
            {"role": role, "content": self.redactor.text(text)}
            for role, text in (("system", system), ("user", user))
        ]
        try:
            with using(False):
                response = httpx2.post(
                    self._url,
                    json={"model": self.model, "messages": messages},
                    headers=self._headers,
                    timeout=_TIMEOUT_S,
                )
        except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeEncodeError) as error:
            raise self._error(
                f"cannot be reached at {self._url} ({type(error).__name__}). {_WHERE}"
            ) from None
        body = loads_or_text(response.text)
        if not response.is_success:
            said = (error_in(body) if isinstance(body, dict) else None) or response.text
            raise self._error(f"answered HTTP {response.status_code}: {excerpt(said, 300)}")
        try:
            text = PROTOCOLS["openai.chat"].read_reply(body).message.text
        except MALFORMED:
            text = ""
        if not text:
            raise self._error(f"sent no reply in OpenAI's form: {excerpt(response.text, 200)}")
        return text

    def ask_json(self, system: str, user: str) -> dict[str, Any]:
        """The JSON object in the reply, which models like to wrap in a code fence or in prose."""
        text = self.ask(system, user).rpartition("</think>")[2]
        try:
            found: dict[str, Any] = json.JSONDecoder().raw_decode(text, text.index("{"))[0]
        except (ValueError, RecursionError):
            raise self._error(f"did not answer in JSON: {excerpt(text, 200)}") from None
        return found

    def _error(self, what: str) -> BacktrailError:
        return BacktrailError(self.redactor.text(f"The judge {self.model} {what}"))
