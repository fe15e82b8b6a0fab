"""A failing server loses nothing, and records at fault are found, kept and counted."""

import contextlib
import json
import logging
import threading

import pytest

from support.backend import RESET, Answer, RecordingBackend
from support.graphs import graphs_of
from support.otlp import TRACE_ID, request, span
from support.ports import held_port

PAGE = b"<html><body>Sign in</body></html>"
FAULTS = {
    "reset": (RESET, "Error"),
    "429": (Answer(429), "answered 429"),
    "500": (Answer(500, b"it broke"), "answered 500; it broke"),
    "502": (Answer(502, PAGE), "answered 502; a web page"),
    "503": (Answer(503), "answered 503"),
    "401": (Answer(401), "check the API key"),
    "403": (Answer(403), "its permissions"),
    "404": (Answer(404), "check the endpoint's path"),
    "redirect": (Answer(307, headers={"Location": "/login"}), "a redirect to /login"),
    "page": (Answer(200, PAGE), "a web page that is not a receipt"),
    "400 page": (Answer(400, PAGE), "answered 400; a web page"),
    "error": (Answer(200, b'{"ok": false}'), 'with an error: {"ok": false}'),
    "text": (Answer(200, b"Please sign in"), "something that is not a receipt"),
    "400": (Answer(400), "whatever is sent"),
    "413": (Answer(413), "whatever is sent"),
}


def place(collector, *spans):
    collector.offer(*spans)
    collector.advance(100)


def roots(numbers, **fields):
    return [span(1, trace=number, **fields) for number in numbers]


def fail(collector, times):
    dispatcher = collector.pipeline.dispatcher
    assert dispatcher.wait_until(lambda: dispatcher.failures >= times, 60)


def refusing(name, status):
    return lambda records, _: any(record.get("name") == name for record in records) and Answer(status, b"no")


def kept(collector, name="rejected.jsonl"):
    return [json.loads(line) for line in (collector.directory / name).read_text().splitlines()]


def assert_whole(collector, backend, graphs):
    collector.deliver()
    assert [(len(graph.steps), graph.lost) for graph in backend.graphs().values()] == [(1, 0)] * graphs
    assert collector.counters.records.delivered == collector.counters.records.queued


@pytest.mark.parametrize("has_worked", [False, True])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_loses_nothing_and_is_logged_once(bench, backend, caplog, fault, has_worked):
    caplog.set_level(logging.INFO, "otel_bridge")
    answer, why = FAULTS[fault]
    collector = bench(max_backoff="2ms")
    if has_worked:
        place(collector, *roots([9]))
        collector.deliver()
    backend.fault = lambda *_: answer
    place(collector, *roots([1, 2, 3]))
    fail(collector, 5)
    backend.fault = None
    assert_whole(collector, backend, 3 + has_worked)
    [warning] = [record.message for record in caplog.records if record.levelno >= logging.WARNING]
    assert warning.startswith(f"records are waiting for {backend.url}") and why in warning
    assert caplog.text.count("is taking records again") == 1


@pytest.mark.parametrize("status", [400, 413])
def test_a_server_that_takes_only_an_empty_batch_loses_nothing(bench, backend, status):
    backend.fault = lambda records, _: records and Answer(status)
    collector = bench()
    place(collector, *roots([1, 2]))
    fail(collector, 3)
    backend.fault = None
    assert_whole(collector, backend, 2)


def test_a_server_that_is_down_loses_nothing(bench, caplog):
    with held_port() as port:
        collector = bench(endpoint=f"http://127.0.0.1:{port}")
        place(collector, span(1))
        fail(collector, 3)
        assert caplog.text.count("cannot connect") == 1
        with contextlib.closing(RecordingBackend(port)) as backend:
            assert_whole(collector, backend, 1)


def test_a_server_slower_than_the_timeout_gets_the_same_records_again(bench, backend, caplog):
    released = threading.Event()
    backend.fault = lambda *_: not released.wait()
    collector = bench(timeout="0.2")
    place(collector, span(1))
    fail(collector, 1)
    released.set()
    assert_whole(collector, backend, 1)
    assert "Timeout" in caplog.text


def test_records_wait_for_a_server_that_lacks_our_version(bench, backend, caplog):
    backend.capabilities = backend_error = Answer(503)
    backend.fault = lambda *_: backend_error
    collector = bench()
    place(collector, span(1))
    fail(collector, 1)
    backend.capabilities = Answer(200, b'{"limits": {"record_format_versions": [1]}}')
    dispatcher = collector.pipeline.dispatcher
    assert dispatcher.wait_until(lambda: "format versions [1]" in dispatcher.trouble, 60)
    backend.fault = None
    backend.capabilities = Answer(200, b'{"limits": {"record_format_versions": [1, 2]}}')
    assert_whole(collector, backend, 1)


@pytest.mark.parametrize("answer", [Answer(404), Answer(200, PAGE), Answer(500), RESET])
def test_unreadable_capabilities_do_not_stop_delivery(bench, backend, answer):
    backend.capabilities = answer
    collector = bench()
    place(collector, span(1))
    assert_whole(collector, backend, 1)


