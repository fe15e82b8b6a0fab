import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


@pytest.fixture
def upstream():
    """The URL of the service that the apps call. Its routes misbehave in the ways that cause resends."""
    visits = Counter()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            visits[self.path] += 1
            if self.path == "/busy-twice" and visits[self.path] <= 2:
                self.answer(503)
            elif self.path == "/busy-once" and visits[self.path] == 1:
                # OkHttp resends a 503 only when told that it need not wait, and only once.
                self.answer(503, {"Retry-After": "0"})
            elif self.path == "/cut-once" and visits[self.path] == 1:
                self.close_connection = True
            elif self.path == "/moved":
                self.answer(302, {"Location": "/fine"})
            elif self.path == "/moved-to-busy":
                self.answer(302, {"Location": "/busy-once"})
            elif self.path == "/private" and "Authorization" not in self.headers:
                self.answer(401, {"WWW-Authenticate": 'Basic realm="tests"'})
            else:
                self.answer(200)

        def answer(self, status, headers=None):
            self.send_response(status)
            for name, value in ({"Content-Length": "0"} | (headers or {})).items():
                self.send_header(name, value)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
