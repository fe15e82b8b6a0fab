"""Health, readiness, metrics whose counters balance, and the log's formats."""

import json
import random
import re
import time

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from collector.otlp.requests import LOG_RECORDS, TRACES
from support.backend import Answer
from support.otlp import log, request, span
from support.program import REPOSITORY

STATUSES = health_pb2.HealthCheckResponse


def total(metrics, prefix):
    return sum(value for name, value in metrics.items() if name.startswith(prefix))


def assert_balanced(metrics):
    assert min(metrics.values()) >= 0
    for subject in ("spans", "logs"):
        fates = ("placed", "waiting", "duplicate", "filtered", "lost")
        assert metrics[f"{subject}_received_total"] == sum(total(metrics, f"{subject}_{f}") for f in fates)
    fates = ("delivered", "waiting", "rejected")
    assert metrics["records_queued_total"] == sum(total(metrics, f"records_{fate}") for fate in fates)


def test_health_and_readiness_follow_the_engine_over_http_and_grpc(bench):
    collector = bench().serve()
    with grpc.insecure_channel(collector.grpc_address) as channel:
        health = health_pb2_grpc.HealthStub(channel)

        def states():
            services = "", TRACES.service, LOG_RECORDS.service
            [status] = {health.Check(health_pb2.HealthCheckRequest(service=s)).status for s in services}
            return collector.get("/healthz").status_code, collector.get("/readyz").status_code, status

        watch = health.Watch(health_pb2.HealthCheckRequest(), timeout=60)
        assert next(watch).status == STATUSES.SERVING
        assert states() == (200, 200, STATUSES.SERVING)
        collector.pipeline.engine.stop()
        assert next(watch).status == STATUSES.NOT_SERVING
        assert states() == (503, 503, STATUSES.NOT_SERVING)
        watch.cancel()


def test_every_fate_is_counted_under_its_reason(bench, backend):
    backend.rejects = lambda record: record.get("name") == "s2"
    collector = bench(filter_names="noise", drop_traces="health").serve(running=False)
    collector.offer(log(2, "kept"), log(2, "kept", 1), log(0, "stray"), signal=LOG_RECORDS)
    collector.offer(span(1), span(2, 1), span(2, 1), span(3, 1, "noise"), span(0), span(2, 1, "zzz"))
    collector.offer(span(1, name="health", trace=2), span(2, 1, trace=3))
    collector.advance(10)
    collector.deliver()
    metrics = collector.metrics()
    assert {name: n for name, n in metrics.items() if n and name.startswith(("spans", "logs"))} == {
        "spans_received_total": 8,
        "spans_placed_total": 2,
        "spans_waiting": 1,
        "spans_duplicate_total": 1,
        "spans_filtered_total.span": 1,
        "spans_filtered_total.trace": 1,
        "spans_lost_total.invalid": 1,
        "spans_lost_total.conflicting_id": 1,
        "logs_received_total": 3,
        "logs_placed_total": 2,
        "logs_lost_total.no_span": 1,
    }
    assert (metrics["records_rejected_total"], metrics["records_delivered_total"]) == (
        1,
        len(backend.records),
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_counters_balance_in_every_scrape_and_no_counter_falls(bench, backend, seed):
    chance = random.Random(seed)
    backend.rejects = lambda record: record.get("name") == "s3"
    collector, before = bench(filter_names="s4", max_trace_spans=8).serve(running=False), {}
    kinds = None, None, None, {"logfire.span_type": "log"}, {"logfire.span_type": "pending_span"}
    for _ in range(25):
        numbers = [(chance.randrange(12), chance.randrange(8), chance.randint(1, 4)) for _ in range(5)]
        collector.offer(*(span(n, p, attributes=chance.choice(kinds), trace=t) for n, p, t in numbers))
        collector.offer(*(log(n, "line", trace=t) for _, n, t in numbers), signal=LOG_RECORDS)
        collector.advance(chance.choice((0, 1, 11, 700)))
        if chance.random() < 0.1:
            collector.restart()
            collector.serve(running=False)
        assert_balanced(metrics := collector.metrics())
        assert {name: n for name, n in before.items() if metrics[name] < n} == {}
        before = {name: n for name, n in metrics.items() if re.match(r"(spans|logs|records).*_total", name)}
    for _ in range(3):
        collector.advance(100_000)
    collector.deliver()
    collector.advance(100_000)
    assert_balanced(metrics := collector.metrics())
    assert total(metrics, "backlog_bytes") == metrics["spans_waiting"] == metrics["logs_waiting"] == 0


def test_the_backlog_has_bytes_and_an_age(bench, backend, monkeypatch):
    backend.fault = lambda *_: Answer(503)
    collector = bench().serve(running=False)
    collector.offer(span(1))
    assert collector.metrics()["backlog_bytes.spans"] > 0
    an_hour_ago = time.time() - 3600
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: an_hour_ago)
        collector.advance(10)
    assert collector.pipeline.dispatcher.wait_until(lambda: collector.pipeline.dispatcher.failures, 60)
    metrics = collector.metrics()
    assert metrics["backlog_bytes.spans"] == 0 < metrics["backlog_bytes.outbox"]
    assert metrics["backlog_age_seconds"] >= 3600 and metrics["deliveries_total.failed"] > 0
    backend.fault = None
    collector.deliver()
    metrics = collector.metrics()
    assert metrics["backlog_bytes.outbox"] == metrics["backlog_age_seconds"] == 0


def test_requests_are_counted_by_transport_and_outcome(bench):
    collector = bench(max_request="1KiB").serve()
    collector.send_grpc(request(span(1)))
    for body in (request(span(1)), b"\xff", bytes(2000)):
        collector.post(body)
    counted = {name for name, n in collector.metrics().items() if n == 1 and name.startswith("requests")}
    outcomes = "accepted.grpc", "accepted.http", "malformed.http", "too_large.http"
    assert counted == {f"requests_total.{outcome}" for outcome in outcomes}


def test_the_manual_names_every_metric_and_no_other(bench):
    # A metric with labels has no sample until something is counted, but it always has a TYPE line.
    served = set(re.findall(r"# TYPE otel_bridge_(\w+)", bench().serve().get("/metrics").text))
    manual = (REPOSITORY / "docs/operations.md").read_text()
    assert {name for name in served if f"`{name.replace('logs_', 'spans_')}" not in manual} == set()
    assert set(re.findall(r"otel_bridge_(\w+)", manual)) <= served


def test_a_repeated_loss_is_logged_once_a_minute_and_in_full(bench, caplog):
    collector = bench()
    for _ in range(20):
        collector.offer(span(0))
    collector.advance(60)
    assert re.findall(r"(\d+) spans lost", caplog.text) == ["1", "19"]


def test_the_log_as_json_has_an_object_on_every_line(collect):
    collector = collect("--log-format", "json")
    collector.post(request(span(0), span(1)))
    collector.post(b"\xff")
    collector.stop()
    entries = [json.loads(line) for line in collector.log.splitlines()]
    assert {tuple(entry) for entry in entries} == {("time", "level", "message")}
    assert {entry["level"] for entry in entries} == {"info", "warning"}
