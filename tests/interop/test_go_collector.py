"""The Go Collector's OTLP exporters, given only an address: gzip, queue and retries are its defaults."""

import contextlib
import itertools
import random
import time

import pytest

from collector.otlp.requests import LOG_RECORDS
from support.backend import Answer
from support.go_collector import GoCollector, forwarding, needs_go_collector
from support.otlp import log, request, span

pytestmark = [needs_go_collector, pytest.mark.parametrize("transport", ["grpc", "http"])]

RETRYING = "Will retry the request"


@pytest.fixture
def relay_to(transport, tmp_path):
    with contextlib.ExitStack() as running:

        def start(bridge):
            exporter = {
                "grpc": {"endpoint": bridge.grpc_address, "tls": {"insecure": True}},
                "http": {"endpoint": bridge.http_url},
            }[transport]
            config = forwarding({f"otlp_{transport}": exporter})
            return running.enter_context(GoCollector(config, tmp_path / "otelcol"))

        yield start


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, "the collector did not get what was expected"
        time.sleep(0.05)


def wait_for_count(bridge, metric, count):
    wait_until(lambda: bridge.metrics()[metric] >= count)


def bodies(graph, name):
    return [entry["body"] for entry in graph.slot(name, "logs") if entry["type"] == "log"]


def assert_nothing_lost(bridge, relay, graphs):
    assert all(graph.lost == 0 for graph in graphs.values())
    assert not {name for name, count in bridge.metrics().items() if "_lost_" in name and count}
    assert "Dropping data" not in relay.log


def test_spans_and_log_records_become_a_graph(collect, relay_to, backend, transport):
    bridge = collect()
    relay = relay_to(bridge)
    call = {"http.request.method": "GET", "url.full": "http://stock.test/7"}

    # The queue has several consumers, so only waiting keeps the log record ahead of its span.
    relay.send_grpc(request(log(1, "stock is low")), LOG_RECORDS)
    wait_for_count(bridge, "logs_received_total", 1)
    spans = (
        span(1, name="checkout", end=100, attributes={"order.id": "Zoë-7"}),
        span(2, 1, "GET", attributes=call, failed=True),
        span(3, 1, "GET", attributes=call | {"http.request.resend_count": 1}),
    )
    relay.post(request(*spans)).raise_for_status()

    graph = backend.graph()
    assert graph.outline() == ["0 checkout", "0.0 GET", "0.0 GET #1"]
    assert graph.slot("checkout", "input") == {"order.id": "Zoë-7"}
    assert bodies(graph, "checkout") == ["stock is low"]
    assert bridge.metrics()[f"requests_total.accepted.{transport}"] == 2
    assert_nothing_lost(bridge, relay, backend.graphs())


def test_what_is_sent_while_the_collector_is_dead_arrives_after_its_restart(collect, relay_to, backend):
    bridge = collect()
    relay = relay_to(bridge)
    relay.send_grpc(request(span(2, 1, "before")))
    wait_for_count(bridge, "spans_received_total", 1)

    bridge.kill()
    relay.send_grpc(request(span(3, 1, "during")))
    relay.send_grpc(request(log(3, "nobody listens")), LOG_RECORDS)
    wait_until(lambda: relay.log.count(RETRYING) >= 2)
    bridge = collect("--grpc", bridge.grpc_address, "--http", bridge.http_url.removeprefix("http://"))
    wait_for_count(bridge, "spans_received_total", 2)
    wait_for_count(bridge, "logs_received_total", 1)
    relay.send_grpc(request(span(1, name="root", end=100), span(4, 1, "after")))

    graph = backend.graph()
    assert graph.outline() == ["0 root", "0.0 before", "0.1 during", "0.2 after"]
    assert bodies(graph, "during") == ["nobody listens"]
    assert_nothing_lost(bridge, relay, backend.graphs())


def test_what_a_full_collector_refuses_is_sent_again(collect, relay_to, backend, transport):
    backend.fault = lambda records, headers: Answer(503)
    bridge = collect("--max-disk", "1MiB")
    relay = relay_to(bridge)
    accepted, refused = (f"requests_total.{outcome}.{transport}" for outcome in ("accepted", "retry"))

    sent = {}
    for trace in itertools.count(1):
        assert trace < 100, "the collector never refused"
        # Random, so that compression cannot make room.
        sent[f"{trace:032x}"] = padding = {"padding": random.Random(trace).randbytes(15_000).hex()}
        relay.send_grpc(request(span(1, attributes=padding, trace=trace), span(2, 1, trace=trace)))
        wait_until(lambda: (now := bridge.metrics())[refused] or now[accepted] == len(sent))
        if bridge.metrics()[refused]:
            break
    relay.send_grpc(request(log(1, "no room", trace=100)), LOG_RECORDS)
    wait_until(lambda: relay.log.count(RETRYING) >= 2)
    backend.fault = None
    wait_for_count(bridge, "logs_received_total", 1)
    relay.send_grpc(request(span(1, trace=100)))

    graphs = backend.graphs(closed=len(sent) + 1)
    for trace_id, padding in sent.items():
        assert graphs[trace_id].outline() == ["0 s1", "0.0 s2"]
        assert graphs[trace_id].slot("s1", "input") == padding
    assert bodies(graphs[f"{100:032x}"], "s1") == ["no room"]
    assert_nothing_lost(bridge, relay, graphs)
