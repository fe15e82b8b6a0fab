"""Wrote the files of this folder. It runs only against commit b8b5e09, whose modules it imports."""

import atexit
import base64
import gzip
import json
import socket
import sys
import tempfile
from pathlib import Path

import httpx

HERE = Path(__file__).resolve().parent
MORE_ROUTES = []
sys.path[:0] = [str(Path.cwd()), str(HERE.parent)]

import calls  # noqa: E402
import surface  # noqa: E402
from collector.otlp.intake import LOG_RECORDS, TRACES  # noqa: E402
from tests.support.backend import Answer, RecordingBackend  # noqa: E402
from tests.support.engine import Bench  # noqa: E402
from tests.support.otlp import log, request, span  # noqa: E402
from tests.support.program import ANY_PORTS, REPOSITORY, Program, environment  # noqa: E402
from tests.support.waiting import eventually  # noqa: E402

import otel_bridge  # noqa: E402
from collector.cli import COMMANDS  # noqa: E402
from collector.kafka.batch import Batch, Message  # noqa: E402
from collector.kafka.claims import Position  # noqa: E402
from collector.kafka.staging import Staged, Staging  # noqa: E402
from otel_bridge import configuration  # noqa: E402
from otel_bridge.sdk.pipeline import Options  # noqa: E402


def save(name, content):
    (HERE / name).write_bytes(gzip.compress(content, mtime=0) if name.endswith(".gz") else content)


def save_json(name, value):
    save(name, json.dumps(value, indent=1).encode() + b"\n")


def root(trace, name="job"):
    return span(1, 0, name, 0, 9000, trace=trace)


def fetch(trace, number, path, outcome, start=None):
    attributes, failed = calls.get(path) | outcome, "error.type" in outcome
    return span(number, 1, "GET", start, None, attributes, failed=failed, trace=trace, kind=calls.CLIENT)


def pending(trace, number, parent, name, start, attributes=None, **fields):
    """Logfire's notice that span `number` has started."""
    marks = {"logfire.span_type": "pending_span", "logfire.pending_parent_id": f"{parent:016x}"}
    return span(0xF00 + number, number, name, start, start, marks | (attributes or {}), trace=trace, **fields)


def write_ledgers(bench):
    for call in calls.CALLS.values():
        attributes, trace = call.request | call.failure, call.trace
        failure = span(2, 1, call.name, 100, 150, attributes, failed=True, trace=trace, kind=call.kind)
        bench.offer(root(trace), failure)
    trace = calls.MANY_FAILURES
    bench.offer(root(trace), *(fetch(trace, 2 + n, f"/items/{n}", calls.UNAVAILABLE) for n in range(36)))
    bench.offer(root(calls.OTHER_REQUEST), fetch(calls.OTHER_REQUEST, 2, "/a", calls.UNAVAILABLE))
    trace = calls.SUCCEEDED
    bench.offer(root(trace), fetch(trace, 2, "/a", calls.UNAVAILABLE), fetch(trace, 3, "/a", calls.OK, 500))
    trace = calls.REDIRECTED
    moved = {"http.response.status_code": 302, "http.request.resend_count": 0}
    bench.offer(root(trace), fetch(trace, 2, "/old", moved))
    trace, again = calls.RESENT_TWICE, calls.UNAVAILABLE | {"http.request.resend_count": 1}
    bench.offer(root(trace), fetch(trace, 2, "/a", calls.UNAVAILABLE), fetch(trace, 3, "/a", again, 500))

    bench.offer(root(calls.PLACEHOLDER), span(3, 2, "child", trace=calls.PLACEHOLDER))
    trace, key = calls.RUNNING, {"otel_bridge.retry_key": "order-7"}
    bench.offer(
        pending(trace, 1, 0, "agent", 0),
        span(2, 1, "charge", 100, 150, key | calls.TIMEOUT, failed=True, trace=trace),
        pending(trace, 3, 1, "charge", 1000, key),
        span(4, 1, "note", 50, 50, {"logfire.span_type": "log"}, trace=trace),
    )
    trace = calls.FILTERED
    bench.offer(root(trace), pending(trace, 2, 1, "noise", 20), span(3, 1, "noise", trace=trace))
    bench.offer(log(3, "of a filtered span", trace=trace), signal=LOG_RECORDS)
    bench.offer(root(calls.DROPPED, "health"), span(2, 1, trace=calls.DROPPED))

    # What follows is for the counters.
    trace = calls.OVERSIZED
    bench.offer(*(span(n, 1, "noise", trace=trace) for n in range(2, 45)), root(trace))
    bench.offer(*[root(calls.CALLS["get"].trace)] * 4, span(1, trace=0), span(2, trace=0))
    bench.offer(*[log(1, "said twice", trace=calls.OVERSIZED)] * 2, log(0, "no span"), signal=LOG_RECORDS)
    bench.advance(700)
    bench.offer(log(1, "late", trace=calls.OVERSIZED), signal=LOG_RECORDS)
    bench.advance(1)


