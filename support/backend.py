"""A records server on a real socket, which keeps what it accepts and fails when told to."""

import gzip
import json
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from support.graphs import graphs_of


class Answer(NamedTuple):
    status: int
    body: bytes = b""
    headers: dict | None = None


RESET = Answer(0)


class QuietServer(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        pass  # Clients are killed in the middle of requests.


class AnsweringHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def send(self, answer):
        if answer is RESET:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
            self.connection.close()
            return
        self.send_response(answer.status)
        for name, value in ({"Content-Length": len(answer.body)} | (answer.headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(answer.body)

    def log_message(self, *_):
        pass


class RecordingBackend:
    """`fault(records, headers)` may return an `Answer` for a POST; `rejects(record)` refuses one record."""

    def __init__(self, port=0, tls=None):
        self.records, self.posts = [], []
        self.fault = self.rejects = None
        self.capabilities = Answer(200, b'{"limits": {"record_format_versions": [1, 2]}}')
        self._changed = threading.Condition()
        self._server = QuietServer(("127.0.0.1", port), _handler(self))
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_address[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    close = stop

    def wait_for(self, condition, timeout=60):
        with self._changed:
            assert self._changed.wait_for(condition, timeout), "the backend did not get what was expected"

    def graphs(self, closed=0):
        """The graphs so far, once at least `closed` of them have their trace-close."""
        self.wait_for(
            lambda: len({r["trace_id"] for r in self.records if r["kind"] == "trace-close"}) >= closed
        )
        return graphs_of(list(self.records))

    def graph(self):
        [graph] = self.graphs(closed=1).values()
        return graph

    def answer(self, body, headers):
        records = json.loads(body)
        answer = self.fault and self.fault(records, headers)
        with self._changed:
            self.posts.append({"size": len(body), "records": len(records), "headers": headers})
            if not answer:
                refused = [i for i, record in enumerate(records) if self.rejects and self.rejects(record)]
                self.records += [record for i, record in enumerate(records) if i not in refused]
                rejected = [{"index": i, "code": "invalid_record", "message": "unwanted"} for i in refused]
                receipt = {"accepted": len(records) - len(refused), "rejected": rejected}
                answer = Answer(200, json.dumps(receipt).encode())
            self._changed.notify_all()
        return answer


def _handler(backend):
    class Handler(AnsweringHandler):
        def do_GET(self):
            self.send(backend.capabilities)

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.headers["Content-Encoding"] == "gzip":
                body = gzip.decompress(body)
            self.headers["X-Path"] = self.path
            self.send(backend.answer(body, self.headers))

    return Handler
