"""Each stated limit gives a clear refusal, and the next request succeeds."""

import gzip
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest
from google.rpc import status_pb2

from collector.otlp.requests import MAX_ITEMS, MAX_SCOPES, TRACES, split
from collector.pipeline import engine
from collector.pipeline.backpressure import Busy
from support.otlp import request, span
from support.oversized import export_gzipped, field, gzip_bomb, nested_json, nested_protobuf
from support.stalled import stalled_grpc, stalled_http
from support.waiting import eventually

GZIP, JSON = {"Content-Encoding": "gzip"}, {"Content-Type": "application/json"}
PLAIN = request(span(1))
LIMIT = 100_000


def of_size(size):
    return next(
        body
        for padding in range(size - 200, size)
        if len(body := request(span(1, attributes={"text": "x" * padding}))) == size
    )


def why(reply):
    is_json = "json" in reply.headers["Content-Type"]
    return reply.status_code, reply.json()["message"] if is_json else status_pb2.Status.FromString(
        reply.content
    ).message


def grpc_code(collector, body, **options):
    try:
        collector.send_grpc(body, **options)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def assert_goes_on(collector):
    assert (collector.post(PLAIN).status_code, grpc_code(collector, PLAIN)) == (200, "OK")


@pytest.mark.parametrize("form", ["plain", "chunked", "gzip"])
def test_http_takes_max_request_and_not_a_byte_more(bench, form):
    collector = bench(max_request=LIMIT).serve()

    def post(body):
        if form == "gzip":
            return collector.post(gzip.compress(body), headers=GZIP)
        return collector.post(iter([body[:500], body[500:]]) if form == "chunked" else body)

    assert why(post(of_size(LIMIT + 1))) == (413, "the request is larger than max-request, 100,000 bytes")
    assert post(of_size(LIMIT)).status_code == 200


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_grpc_takes_max_request_and_refuses_more_without_inviting_a_retry(bench, compression):
    collector = bench(max_request=LIMIT).serve()
    with pytest.raises(grpc.RpcError) as refusal:
        collector.send_grpc(of_size(LIMIT + 1), compression=compression)
    assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert not refusal.value.trailing_metadata()
    assert grpc_code(collector, of_size(LIMIT), compression=compression) == "OK"


def test_a_gzip_bomb_is_refused_before_its_end_is_reached(bench):
    collector = bench(max_request="1MiB").serve()
    # Were it inflated whole, its wrong checksum would be the complaint.
    bomb = gzip_bomb(64)[:-8] + bytes(8)
    assert collector.post(bomb, headers=GZIP).status_code == 413
    assert export_gzipped(collector.grpc_address, bomb) == grpc.StatusCode.RESOURCE_EXHAUSTED.value[0]
    assert export_gzipped(collector.grpc_address, gzip.compress(PLAIN)) == 0
    assert_goes_on(collector)


@pytest.mark.parametrize("depth", [40, 10_000])
def test_deep_nesting_is_refused(bench, depth):
    collector = bench().serve()
    status, message = why(collector.post(nested_protobuf(depth)))
    assert status == 400 and "more than 30 deep" in message
    assert grpc_code(collector, nested_protobuf(depth)) == "INVALID_ARGUMENT"
    assert why(collector.post(nested_json(depth), headers=JSON)) == (413, "a value nests more than 30 deep")
    assert_goes_on(collector)


@pytest.mark.parametrize(
    ("body", "headers"), [(nested_protobuf(30), None), (nested_json(30), JSON)], ids=["protobuf", "JSON"]
)
def test_thirty_levels_are_kept(bench, backend, body, headers):
    assert bench(settle=0).serve().post(body, headers=headers).status_code == 200
    graph = backend.graph()
    value = graph.slot(next(iter(graph.steps.values())), "input")["deep"]
    for _ in range(30):
        value = value["k"]
    assert value == "core"


