"""What sampling keeps, how it says so, and what becomes of late spans."""

import os
import random
from itertools import islice

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import TraceIdRatioBased
from opentelemetry.trace import StatusCode

from otel_bridge import ExecutionGraphExporter, ExecutionGraphProcessor
from otel_bridge.configuration import load
from otel_bridge.errors import BridgeError
from otel_bridge.settings import GraphSettings
from support.assembly import assert_balanced, converted
from support.graphs import graphs_of
from support.mixed_traces import (
    FAILURE,
    HEALTHY,
    HIDDEN,
    LOSS,
    RECOVERED,
    is_in_share,
    mixed,
    trace_of,
)
from support.otlp import REMOTE_PARENT, TRACE_ID, log, request, span

# Both by the id's last 56 bits, and by its hash.
LUCKY, UNLUCKY = 0xFFFFFFFFFFFC48, 0xCA9A
REASONS = {HEALTHY: "chance", FAILURE: "failure", RECOVERED: "failure", HIDDEN: "retry", LOSS: "loss"}


def sampling_tags(graph):
    tags = graph.opening["tags"]
    return {key.removeprefix("sampling."): tags[key] for key in tags if key.startswith("sampling.")}


def kept(spans, **settings):
    return [sampling_tags(graph) for graph in graphs_of(converted(spans, **settings)).values()]


def test_every_failure_and_retry_is_kept_and_the_rest_follow_the_specification():
    kinds = mixed(int(os.environ.get("SAMPLED_TRACES", 3000)))
    spans = (each for trace, kind in kinds.items() for each in trace_of(kind, trace))
    batches = [request(*batch) for batch in iter(lambda: list(islice(spans, 511)), [])]
    graphs = graphs_of(converted(*batches, sample_rate=0.05))

    expected = {t: kind for t, kind in kinds.items() if kind != HEALTHY or is_in_share(t, 0.05)}
    assert HEALTHY in expected.values()
    assert {int(graph_id, 16): sampling_tags(graph)["reason"] for graph_id, graph in graphs.items()} == {
        trace: REASONS[kind] for trace, kind in expected.items()
    }
    for trace, kind in expected.items():
        graph = graphs[f"{trace:032x}"]
        assert (len(graph.steps), graph.lost) == (len(trace_of(kind, trace)), int(kind == LOSS))


def test_a_kept_graph_differs_from_an_unsampled_one_only_in_its_tags():
    spans = trace_of(RECOVERED, UNLUCKY)
    whole, sampled = (converted(spans, sample_rate=rate).splitlines() for rate in (1, 0))
    assert whole[1:] == sampled[1:]
    assert b"sampling." not in b"".join(whole)
    assert converted(spans, keep_slower="1ms", keep_rules=["name=*"]).splitlines() == whole


@pytest.mark.parametrize(
    ("randomness", "rate", "is_kept"),
    [
        (0xC0 << 48, 0.25, True),
        ((0xC0 << 48) - 1, 0.25, False),
        (LUCKY, 0, False),
        ((1 << 56) - 1, 1e-9, True),
    ],
)
def test_a_trace_is_kept_from_the_threshold_up(randomness, rate, is_kept):
    tags = kept(trace_of(HEALTHY, 0xFF << 56 | randomness, trace_state="ot=th:0"), sample_rate=rate)
    assert tags == [{"reason": "chance", "rate": repr(float(rate))}] * is_kept


