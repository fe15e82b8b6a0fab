import pytest

from otel_bridge.assembly import positions
from support.assembly import converted, graph_of
from support.graphs import graphs_of, only_graph
from support.otlp import LOCAL_PARENT, REMOTE_PARENT, TRACE_ID, at, request, span

SERVER = 2


def test_siblings_are_ordered_by_start_then_end_then_id():
    siblings = [
        span(5, 1, start=30),
        span(4, 1, start=20, end=29),
        span(3, 1, start=20),
        span(2, 1, start=20),
    ]
    graph = graph_of(*siblings, span(6, 2), span(1))
    assert graph.id == TRACE_ID
    assert graph.outline() == ["0 s1", "0.0 s2", "0.0.0 s6", "0.1 s3", "0.2 s4", "0.3 s5"]
    assert "parent_name" not in graph.step("s1")
    assert graph.step("s6")["parent_name"] == "s2"


@pytest.mark.parametrize("sign", [{"flags": REMOTE_PARENT}, {"kind": SERVER}])
def test_a_span_whose_remote_parent_never_comes_is_the_root(sign):
    graph = graph_of(span(2, 1, **sign), span(3, 2))
    assert (graph.outline(), graph.lost) == (["0 s2", "0.0 s3"], 0)
    assert graph.id != TRACE_ID == graph.opening["tags"]["otel.trace_id"]
    assert graph.entry("s2")["parent_span_id"] == f"{1:016x}"


def test_a_missing_middle_span_gets_a_placeholder():
    graph = graph_of(span(1), span(3, 2), span(4, 2))
    assert graph.outline() == ["0 s1", "0.0 (missing span) …", "0.0.0 s3", "0.0.1 s4"]
    assert graph.lost == 1


def test_a_single_missing_parent_is_the_placeholder_root():
    graph = graph_of(span(2, 1, kind=SERVER, flags=LOCAL_PARENT))
    assert (graph.outline(), graph.lost) == (["0 (missing span) …", "0.0 s2"], 1)


def test_several_missing_parents_hang_under_one_placeholder():
    graph = graph_of(span(3, 1), span(4, 2))
    missing = "(missing span) …"
    assert graph.outline() == [f"0 {missing}", f"0.0 {missing}", "0.0.0 s3", f"0.1 {missing}", "0.1.0 s4"]
    assert graph.lost == 2


@pytest.mark.parametrize("parent", [bytes(8), bytes(16), b"\1" * 16])
def test_a_parent_id_of_zeros_or_the_wrong_length_is_no_parent(parent):
    graph = graph_of(span(1, parent_span_id=parent))
    assert (graph.id, graph.outline(), graph.lost) == (TRACE_ID, ["0 s1"], 0)


def test_a_second_root_starts_another_graph():
    graphs = graphs_of(converted([span(1), span(2), span(3, 2)]))
    assert graphs.pop(TRACE_ID).outline() == ["0 s1"]
    assert [graph.outline() for graph in graphs.values()] == [["0 s2", "0.0 s3"]]


def test_derived_ids_never_use_the_trace_id():
    assert graph_of(span(1), ids="derived").id not in (
        TRACE_ID,
        graph_of(span(1), span(2, 1), ids="derived").id,
    )


def test_the_same_request_twice_changes_nothing():
    batch = [span(1), span(2, 1, failed=True)]
    assert converted(batch, batch) == converted(batch)


def test_two_spans_with_one_id_count_as_a_loss():
    twins = [span(2, 1, "first"), span(2, 1, "second", start=40)]
    assert graph_of(span(1), *twins).lost == 1
    assert converted([span(1), *twins]) == converted([span(1), *reversed(twins)])


@pytest.mark.parametrize("end", [at(5), 0])
def test_an_end_before_the_start_gives_no_duration_and_keeps_the_times(end):
    graph = graph_of(span(1, end_time_unix_nano=end))
    entry = graph.entry("s1")
    assert graph.step("s1")["duration_us"] == 0
    assert (entry["start_time_unix_nano"], entry["end_time_unix_nano"]) == (at(10), end)


def test_a_start_of_zero_does_not_move_time_zero():
    graph = graph_of(span(1), span(2, 1, start_time_unix_nano=0))
    assert graph.opening["started_at"] == "2025-06-15T15:06:40.010Z"
    assert (graph.step("s2")["started_us"], graph.step("s2")["duration_us"]) == (0, 0)


def test_a_child_that_starts_before_its_parent_is_not_moved():
    graph = graph_of(span(1, start=50), span(2, 1, start=20.5))
    assert graph.outline() == ["0 s1", "0.0 s2"]
    assert (graph.step("s1")["started_us"], graph.step("s2")["started_us"]) == (30_000, 500)