def many_traces_under_a_large_resource():
    return request(*(span(1, trace=n) for n in range(1, 300)), resource={"text": "x" * (1 << 20)})


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: field(1, field(2, field(2, b"") * (MAX_ITEMS + 1))), "1,000,000 spans"),
        (lambda: field(1, b"") * (MAX_SCOPES + 1), "resources or scopes"),
        (lambda: field(1, field(2, b"") * (MAX_SCOPES + 1)), "resources or scopes"),
        (many_traces_under_a_large_resource, "once for each of its traces"),
    ],
)
def test_a_small_request_cannot_ask_for_unbounded_work(bench, make, cause):
    collector = bench().serve()
    status, message = why(collector.post(make()))
    assert status == 413 and cause in message
    assert_goes_on(collector)


def test_spans_over_a_traces_limit_are_refused_and_counted_in_its_graph(bench, backend):
    collector = bench(max_trace_spans=5)
    assert collector.offer(*(span(n, 1) for n in range(2, 6))).rejected == 0
    receipt = collector.offer(*(span(n, 1) for n in range(6, 10)), span(1), span(1, trace=7))
    assert receipt == (3, "3 refused: too many spans of their trace are waiting")
    collector.advance(10)
    graphs = backend.graphs(closed=2).values()
    assert sorted((len(graph.steps), graph.lost) for graph in graphs) == [(1, 0), (6, 3)]
    assert collector.counters.spans.lost["trace_too_large"] == 3


def test_requests_over_the_concurrent_limit_are_asked_to_retry(bench):
    collector = bench(max_concurrent_requests=2).serve()
    with stalled_http(collector), stalled_grpc(collector):
        eventually(lambda: collector.handler.capacities[""].requests == 2)
        assert why(collector.post(PLAIN)) == (503, "more than 2 requests are under way")
        assert grpc_code(collector, PLAIN) == "UNAVAILABLE"
        assert collector.get("/healthz").status_code == 200
    eventually(lambda: collector.handler.capacities[""].requests == 0)
    assert_goes_on(collector)


@pytest.mark.parametrize("stalled", [stalled_http, stalled_grpc])
def test_a_sender_that_stalls_loses_its_place(bench, stalled):
    collector = bench(max_concurrent_requests=1).serve(body_seconds=0.2)
    with stalled(collector) as was_told_to_retry:
        assert was_told_to_retry()
        eventually(lambda: collector.post(PLAIN).status_code == 200)


def test_large_requests_share_a_bound_on_memory(bench):
    handler, size = bench().serve().handler, 64 << 20
    with handler.accept("http", {}) as first, handler.accept("grpc", {}) as second:
        first.reservation.hold(size)
        second.reservation.hold(size)
        with pytest.raises(Busy, match="large requests"), handler.accept("http", {}) as third:
            third.reservation.hold(1)
    with handler.accept("http", {}) as fourth:
        fourth.reservation.hold(size)


def test_requests_that_wait_together_share_a_commit(bench):
    collector, statements = bench().serve(running=False), []
    with collector.pipeline.store.locked():
        collector.pipeline.store._database.connection.set_trace_callback(statements.append)
    with ThreadPoolExecutor(8) as pool:
        replies = [pool.submit(collector.post, request(span(1, trace=n))) for n in range(1, 9)]
        eventually(lambda: len(collector.pipeline.requests) == 8)
        assert not any(reply.done() for reply in replies)
        collector.advance(0)
    assert [reply.result().status_code for reply in replies] == [200] * 8
    assert (
        sum(
            statement.startswith("INSERT INTO chunks")
            for statement in statements[: statements.index("COMMIT")]
        )
        == 8
    )


def test_a_run_of_small_commits_puts_off_measuring_and_placing_but_not_for_long(bench, monkeypatch):
    collector, moment = bench(), [1.0]
    pipeline = collector.pipeline
    monkeypatch.setattr(engine, "time", SimpleNamespace(monotonic=lambda: moment[0]))

    def placed_after(trace, size=0):
        """Each earlier trace is due by now."""
        collector.now += 10
        pipeline.requests.submit(split(TRACES, request(span(1, trace=trace, attributes={"a": "x" * size}))))
        pipeline.engine.step(in_loop=True)
        return collector.counters.spans.placed

    assert [placed_after(trace) for trace in (1, 2, 3)] == [0, 0, 0]
    moment[0] += 0.1
    assert [placed_after(4), placed_after(5)] == [3, 3]
    assert placed_after(6, pipeline.store.budget.unmeasured) == 5
    assert pipeline.backpressure.used == pipeline.store.used_bytes()