@pytest.mark.parametrize(
    ("trace", "state", "rates"),
    [
        (UNLUCKY, "a=1, ot=p:2;rv:ffffffffffffff", {"rate": "0.25"}),
        (LUCKY, "ot=rv:00000000000001", None),
        (LUCKY, "ot=rv:0001", {"rate": "0.25"}),
        (LUCKY, "not=rv:00000000000001", {"rate": "0.25"}),
        (LUCKY, "ot=th:0", {"rate": "0.25"}),
        (LUCKY, "ot=th:8", {"rate": "0.25", "upstream_rate": "0.5"}),
        (LUCKY, "ot=th:e", {"rate": "0.125", "upstream_rate": "0.125"}),
        (0xD0 << 48, "ot=th:e", {"rate": "0.25"}),
    ],
)
def test_the_trace_state_gives_randomness_and_an_upstream_threshold(trace, state, rates):
    tags = kept(trace_of(HEALTHY, trace, trace_state=state), sample_rate=0.25)
    assert tags == ([{"reason": "chance"} | rates] if rates else [])


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"keep_slower": "300ms"}, "slow"),
        ({"keep_slower": "301ms"}, None),
        ({"keep_rules": ["name=G*"]}, "rule"),
        ({"keep_rules": ["name=POST"]}, None),
        ({"keep_rules": [{"attribute": "url.full"}]}, "rule"),
        ({"keep_rules": [{"attribute": "db.system"}]}, None),
    ],
)
def test_slow_graphs_and_those_that_match_a_rule_are_kept(settings, reason):
    tags = kept(trace_of(HEALTHY, UNLUCKY), sample_rate=0, **settings)
    assert tags == ([{"reason": reason}] if reason else [])


def test_the_share_holds_behind_the_sdks_ratio_sampler():
    # It keeps the ids whose last 64 bits are small.
    draw = random.Random(1)
    ids = [draw.getrandbits(64) << 64 | draw.randrange(TraceIdRatioBased(0.001).bound) for _ in range(2000)]
    assert 160 < len(kept([span(1, trace=each) for each in ids], sample_rate=0.1)) < 240


@pytest.mark.parametrize("fields", [{"flags": REMOTE_PARENT}, {"kind": 2}])
@pytest.mark.parametrize("requests", [1, 2])
def test_behind_a_gateway_that_sends_no_spans_the_rate_holds(fields, requests):
    spans = [span(n, 90 + n, trace=t, **fields) for t in (LUCKY, UNLUCKY) for n in range(1, 1 + requests)]
    assert kept(spans, sample_rate=0.5) == [{"reason": "chance", "rate": "0.5"}]


def test_rules_of_every_kind_see_the_resource():
    def graphs(**rules):
        tries = span(2, 1, "job", 10, 20, failed=True), span(3, 1, "job", 20, 30)
        return graphs_of(converted(request(span(1), *tries, resource={"service.name": "pay"}), **rules))

    rule = {"attribute": "service.name", "value": "pay"}
    [graph] = graphs(retry_rules=[rule]).values()
    assert graph.outline()[-1].endswith("#1")
    assert not graphs(sample_rate=0, status_rules=[rule | {"status": "ok"}])
    assert graphs(sample_rate=0, status_rules=[rule | {"status": "ok"}], keep_rules=[rule])


def test_a_declared_retry_with_no_failure_is_kept():
    tries = [span(2 + n, 1, "job", attributes={"http.request.resend_count": n}) for n in range(2)]
    assert kept([span(1), *tries], sample_rate=0) == [{"reason": "retry"}]
    assert kept([span(1), tries[0]], sample_rate=0) == []


def test_a_failure_that_a_filter_leaves_out_keeps_nothing():
    assert kept(trace_of(FAILURE, UNLUCKY), sample_rate=0, filter_names=["s2"]) == []


@pytest.mark.parametrize("rate", ["1.5", "-0.1", "5%", "nan", "often"])
def test_a_rate_outside_0_to_1_is_refused_by_name(rate):
    with pytest.raises(BridgeError, match=r"sample.rate.*a number from 0 to 1"):
        load(GraphSettings, {"sample_rate": rate}, {})


def test_dropped_spans_and_their_log_records_count_as_filtered_even_when_late(timeline):
    line = timeline(sample_rate=0)
    line.send(span(1), span(2, 1), log(2, "early"))
    line.wait(20)
    line.send(span(2, 1), span(3, 2), log(2, "late"), log(3, "with a late span"))
    assert line.wait(4000) == {}
    spans, logs = line.counters.spans, line.counters.logs
    assert (spans.filtered["sampled"], spans.duplicate, logs.filtered["sampled"]) == (3, 1, 3)
    assert spans.lost.total() == logs.lost.total() == 0