def test_a_chain_of_5000_keeps_every_span_and_its_true_parent():
    graph = graph_of(*(span(n, n - 1) for n in range(1, 5001)))
    assert (len(graph.steps), graph.lost) == (5000, 0)
    assert max(len(path) for path, _ in graph.steps) == 4 * 257
    assert graph.step("s5000")["parent_name"] == "s256"
    assert graph.entry("s5000")["parent_span_id"] == f"{4999:016x}"


def test_a_cycle_is_cut_at_its_earliest_span():
    assert graph_of(span(1, 2), span(2, 1), span(3, 2)).outline() == ["0 s1", "0.0 s2", "0.0.0 s3"]
    assert graph_of(span(1), span(2, 2)).outline() == ["0 s1", "0.0 s2"]


def test_the_step_cap_keeps_the_root_and_the_earliest():
    graph = only_graph(converted([span(n, 1) for n in range(2, 10_004)], [span(20_000, 10_003), span(1)]))
    assert len(graph.steps) == 10_000
    assert graph.outline()[-1] == "0.9998 s10000"
    assert (graph.lost, graph.closing["truncated"]) == (4, True)


def test_the_span_cap_is_loss_but_not_truncation(monkeypatch):
    monkeypatch.setattr(positions, "SPAN_CAP", 4)
    graph = graph_of(span(1), *(span(n, 1, "call", failed=True) for n in range(2, 8)))
    assert (len(graph.steps), graph.lost, graph.closing["truncated"]) == (4, 3, False)


def test_a_filtered_span_leaves_its_children_with_the_nearest_kept_ancestor():
    spans = [span(1, 0, "noise"), span(2, 1, "noise"), span(3, 2, "noise"), span(4, 3), span(5, 1)]
    graph = graph_of(*spans, filter_names="noi*")
    assert (graph.outline(), graph.lost) == (["0 noise", "0.0 s4", "0.1 s5"], 0)
    assert graph_of(*spans, filter_scopes="tests").outline() == ["0 noise"]


def test_a_rule_drops_whole_traces_by_their_root():
    health = [span(1, 0, "GET", attributes={"http.route": "/healthz"}), span(2, 1), span(4, 3)]
    other = [span(1, trace=7), span(2, 1, "/healthz", trace=7)]
    graph = only_graph(converted(health, other, drop_traces="/healthz"))
    assert graph.outline() == ["0 s1", "0.0 /healthz"]


def served(number, parent, platform="gcp_cloud_run"):
    return request(span(number, parent, kind=SERVER), resource={"cloud.platform": platform})


def test_a_platforms_own_hop_is_no_loss():
    graph = only_graph(converted(served(1, 91), served(2, 92)))
    assert (graph.outline(), graph.lost) == (["0 s1", "0.0 s2"], 0)
    graph = only_graph(converted([span(1)], served(2, 92), [span(3, 93)]))
    assert (graph.outline()[:2], graph.lost) == (["0 s1", "0.0 s2"], 1)
    assert only_graph(converted(served(1, 91, "aws_ec2"), served(2, 92, "aws_ec2"))).lost == 2


def test_a_service_behind_a_platforms_hop_joins_the_graph_when_it_comes_late(timeline):
    timeline = timeline()
    for number in (1, 2):
        timeline.send(span(number, 90 + number, kind=SERVER), resource={"cloud.platform": "gcp_cloud_run"})
        timeline.wait(120)
    assert (timeline.graph.outline(), timeline.graph.lost) == (["0 s1", "0.0 s2"], 0)


@pytest.mark.parametrize("wrong", [at(0) // 10**9, at(0) // 1000, at(0) * 2, 2**63 - 1])
@pytest.mark.parametrize("fields", [["start"], ["end"], ["start", "end"]])
@pytest.mark.parametrize("number", [1, 2])
def test_one_span_in_the_wrong_unit_neither_moves_nor_stretches_the_graph(number, fields, wrong):
    times = {f"{field}_time_unix_nano": wrong for field in fields}
    graph = graph_of(*(span(n, n - 1, **(times if n == number else {})) for n in (1, 2)))
    assert graph.opening["started_at"].startswith("2025-06-15T15:06:40.0")
    assert all(step["started_us"] + step["duration_us"] <= 15_000 for step in graph.steps.values())
    assert times.items() <= graph.entry(f"s{number}").items()


def test_a_lone_span_in_microseconds_keeps_its_date():
    graph = graph_of(span(1, start_time_unix_nano=at(10) // 1000, end_time_unix_nano=at(15) // 1000))
    assert graph.opening["started_at"] == "2025-06-15T15:06:40.010Z"
