"""ClickHouse's HTTP interface in front of the engine in process, as far as `clickhouse-connect` uses it.

It lets the real HTTP client, and any number of processes, share one engine.
"""

import base64
import re
import tempfile
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, urlsplit

import chdb
import lz4.frame

PASSWORD = "p@ss/wörd"
_OF_THE_TRANSPORT = {"database", "query_id", "wait_end_of_query", "client_protocol_version"}


class Front(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder = str(folder)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.url = f"clickhouse://ada:{quote(PASSWORD, safe='')}@127.0.0.1:{self.server_port}"
        self.before_query = lambda sql: None
        self.cut_answers = False
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, *_):
        """A client that ends resets its connection, which is no fault."""

    def stop(self):
        self.shutdown()
        self.server_close()

    def run(self, body, parameters):
        settings = ", ".join(f"{k} = '{v}'" for k, v in parameters.items() if k not in _OF_THE_TRANSPORT)
        with closing(chdb.connect(self.folder)) as engine, tempfile.NamedTemporaryFile() as rows:
            if database := parameters.get("database"):
                engine.query(f"USE `{database}`")
            if settings:
                engine.query(f"SET {settings}")
            if insert := re.match(rb"(INSERT INTO .*?) FORMAT Native\n", body):
                rows.write(body[insert.end() :])
                rows.flush()
                body = b"%b FROM INFILE '%b' FORMAT Native" % (insert[1], rows.name.encode())
            self.before_query(sql := body.decode())
            named = re.search(r"\n FORMAT (\w+)$", sql)
            return engine.query(sql, named[1] if named else "TabSeparated").bytes()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        parameters = dict(parse_qsl(urlsplit(self.path).query))
        body = parameters.pop("query", "").encode() + self._body()
        try:
            if base64.b64decode(self.headers["Authorization"].split()[1]).decode() != f"ada:{PASSWORD}":
                raise RuntimeError("Code: 516. DB::Exception: ada: Authentication failed.")
            self._answer(200, self.server.run(body, parameters))
        except Exception as error:
            code = re.search(r"Code: (\d+)", str(error))
            self._answer(500, str(error).encode(), code and code[1])

    def log_message(self, *_):
        pass

    def _body(self):
        if length := self.headers["Content-Length"]:
            chunks = [self.rfile.read(int(length))]
        else:
            chunks = []
            while size := int(self.rfile.readline(), 16):
                chunks.append(self.rfile.read(size + 2)[:-2])
            self.rfile.readline()
        return b"".join(map(lz4.frame.decompress, chunks) if self.headers["Content-Encoding"] else chunks)

    def _answer(self, status, body, code=None):
        self.send_response(status)
        self.send_header("Transfer-Encoding", "chunked")
        if code:
            self.send_header("X-ClickHouse-Exception-Code", code)
        self.end_headers()
        if self.server.cut_answers:
            self.wfile.write(b"%x\r\n%b" % (len(body) + 1, body[: len(body) // 2]))
            self.close_connection = True
        else:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(body), body) * bool(body) + b"0\r\n\r\n")
