"""A scripted model server on loopback, for the real SDKs to talk to."""

import json
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Response:
    """A raw answer. A `body` that is an iterable of bytes is sent chunk by chunk, as it is produced."""

    body: dict | bytes | Iterable[bytes]
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Say:
    """A model's turn: text, and calls as `(name, arguments)`."""

    text: str | None = None
    calls: list = field(default_factory=list)
    usage: tuple = (20, 5)


@dataclass
class Request:
    path: str
    headers: dict
    body: dict | bytes


def sse(*payloads):
    return [f"data: {p if isinstance(p, str) else json.dumps(p)}\n\n".encode() for p in payloads]


def openai_chat(say, request):
    """`say` as the response to a Chat Completions request, plain or streamed."""
    turn = len(request.body["messages"])
    calls = [
        {
            "id": f"call_{turn}_{n}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for n, (name, arguments) in enumerate(say.calls)
    ]
    head = {"id": f"chatcmpl-{turn}", "created": 1, "model": request.body["model"]}
    finish = "tool_calls" if calls else "stop"
    usage = {"prompt_tokens": say.usage[0], "completion_tokens": say.usage[1], "total_tokens": sum(say.usage)}
    if not request.body.get("stream"):
        message = {"role": "assistant", "content": say.text} | ({"tool_calls": calls} if calls else {})
        choices = [{"index": 0, "message": message, "finish_reason": finish}]
        return Response(head | {"object": "chat.completion", "choices": choices, "usage": usage})
    text = say.text or ""
    deltas = [{"role": "assistant"}, *({"content": text[i : i + 4]} for i in range(0, len(text), 4))]
    deltas += [{"tool_calls": [call | {"index": n}]} for n, call in enumerate(calls)]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    if (request.body.get("stream_options") or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    return Response(sse(*(head | {"object": "chat.completion.chunk"} | chunk for chunk in chunks), "[DONE]"))


class ModelServer(ThreadingHTTPServer):
    """Answers from `script(...)` in order, or from a function set as `answer`.

    An answer is a `Response`, or a `Say` that `render` turns into one.
    """

    daemon_threads = True
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.connections = 0
        self.render = openai_chat
        self.answer = lambda request: Say("ok")
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def script(self, *answers):
        remaining = iter(answers)
        self.answer = lambda request: next(remaining)

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    def handle_error(self, request, client_address):
        """Clients hang up on purpose in these tests."""

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("content-length", 0)))
        body = json.loads(data) if "json" in self.headers.get("content-type", "") and data else data
        request = Request(self.path, dict(self.headers), body)
        self.server.requests.append(request)
        answer = self.server.answer(request)
        self._send(answer if isinstance(answer, Response) else self.server.render(answer, request))

    do_GET = do_POST

    def _send(self, response):
        body = json.dumps(response.body).encode() if isinstance(response.body, dict) else response.body
        if isinstance(body, bytes):
            headers = {"content-type": "application/json", "content-length": len(body)}
        else:
            headers = {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
        self.send_response(response.status)
        for name, value in (headers | response.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if isinstance(body, bytes):
            self.wfile.write(body)
            return
        for chunk in body:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, format, *args):
        """Keeps the test output clean."""
