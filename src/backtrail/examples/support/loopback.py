"""Serves the scripted model over HTTP on 127.0.0.1, in OpenAI's chat protocol."""

import json
import threading
from functools import cached_property

import httpx2


class LoopbackTransport(httpx2.BaseTransport):
    """Starts the server at the first request that gets this far, so a replay never starts it."""

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        request.url = request.url.copy_with(port=self._port)
        return self._transport.handle_request(request)

    @cached_property
    def _transport(self) -> httpx2.HTTPTransport:
        # There is no TLS here, so no certificates need loading.
        return httpx2.HTTPTransport(verify=False)

    @cached_property
    def _port(self) -> int:
        from http.server import BaseHTTPRequestHandler
        from socketserver import TCPServer

        from backtrail.examples.support.scripted_model import complete

        class Handler(BaseHTTPRequestHandler):
            disable_nagle_algorithm = True

            def do_POST(self) -> None:
                request = json.loads(self.rfile.read(int(self.headers["content-length"])))
                self.send_response_only(200)
                self.send_header("content-type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(complete(request), ensure_ascii=False).encode())

        server = TCPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return server.server_address[1]
