"""Trace stores on real sockets that answer as the real ones' source and documentation say, and can fail."""

import json
import random
import re
import threading
import time
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from collector.history.selection import parse_time
from support.backend import Answer, AnsweringHandler, QuietServer
from support.histories import SECOND, jaeger_trace, resource_spans, zipkin_span


class Search(NamedTuple):
    service: str
    # In microseconds.
    start: int
    end: int
    limit: int


class Request(NamedTuple):
    path: str
    query: dict
    headers: dict
    search: Search | None


def as_json(document, status=200):
    return Answer(status, json.dumps(document).encode())


class FakeStore:
    """`fault(request)` may return an `Answer`. `cap` cuts searches silently, and `max_limit` with a 400."""

    def __init__(self, traces, cap=None, max_limit=None):
        self.traces = {spans[0].trace_id: spans for spans in traces}
        self.cap, self.max_limit, self.fault = cap, max_limit, None
        self.requests, self.most_at_once = [], 0
        self._at_once, self._lock = 0, threading.Lock()
        self._server = QuietServer(("127.0.0.1", 0), _handler(self))
        self.operand = f"{self.KIND}+http://127.0.0.1:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, target, headers):
        url = urlsplit(target)
        query = {key: ",".join(values) for key, values in parse_qs(url.query).items()}
        request = Request(url.path, query, headers, self.search_of(url.path, query))
        with self._lock:
            self.requests.append(request)
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
        try:
            return (self.fault and self.fault(request)) or self._answer(request)
        finally:
            with self._lock:
                self._at_once -= 1

    def _answer(self, request):
        if not (search := request.search):
            return self.get(request.path, request.query) or Answer(404, b"404 page not found")
        if search.limit > (self.max_limit or search.limit):
            return Answer(400, f"limit {search.limit} exceeds max limit {self.max_limit}".encode())
        return self.listing(self.find(search)[: min(search.limit, self.cap or search.limit)], search)

    def find(self, search):
        found = [spans for spans in list(self.traces.values()) if self.matches(spans, search)]
        return random.Random(len(self.requests)).sample(found, len(found))

    def by_ids(self, written):
        return list(filter(None, (self.traces.get(each.zfill(32)) for each in written.split(","))))

    def services(self):
        return sorted({span.service for spans in self.traces.values() for span in spans})


class Zipkin(FakeStore):
    KIND = "zipkin"

    def search_of(self, path, query):
        if path == "/api/v2/traces":
            end, lookback = int(query["endTs"]) * 1000, int(query["lookback"]) * 1000
            return Search(query.get("serviceName", ""), end - lookback, end, int(query["limit"]))
        return None

    def matches(self, spans, search):
        return search.start <= spans[0].start <= search.end and _has_service(spans, search)

    def listing(self, traces, search=None):
        return as_json([list(map(zipkin_span, spans)) for spans in traces])

    def get(self, path, query):
        if path == "/api/v2/services":
            return as_json(self.services())
        if path == "/api/v2/traceMany":
            return self.listing(self.by_ids(query["traceIds"]))
        if path.startswith("/api/v2/trace/") and (found := self.by_ids(path.rpartition("/")[2])):
            return as_json(list(map(zipkin_span, found[0])))
        return None


class ZipkinOnCassandra(Zipkin):
    """A search reads the newest three index rows, one a span, for each trace of the limit."""

    def find(self, search):
        spans = (span for spans in self.traces.values() for span in spans if _has_service([span], search))
        rows = sorted((s.start, s.trace_id) for s in spans if search.start <= s.start <= search.end)
        return [self.traces[key] for key in dict.fromkeys(key for _, key in rows[::-1][: 3 * search.limit])]