def test_late_spans_of_a_kept_trace_join_it(timeline):
    line = timeline(sample_rate=0)
    line.send(span(1), span(2, 1, failed=True))
    line.wait(20)
    line.send(span(3, 1))
    line.wait(20)
    assert line.graph.outline() == ["0 s1", "0.0 s2", "0.1 s3"]


def test_a_late_failure_of_a_dropped_trace_is_sent_as_partial(timeline):
    line = timeline(sample_rate=0)
    line.send(span(1), span(2, 1))
    line.wait(20)
    line.send(span(3, 2), span(4, 3, failed=True), span(5, 1))
    line.wait(20)
    line.send(span(6, 3))
    line.wait(4000)
    graph = line.graph
    assert graph.outline() == ["0 s3", "0.0 s4", "0.1 s6"]
    assert (sampling_tags(graph), graph.lost) == ({"reason": "failure", "partial": "true"}, 0)
    assert graph.opening["tags"]["otel.trace_id"] == TRACE_ID != graph.id
    assert line.counters.spans.filtered["sampled"] == 3


@pytest.mark.parametrize("pause", [0, 20])
def test_a_late_retry_of_a_dropped_trace_is_one_step(timeline, pause):
    line = timeline(sample_rate=0)
    root, failed, recovered = trace_of(RECOVERED, UNLUCKY)
    for each, wait in ((root, 20), (failed, pause), (recovered, 20)):
        line.send(each)
        line.wait(wait)
    assert (line.graph.outline(), line.graph.lost) == (["0 GET", "0 GET #1"], 0)


def test_a_failed_parent_that_comes_after_its_dropped_children_is_sent(timeline):
    line = timeline(sample_rate=0)
    for each, wait in ((span(1), 20), (span(3, 2), 1000), (span(2, 1, failed=True), 20)):
        line.send(each)
        line.wait(wait)
    assert (line.graph.outline(), line.graph.lost) == (["0 s2"], 0)
    assert line.counters.spans.duplicate == 0


@pytest.mark.parametrize("failing", [None, 2, 3])
def test_a_late_span_that_still_runs_is_no_loss_and_is_judged_when_it_ends(timeline, failing):
    line = timeline(sample_rate=0)
    marks = {"logfire.span_type": "pending_span", "logfire.pending_parent_id": f"{1:016x}"}
    for items, wait in (
        ([span(1)], 20),
        ([span(9, 2, "s2", attributes=marks)], 20),
        ([span(3, 2, failed=failing == 3), log(2, "early")], 1000),
        ([log(2, "just before its end")], 20),
        ([span(2, 1, failed=failing == 2)], 20),
    ):
        line.send(*items)
        line.wait(wait)
    sent = [(graph.outline(), graph.lost) for graph in line.graphs.values()]
    assert sent == ([([f"0 s{failing}"], 0)] if failing else [])
    spans, logs = line.counters.spans, line.counters.logs
    assert (spans.duplicate, logs.lost.total(), logs.placed) == (0, 0, int(failing == 2))


def test_a_dropped_second_root_takes_nothing_from_the_first(timeline):
    line = timeline(sample_rate=0)
    line.send(span(1, failed=True), span(2))
    line.wait(20)
    line.send(span(4, 3))
    line.wait(1000)
    assert (line.graph.id, len(line.graph.steps)) == (TRACE_ID, 2)


def test_a_filter_that_cannot_leave_a_root_out_does_not_hide_its_failure():
    root = span(2, 1, failed=True, flags=REMOTE_PARENT)
    assert kept([root], sample_rate=0, filter_names=["s2"]) == [{"reason": "failure"}]


def test_a_filtered_span_does_not_start_a_partial_graph(timeline):
    line = timeline(sample_rate=0, filter_names=["s2"])
    line.send(span(1))
    line.wait(20)
    line.send(span(2, 1, failed=True), span(3, 2, failed=True), span(4, 2))
    line.wait(20)
    assert (line.graph.outline(), line.counters.spans.filtered.total()) == (["0 s3"], 3)