def write_kafka(bench):
    """Admits one batch, and leaves one of each signal staged."""
    staging = Staging(bench.engine)

    def stage(topic, signal, position, *messages):
        batch = Batch(topic, 3, signal.number, position.offset)
        for offset, (key, value) in enumerate(messages, position.offset):
            batch.add(Message(offset, 0.0, key, value), 1 << 20, 1 << 20)
        claims = position.claimed(staging.owner, position.offset).claims
        staging.stage([Staged(batch, claims[-1])])
        return batch.partition, Position(batch.end, claims)

    earlier = Position(-1).claimed("0123456789abcdef", 0)._replace(offset=40)
    at, done = stage("otlp_spans", TRACES, earlier, (b"", request(root(calls.FROM_KAFKA))), (b"", b"\xff"))
    staging.settle({at: done}, is_final=False)
    trace = calls.STAGED
    key, children = f"{trace:032x}".encode(), (span(n, 1, trace=trace) for n in (2, 3))
    messages = [(key, request(root(trace))), (key, request(span(9, trace=0))), (b"", request(*children))]
    staged = [
        stage("otlp_spans", TRACES, done, *messages, (key, b"not OTLP")),
        stage("otlp_logs", LOG_RECORDS, Position(7), (key, request(log(2, "staged", trace=trace)))),
    ]
    commits = {
        p.topic: {"partition": p.number, "offset": c.offset, "metadata": c.metadata} for p, c in staged
    }
    save_json("kafka.json", {"owner": staging.owner, "commits": commits})


def write_outbox(bench, backend):
    trace = calls.CLOSE_PENDING
    backend.rejects = lambda record: record.get("name") == "unwanted"
    bench.offer(pending(trace, 1, 0, "job", 0), *(span(n, 1, "unwanted", trace=trace) for n in (2, 3)))
    bench.advance(1)
    bench.deliver()

    backend.fault = lambda records, _: Answer(503) if records[-1]["kind"] == "trace-close" else None
    bench.offer(root(calls.CLOSE_BUILT))
    bench.advance(1)
    eventually(lambda: [label.records for label in bench.engine.outbox.labels(0, 9)] == [1])

    backend.fault = lambda *_: Answer(503)
    bench.offer(root(trace), span(5, 4, "orphan", trace=trace))
    text = {"input.value": 'Zoë said "hi"\n\u2028☃', "ratio": 1e-7}
    bench.offer(root(calls.UNSENT), span(2, 1, "greet ☃", attributes=text, trace=calls.UNSENT))
    bench.offer(span(2, 1, "late", trace=calls.FROM_KAFKA))
    bench.advance(700)
    outbox = bench.engine.outbox
    save("outbox.jsonl.gz", outbox.read(outbox.labels(0, 1000)))


def write_waiting(bench):
    trace = calls.WAITS_FOR_ROOT
    bench.offer(span(2, 1, trace=trace), span(3, 2, trace=trace))
    bench.offer(log(1, "of the root", trace=trace), log(3, "of a child", trace=trace), signal=LOG_RECORDS)
    bench.advance(1)
    trace = calls.WAITS_FOR_SILENCE
    bench.offer(root(trace), span(2, 1, attributes={"order.id": 7}, trace=trace))
    bench.offer(log(2, "in stock", 21, trace=trace), signal=LOG_RECORDS)


