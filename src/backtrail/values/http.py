"""HTTP responses and requests, which tools return and which clients' and SDKs' exceptions carry."""

from typing import Any

RESPONSES = frozenset({"httpx:Response", "httpx2:Response", "requests.models:Response"})
REQUESTS = frozenset({"httpx:Request", "httpx2:Request"})

_DROPPED_HEADERS = ("content-encoding", "content-length", "transfer-encoding", "set-cookie")
_SECRET_HEADER_WORDS = ("auth", "key", "secret", "session", "signature", "token")


def is_kept_header(header: str) -> bool:
    """Not one that may be secret, nor one that describes a body as it was before decoding."""
    name = header.lower()
    secret = "ratelimit" not in name and any(word in name for word in _SECRET_HEADER_WORDS)
    return not secret and name not in _DROPPED_HEADERS


def request_parts(request: Any) -> dict[str, Any]:
    """Its headers hold the credentials, and are left out."""
    return {"method": request.method, "url": str(request.url)}


def response_parts(response: Any) -> dict[str, Any]:
    """A body that has not been read stays unread, and is `None` here."""
    state = vars(response)
    content, request = state.get("_content"), state.get("_request") or state.get("request")
    return {
        "status": response.status_code,
        "headers": {name: value for name, value in response.headers.items() if is_kept_header(name)},
        "content": content if isinstance(content, bytes) else None,
        "request": request and (request if "_request" in state else request_parts(request)),
        **{name: state[name] for name in ("url", "reason", "encoding") if name in state},
    }


def build_response(cls: Any, parts: dict[str, Any]) -> Any:
    content = parts["content"] or b""
    if cls.__module__.startswith("httpx"):
        return cls(parts["status"], headers=parts["headers"], content=content, request=parts["request"])
    response = cls()
    response.headers.update(parts["headers"])
    response.status_code, response._content = parts["status"], content
    response.url, response.reason, response.encoding = parts["url"], parts["reason"], parts["encoding"]
    return response