class OlderJaeger(FakeStore):
    """On Cassandra: both ends are left out, and a search reads three index rows a trace of the limit."""

    KIND = "jaeger"

    def search_of(self, path, query):
        if path == "/api/traces" and "service" in query:
            return Search(query["service"], int(query["start"]), int(query["end"]), int(query["limit"]))
        return None

    def find(self, search):
        spans = (span for spans in self.traces.values() for span in spans if span.service == search.service)
        rows = sorted((span.start, span.trace_id) for span in spans if search.start < span.start < search.end)
        return [self.traces[key] for key in dict.fromkeys(key for _, key in rows[-3 * search.limit :])]

    def listing(self, traces, search=None):
        return as_json({"data": list(map(jaeger_trace, traces)), "total": 0, "errors": None})

    def get(self, path, query):
        if path == "/api/services":
            return as_json({"data": self.services(), "total": 0, "errors": None})
        if not path.startswith("/api/traces"):
            return Answer(200, b"<!doctype html><title>Jaeger UI</title>")
        if found := self.by_ids(query.get("traceID") or path.rpartition("/")[2]):
            return self.listing(found)
        return as_json({"data": None, "errors": [{"code": 404, "msg": "trace not found"}]}, 404)


class Jaeger(FakeStore):
    """It has only v3."""

    KIND = "jaeger"

    def search_of(self, path, query):
        if path == "/api/v3/traces":
            start, end = (parse_time(query[f"query.start_time_{side}"]) // 1000 for side in ("min", "max"))
            return Search(query["query.service_name"], start, end, int(query["query.search_depth"]))
        return None

    def matches(self, spans, search):
        return any(s.service == search.service and search.start <= s.start <= search.end for s in spans)

    def listing(self, traces, search=None):
        if not traces:
            return as_json({"error": {"httpCode": 404, "message": "No traces found"}}, 404)
        return as_json({"result": {"resourceSpans": [r for spans in traces for r in resource_spans(spans)]}})

    def get(self, path, query):
        if path == "/api/v3/services":
            return as_json({"services": self.services()})
        if path.startswith("/api/v3/traces/"):
            return self.listing(self.by_ids(path.rpartition("/")[2]))
        return None


class Tempo(FakeStore):
    KIND = "tempo"

    def search_of(self, path, query):
        if path == "/api/search":
            service = re.fullmatch(r'\{(?:resource\.service\.name=(".*"))?\}', query["q"])[1]
            start, end = int(query["start"]) * SECOND, min(int(query["end"]), int(time.time()) - 30) * SECOND
            return Search(json.loads(service or '""'), start, end, int(query["limit"]))
        return None

    def matches(self, spans, search):
        overlaps = spans[0].start <= search.end and spans[-1].start + spans[-1].duration >= search.start
        return overlaps and _has_service(spans, search)

    def listing(self, traces, search):
        if not 0 < search.end - search.start <= 168 * 3600 * SECOND:
            return Answer(400, b"range specified by start and end exceeds 168h0m0s")
        summaries = [
            {"traceID": spans[0].trace_id.lstrip("0"), "startTimeUnixNano": str(spans[0].start * 1000)}
            for spans in traces
        ]
        metrics = {"completedJobs": 1 if len(traces) == search.limit else 3, "totalJobs": 3}
        return as_json({"traces": summaries, "metrics": metrics})

    def get(self, path, query):
        if path == "/api/echo":
            return Answer(200, b"echo")
        if path.startswith("/api/v2/traces/"):
            found = self.by_ids(path.rpartition("/")[2])
            return as_json(
                {"trace": {"resourceSpans": resource_spans(*found, in_base64=True)} if found else {}}
            )
        return None


class OlderTempo(Tempo):
    def get(self, path, query):
        if path == "/api/echo":
            return Answer(200, b"echo")
        if path.startswith("/api/traces/") and (found := self.by_ids(path.rpartition("/")[2])):
            return as_json({"batches": resource_spans(*found, in_base64=True)})
        return None


def _has_service(spans, search):
    return not search.service or any(span.service == search.service for span in spans)


def _handler(store):
    class Handler(AnsweringHandler):
        def do_GET(self):
            self.send(store.answer(self.path, self.headers))

    return Handler