def test_a_late_retry_keeps_its_first_attempt_though_that_did_not_fail(timeline):
    line = timeline(sample_rate=0)
    line.send(span(1))
    line.wait(20)
    line.send(*(span(n, 1, "job", attributes={"otel_bridge.retry_key": "a"}) for n in (2, 3)))
    line.wait(20)
    assert line.graph.outline() == ["0 job", "0 job #1"]


def test_late_siblings_of_a_failure_are_not_taken_for_its_retries(timeline):
    line = timeline(sample_rate=0)
    calls = [span(n, 1, "job", attributes={"item": n}, failed=n == 2) for n in range(2, 6)]
    for spans in ([span(1)], calls[:1], calls[1:]):
        line.send(*spans)
        line.wait(20)
    assert line.graph.outline() == ["0 job"]


def test_a_trace_that_is_placed_before_its_root_has_ended_is_kept(timeline):
    line = timeline(sample_rate=0)
    line.send(span(2, 1))
    line.wait(1000)
    line.send(span(1))
    line.wait(20)
    assert len(line.graph.steps) == 2


def test_the_decision_survives_a_kill_and_a_change_of_rate(collect, backend):
    collector = collect("--sample-rate", "0")
    collector.send_grpc(request(span(1), span(1, failed=True, trace=2)))
    backend.graphs(closed=1)
    collector.kill()
    collector = collect()
    collector.send_grpc(request(span(2, 1), span(2, 1, trace=2), span(1, trace=3)))
    graphs = backend.graphs(closed=2)
    assert {int(graph_id, 16): len(graph.steps) for graph_id, graph in graphs.items()} == {2: 2, 3: 1}
    assert collector.metrics()["spans_filtered_total.sampled"] == 2


def test_metrics_count_operations_before_sampling(bench, tmp_path):
    tokens = {"gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 1}
    spans = [each for trace, kind in mixed(60).items() for each in trace_of(kind, trace)]
    spans += [span(1, attributes=tokens), span(2, 1, "chat", attributes=tokens)]

    def operations(rate):
        collector = bench(tmp_path / str(rate), sample_rate=rate).serve(running=False)
        collector.offer(*spans)
        collector.advance(1000)
        assert_balanced(collector.counters)
        assert bool(collector.counters.spans.filtered["sampled"]) == (rate < 1)
        return {name: n for name, n in collector.metrics().items() if name.startswith("operation_")}

    assert operations(0.1) == operations(1) != {}


@pytest.mark.parametrize(
    "processor",
    [lambda url, **s: BatchSpanProcessor(ExecutionGraphExporter(url, **s)), ExecutionGraphProcessor],
    ids=["exporter", "processor"],
)
def test_in_process(backend, processor):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(processor(backend.url, sample_rate=0.25))
    tracer, expected = provider.get_tracer("tests"), set()
    for number in range(200):
        with tracer.start_as_current_span("root") as root, tracer.start_as_current_span("child") as child:
            if number % 10 == 0:
                child.set_status(StatusCode.ERROR)
        if number % 10 == 0 or is_in_share(root.context.trace_id, 0.25):
            expected.add(f"{root.context.trace_id:032x}")
    provider.shutdown()
    graphs = backend.graphs()
    assert graphs.keys() == expected
    assert {(len(graph.steps), graph.lost) for graph in graphs.values()} == {(2, 0)}


def test_a_run_that_the_processor_has_announced_is_kept(backend):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(ExecutionGraphProcessor(backend.url, sample_rate=0, open_after="10ms"))
    with provider.get_tracer("tests").start_as_current_span("root"):
        backend.wait_for(lambda: backend.records)
    provider.shutdown()
    assert (backend.graph().outline(), sampling_tags(backend.graph())) == (
        ["0 root"],
        {"reason": "incomplete"},
    )