def test_five_spans_of_a_mebibyte_are_accepted_and_sent_in_batches_bounded_by_bytes(bench, backend):
    collector = bench(settle=0).serve()
    texts = [str(number) * (2**20 - 100) for number in range(5)]
    spans = [span(n, n > 1, attributes={"text": text, "pad": "x" * 50}) for n, text in enumerate(texts, 1)]
    assert not collector.send_grpc(request(*spans)).HasField("partial_success")
    graph = backend.graph()
    assert [graph.slot(f"s{n}", "input")["text"] for n in range(1, 6)] == texts
    assert max(post["size"] for post in backend.posts) <= 4 << 20


def test_batches_are_bounded_by_count(bench, backend):
    collector = bench(max_batch_records=7)
    place(collector, span(1), *(span(n, 1) for n in range(2, 30)))
    assert len(backend.graph().steps) == 29
    assert max(post["records"] for post in backend.posts) <= 7


def test_a_413_splits_the_batch(bench, backend):
    backend.fault = lambda _, headers: int(headers["Content-Length"]) > 5000 and Answer(413)
    collector = bench()
    place(collector, *roots(range(1, 41)))
    assert_whole(collector, backend, 40)


def test_a_record_too_large_even_alone_is_rejected_and_counted(bench, backend):
    backend.fault = lambda _, headers: int(headers["Content-Length"]) > 5000 and Answer(413)
    collector = bench()
    place(collector, span(1, attributes={"text": "x" * 6000}))
    assert (backend.graph().outline(), backend.graph().lost) == (["0 s1"], 1)
    assert [(entry["code"], entry["record"]["kind"]) for entry in kept(collector)] == [("too_large", "value")]


def test_a_400_is_narrowed_to_the_records_at_fault(bench, backend):
    backend.fault = refusing("bad", 400)
    collector = bench()
    children = [span(n, 1, "bad" if n in (7, 20) else None) for n in range(2, 30)]
    place(collector, span(1), *children, *roots([1, 2]))
    graphs = backend.graphs(closed=3)
    assert sorted((len(graph.steps), graph.lost) for graph in graphs.values()) == [(1, 0), (1, 0), (27, 2)]
    found = [(entry["code"], entry["message"], entry["record"]["name"]) for entry in kept(collector)]
    assert found == [("bad_request", "it answered 400; no", "bad")] * 2


def test_a_400_is_narrowed_even_when_the_first_record_ever_sent_is_at_fault(bench, backend):
    backend.fault = lambda records, _: any(r["kind"] == "trace-open" for r in records) and Answer(400)
    place(bench(), span(1))
    assert (backend.graph().outline(), backend.graph().lost) == (["0 s1"], 1)


def test_narrowing_under_a_rate_limit_holds_up_no_other_graph(bench, backend):
    refuses = refusing("bad", 400)
    backend.fault = lambda *post: Answer(429) if len(backend.posts) % 5 == 4 else refuses(*post)
    place(bench(max_backoff="2ms"), span(1, name="bad", trace=1), *roots(range(2, 30)))
    backend.graphs(closed=28)


def test_rejected_records_are_kept_with_their_reasons_and_counted_across_a_restart(bench, backend, caplog):
    backend.rejects = lambda record: record.get("name") == "s2"
    collector = bench()
    place(collector, span(1), span(2, 1), span(4, 3))
    collector.deliver()
    collector.restart()
    collector.advance(1000)
    assert backend.graph().lost == 2
    [entry] = kept(collector)
    assert (entry["code"], entry["message"], entry["record"]["name"]) == ("invalid_record", "unwanted", "s2")
    assert collector.counters.records.rejected == 1 and "1 records lost" in caplog.text


@pytest.mark.parametrize("status", [500, 403])
def test_a_graph_that_always_fails_holds_up_no_other_and_is_kept(bench, backend, status):
    backend.fault = refusing("bad", status)
    collector = bench()
    place(collector, span(1, name="bad"), *roots(range(1, 40)))
    assert TRACE_ID not in backend.graphs(closed=39)
    place(collector, *roots([50]))
    backend.graphs(closed=40)
    backend.fault = None
    assert_whole(collector, backend, 41)


def test_several_requests_are_in_flight_up_to_the_limit(bench, backend):
    together, lock, running, peaks = threading.Event(), threading.Lock(), [], []

    def hold(*_):
        with lock:
            running.append(None)
            peaks.append(len(running))
            if len(running) == 4:
                together.set()
        together.wait(60)
        running.pop()

    backend.fault = hold
    collector = bench(max_in_flight=4, max_batch_records=3)
    place(collector, *roots(range(1, 21)))
    assert_whole(collector, backend, 20)
    assert max(peaks) == 4
    for graph_id in graphs_of(backend.records):
        kinds = [record["kind"] for record in backend.records if record["trace_id"] == graph_id]
        assert kinds == ["trace-open", "value", "step", "trace-close"]


def test_gzip_is_used_only_when_asked_for(bench, backend, tmp_path):
    for number, compression in enumerate(("none", "gzip"), 1):
        place(bench(tmp_path / compression, compression=compression), *roots([number]))
        backend.graphs(closed=number)
    assert [post["headers"]["Content-Encoding"] for post in backend.posts] == [None, None, "gzip", "gzip"]
