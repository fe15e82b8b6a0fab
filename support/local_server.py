"""Record builders and a served fixture for the local server's tests."""

import base64
import hashlib
import json

import httpx
import pytest

from collector.local.server import LocalServer
from collector.local.settings import ServerSettings
from collector.network.address import Address

TRACE = "ab" * 16
ROOT, FIRST, SECOND, GRANDCHILD = "0000", "00000000", "00000001", "000000000000"
JSON = {"Content-Type": "application/json"}


def trace_id(number):
    return f"{number:032x}"


def opening(trace=TRACE, **fields):
    record = {"format_version": 2, "started_at": "2025-01-02T03:04:05.678Z", "tags": {}}
    return {"kind": "trace-open", "trace_id": trace} | record | fields


def step_open(path=ROOT, trace=TRACE, **fields):
    record = {"path": path, "attempt": 0, "name": "work", "started_us": 10, "declared_retryable": False}
    parent = {} if path == ROOT else {"parent_name": "work"}
    return {"kind": "step-open", "trace_id": trace} | record | parent | fields


def step(path=ROOT, trace=TRACE, **fields):
    outcome = {"kind": "step", "duration_us": 5, "status": "ok", "continues_retry": False, "slots": {}}
    return step_open(path, trace) | outcome | fields


def failed(path=ROOT, trace=TRACE, **fields):
    return step(path, trace, status="error", error_class="Timeout", **fields)


def value(retained, encoding="text", trace=TRACE):
    text = (base64.b64encode(retained) if encoding == "base64" else retained).decode()
    content_id = hashlib.sha256(retained).hexdigest()
    return {"kind": "value", "trace_id": trace, "content_id": content_id, "encoding": encoding, "value": text}


def handle(of, **fields):
    return {
        "state": "present",
        "content_id": of["content_id"],
        "encoding": of["encoding"],
        "size_bytes": 7,
    } | fields


def closing(trace=TRACE, **fields):
    return {"kind": "trace-close", "trace_id": trace, "records_lost": 0, "truncated": False} | fields


class Served:
    """A server on a free port, its clock and a client."""

    def __init__(self, data_dir, describe_collector=None, now=1_800_000_000.0, **settings):
        self.now = now
        settings = ServerSettings(**{"listen": Address("127.0.0.1", 0)} | settings)
        self.server = LocalServer(settings, data_dir, describe_collector, lambda: self.now)
        self.http = httpx.Client(base_url=self.server.url, trust_env=False, timeout=60)

    def post(self, body, **headers):
        return self.http.post("/v1/records", content=body, headers=JSON | headers)

    def offer(self, *records):
        return self.post(json.dumps(records)).raise_for_status().json()

    def send(self, *records):
        assert self.offer(*records) == {"accepted": len(records), "rejected": []}

    def get(self, route, **query):
        return self.http.get(route, params=query).raise_for_status().json()

    def graph(self, trace=TRACE, **query):
        return self.get(f"/v1/traces/{trace}", **query)

    def listed(self, **query):
        return [int(summary["trace_id"], 16) for summary in self.get("/v1/traces", **query)["traces"]]

    def stop(self):
        self.http.close()
        self.server.stop()


@pytest.fixture(name="serve")
def serve_fixture(tmp_path):
    started = []

    def serve(**options):
        started.append(Served(tmp_path, **options))
        return started[-1]

    yield serve
    for served in started:
        served.stop()


@pytest.fixture(name="served")
def served_fixture(serve):
    return serve()
