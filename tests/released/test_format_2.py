"""What format 2 added: large traces, sampling, model calls, Kafka's marks and import checkpoints."""

import pytest

from collector.kafka.claims import Position
from collector.kafka.marks import Committed, Mark, read_mark
from support.fake_stores import Zipkin
from support.graphs import graphs_of
from support.kafka_in_memory import SPANS, Kafka, Member
from support.otlp import span
from tests.released import calls, importing
from tests.released.stored import FORMAT_2, graph_id
from tests.released.test_collector_db import fetch


@pytest.fixture
def upgraded(bench, tmp_path):
    return bench(FORMAT_2.restore("collector.db", tmp_path / "data", "large.db"), settle=1)


@pytest.fixture
def graphs_after(upgraded, backend):
    def place(*spans):
        upgraded.offer(*spans)
        upgraded.advance(10)
        upgraded.deliver()
        return graphs_of(FORMAT_2.read_json("large.json.gz") + backend.records)

    return place


def test_a_ledger_in_rows_knows_its_spans_paths_and_failures(graphs_after, upgraded):
    trace = calls.SPLIT
    late = fetch(trace, 5000, "/a", 31_000), span(5001, 1, trace=trace), span(5002, 3, trace=trace)
    graph = graphs_after(*late, span(7, 1, trace=trace))[graph_id(trace)]
    assert graph.outline()[:3] == ["0 job", "0.0 s3", "0.0.0 s5002"]
    assert graph.outline()[-3:] == ["0.2000 GET", "0.2000 GET #1", "0.2001 s5001"]
    assert upgraded.counters.spans.duplicate == 1


def test_indexed_spans_and_logs_are_found_by_their_root(graphs_after, upgraded):
    graph = graphs_after(span(1, trace=calls.INDEXED))[graph_id(calls.INDEXED)]
    assert (len(graph.steps), graph.lost, graph.slot("s2", "logs")[1]["body"]) == (1501, 0, "waited")
    assert (upgraded.counters.spans.waiting, upgraded.counters.logs.waiting) == (0, 0)


def test_a_dropped_trace_stays_dropped_but_for_a_late_failure(graphs_after):
    trace = calls.SAMPLED_OUT
    graphs = graphs_after(span(3, 2, trace=trace), span(4, 2, failed=True, trace=trace)).values()
    [graph] = [each for each in graphs if each.opening["tags"]["otel.trace_id"] == graph_id(trace)]
    assert (graph.outline(), graph.opening["tags"]["sampling.partial"]) == (["0 s4"], "true")


def test_tokens_that_were_counted_are_not_counted_again(graphs_after):
    trace, tokens = calls.MODEL_CALLS, {"gen_ai.usage.input_tokens": 7}
    late = span(3, 2, "inside", 20, 80, tokens, trace=trace), span(1, 0, "agent", 0, 99, tokens, trace=trace)
    graph = graphs_after(*late)[graph_id(trace)]
    assert [name for name in ("agent", "chat", "inside") if "usage" in graph.entry(name)] == ["chat"]


@pytest.mark.parametrize("has_disk", [True, False])
def test_what_the_marks_cover_is_delivered_once(has_disk, upgraded, bench, backend, tmp_path):
    kafka, traces = Kafka(), (calls.UNDELIVERED, calls.INHERITED)
    for trace in traces:
        kafka.write(SPANS, span(1, 0, "job", 0, 9000, trace=trace))
    kafka.committed[SPANS] = Position(2)
    kafka.marks["replica"][SPANS] = Committed(**FORMAT_2.read_json("marks.json"))
    member = Member(kafka, upgraded if has_disk else bench(tmp_path / "new", settle=1), "replica")
    member.run(8)
    member.run(2)
    tags = [record["tags"] for record in backend.records if record["kind"] == "trace-open"]
    assert sorted(each["otel.trace_id"] for each in tags) == list(map(graph_id, traces))
    assert all(each["otel_bridge.recovered"] == "true" for each in tags)
    assert read_mark(kafka.marks["replica"][SPANS])[1] == Mark()


def test_a_mark_keeps_the_text_of_format_1():
    stored = Committed(**FORMAT_2.read_json("marks.json"))
    owner, mark = read_mark(stored)
    assert (mark.ranges, mark.committed(owner, 2)) == (((0, 2),), stored)


def test_an_import_goes_on_from_its_checkpoint(backend, tmp_path):
    saved, store = FORMAT_2.read_json("import.json.gz"), Zipkin(importing.TRACES)
    (tmp_path / "imports").mkdir()
    (tmp_path / "imports" / saved["name"]).write_text(saved["text"])
    try:
        done = importing.run_import(store, backend, tmp_path)
    finally:
        store.stop()
    assert (done.returncode, b"delivered 4,500 attempts" in done.stderr) == (0, True), done.stderr
    sent = [record["trace_id"] for record in backend.records if record["kind"] == "trace-close"]
    assert {*sent, *saved["sent"]} == {spans[0].trace_id for spans in importing.TRACES}
    assert len(sent) < len(importing.TRACES)