def write_collector(directory):
    backend = RecordingBackend()
    filters = {"filter_names": ["noise"], "drop_traces": ["health"], "max_trace_spans": 40}
    bench = Bench(directory, backend.url, settle=0.5, **filters)
    write_kafka(bench)
    write_ledgers(bench)
    write_outbox(bench, backend)
    write_waiting(bench)
    bench.stop()
    save("collector.db.gz", (directory / "collector.db").read_bytes())
    save("delivered.jsonl.gz", "".join(json.dumps(record) + "\n" for record in backend.records).encode())

    with socket.create_server(("127.0.0.1", 0)) as silent:
        flags = "--endpoint", backend.url, "--kafka", f"127.0.0.1:{silent.getsockname()[1]}"
        program = Program("collect", *ANY_PORTS, "--data-dir", directory, "--settle", "1h", *flags)
        save("metrics.txt", "".join(ours(program.get("/metrics").text)).encode())
        program.kill()
    return backend.records


def ours(metrics):
    return (line for line in metrics.splitlines(True) if "otel_bridge_" in line and "# HELP" not in line)


def write_records(directory, records):
    program = Program("serve", "--listen", "127.0.0.1:0", "--data-dir", directory)
    atexit.register(program.kill)
    with httpx.Client(base_url=program.server_url, trust_env=False) as client:
        for start in range(0, len(records), 50):
            assert not client.post("/v1/records", json=records[start : start + 50]).json()["rejected"]
        routes = ["/v1/capabilities", "/v1/services", "/v1/status", "/v1/traces", *MORE_ROUTES]
        filters = "name=AGE service=app service=none status=in_flight has_retries=true has_errors=false"
        filters += f" has_loss=true otel_trace_id={calls.RUNNING:032x} limit=3"
        routes += [f"/v1/traces?{query}" for query in filters.split()]
        routes.append("/v1/traces?limit=3&cursor=" + client.get(routes[-1]).json()["next"])
        for graph in client.get("/v1/traces").json()["traces"]:
            route = f"/v1/traces/{graph['trace_id']}"
            routes += [route, f"{route}?since={graph['revision'] - 1}"]
        for step in records:
            if step["kind"] == "step" and int(step["trace_id"], 16) != calls.MANY_FAILURES:
                path = base64.b32encode(bytes.fromhex(step["path"])).decode().rstrip("=")
                route = f"/v1/traces/{step['trace_id']}/steps/{path}/attempts/{step['attempt']}/slots/"
                routes += [route + slot for slot in step["slots"]]
        save_json("replies.json.gz", {route: client.get(route).raise_for_status().json() for route in routes})
    assert program.stop() == 0
    save("records.db.gz", (directory / "records.db").read_bytes())


def refused_text(field):
    """What the setting's variable cannot hold; None if it takes any text."""
    for text in ("\x01", '[""]'):
        try:
            configuration.parse_field(field, text, "")
        except configuration.SettingError:
            return text
    return None


def write_surface():
    of_library = configuration.fields(*Options.__annotations__.values())
    of_program = configuration.fields(*COMMANDS["collect"].SETTINGS, sys.modules["collector.cli"].LogSettings)
    classes = {name: surface.signatures_of(getattr(otel_bridge, name)) for name in otel_bridge.__all__}
    offered = {
        "commands": surface.flags_of(list(COMMANDS), environment()),
        "program_settings": {field.name: refused_text(field) for field in of_program},
        "library_settings": {field.name: refused_text(field) for field in of_library},
        "library_only_defaults": {f.name: f.default for f in of_library if f not in of_program},
        "classes": classes,
        "chart": surface.chart_values(REPOSITORY),
    }
    save_json("surface.json", offered)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_records(Path(scratch, "local"), write_collector(Path(scratch, "collector")))
    write_surface()
