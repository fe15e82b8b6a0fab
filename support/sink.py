"""Takes records or OTLP over HTTP, and counts the spans in them."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from collector.otlp.envelope import Envelope


class Sink:
    def __init__(self) -> None:
        self.spans = self.graphs_opened = self.graphs_closed = 0
        self._changed = threading.Condition()
        sink = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self) -> None:
                sink._count(self.rfile.read(int(self.headers["Content-Length"])))
                self.do_GET()

            def do_GET(self) -> None:
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_: Any) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # Senders are killed with their connections open.
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _count(self, body: bytes) -> None:
        opened = closed = 0
        if body.startswith(b"["):
            spans, opened, closed = (
                body.count(b'{"kind":"%s"' % k) for k in (b"step", b"trace-open", b"trace-close")
            )
        elif body.startswith(b"{"):
            spans = body.count(b'"startTimeUnixNano":')
        else:
            resources = Envelope.FromString(body).resources
            spans = sum(len(scope.items) for resource in resources for scope in resource.scopes)
        with self._changed:
            self.spans += spans
            self.graphs_opened += opened
            self.graphs_closed += closed
            self._changed.notify_all()

    def wait_for(self, spans: int) -> None:
        """Fails unless exactly that many arrive, and every graph is closed."""
        with self._changed:
            self._changed.wait_for(
                lambda: self.spans >= spans and self.graphs_closed >= self.graphs_opened, 300
            )
        if (self.spans, self.graphs_closed) != (spans, self.graphs_opened):
            raise SystemExit(f"the sink got {self.spans} of {spans} spans, and {self.graphs_closed} closes")
