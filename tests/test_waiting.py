"""When the collector places, and what later arrivals do."""

import pytest

from otel_bridge.assembly import writing
from otel_bridge.redaction.redactor import Redactor
from support.assembly import converted
from support.otlp import LOCAL_PARENT, REMOTE_PARENT, TRACE_ID, event, log, span


def test_a_whole_trace_is_placed_after_ten_seconds_of_silence(timeline):
    time = timeline()
    time.send(span(1))
    time.wait(9)
    time.send(span(2, 1))
    assert not time.wait(9.9)
    time.wait(0.2)
    assert time.lines == converted([span(1), span(2, 1)])


def test_a_root_six_minutes_after_its_child_gives_one_exact_graph(timeline):
    time = timeline()
    time.send(span(2, 1))
    assert not time.wait(360)
    time.send(span(1))
    time.wait(10)
    assert time.lines == converted([span(1), span(2, 1)])


def test_a_missing_remote_parent_is_waited_for_less_than_a_local_one(timeline):
    time = timeline()
    time.send(span(2, 1, flags=REMOTE_PARENT), span(2, 1, trace=7))
    assert [len(time.wait(seconds)) for seconds in (29, 1, 569, 1)] == [0, 1, 1, 2]


def test_a_trace_that_never_falls_silent_is_placed_but_not_closed(timeline):
    time = timeline()
    time.send(span(1))
    for number in range(2, 14):
        assert not time.graphs
        time.send(span(number, 1))
        time.wait(5)
    assert (len(time.graph.steps), time.graph.closing) == (13, None)
    time.wait(5)
    assert time.graph.lost == 0


def test_orphans_hold_back_the_close_but_not_the_rest(timeline):
    time = timeline()
    time.send(span(1), span(3, 2))
    time.wait(10)
    assert (time.graph.outline(), time.graph.closing) == (["0 s1"], None)
    assert time.counters.spans.waiting == 1
    time.wait(600)
    assert (len(time.graph.outline()), time.graph.lost) == (3, 1)


def test_a_late_child_is_appended_and_nothing_is_renumbered(timeline):
    time = timeline()
    time.send(span(1), span(3, 1))
    time.wait(3000)
    time.send(span(2, 1), span(3, 1))
    time.wait(10)
    assert time.graph.outline() == ["0 s1", "0.0 s3", "0.1 s2"]
    assert time.lines.count(b"trace-close") == time.counters.spans.duplicate == 1


def test_a_late_span_completes_its_placeholder(timeline):
    time = timeline()
    time.send(span(2, 1))
    time.wait(600)
    time.send(span(1))
    time.wait(10)
    assert time.graph.outline() == ["0 s1", "0.0 s2"]
    assert time.graph.step("s2")["parent_name"] == "(missing span)"


def test_a_late_ancestor_without_a_placeholder_starts_a_graph(timeline):
    time = timeline()
    time.send(span(2, 1, flags=REMOTE_PARENT))
    time.wait(30)
    time.send(span(1))
    assert [graph.outline() for graph in time.wait(10).values()] == [["0 s2"], ["0 s1"]]


def test_a_span_later_than_the_ledger_overwrites_nothing(timeline):
    time = timeline()
    time.send(span(1), span(2, 1))
    time.wait(3601)
    assert time.counters.ledger_bytes == 0
    time.send(span(3, 1))
    graphs = time.wait(600)
    assert len(graphs) == 2
    assert graphs[TRACE_ID].outline() == ["0 s1", "0.0 s2"]


def test_a_retry_joins_an_attempt_that_was_already_placed(timeline):
    time = timeline()
    time.send(span(1), span(2, 1, "call", failed=True), span(3, 2))
    time.wait(60)
    time.send(span(4, 1, "call"), span(5, 4))
    time.wait(10)
    assert time.graph.outline() == ["0 s1", "0.0 call", "0.0 call #1", "0.0.0 s3", "0.0.1 s5"]


def test_log_records_join_their_span_from_either_side_and_once(timeline):
    time = timeline()
    early = [log(1, "same", 11), log(1, "same", 11)]
    time.send(*early)
    time.wait(100)
    time.send(span(1))
    time.send(*early)
    time.send(log(1, "after", 12))
    time.wait(10)
    assert [entry["body"] for entry in time.graph.slot("s1", "logs")[1:]] == ["same", "same", "after"]
    assert time.counters.logs.duplicate == 2


def test_log_records_that_are_late_or_have_no_span_are_counted_and_dropped(timeline):
    time = timeline()
    time.send(span(1), log(0, "loose"), log(9, "its span never comes"))
    time.wait(10)
    time.send(log(1, "late"))
    time.wait(600)
    assert +time.counters.logs.lost == {"late": 1, "no_span": 2}
    assert time.counters.logs.waiting_bytes == 0


def test_log_records_cannot_fill_the_disk(timeline):
    time = timeline(max_disk="1MiB")
    receipts = [time.send(log(number, "x" * 50_000))[0] for number in range(1, 41)]
    assert receipts[-1].rejected == 1
    assert time.counters.logs.waiting_bytes < 350_000


def test_a_logfire_pending_span_opens_its_step_and_is_never_one(timeline):
    def pending(number, real, parent, name):
        marks = {"logfire.span_type": "pending_span", "logfire.pending_parent_id": f"{parent:016x}"}
        return span(number, real, name, start=10 * real, end=10 * real, attributes=marks)

    time = timeline()
    time.send(pending(11, 1, 0, "s1"), pending(12, 2, 1, "s2"), span(3, 2), pending(15, 5, 4, "s5"))
    time.send(span(13, 2, "note", attributes={"logfire.span_type": "log"}))
    time.wait(100)
    assert (time.graph.outline(), time.graph.closing) == (["0 s1 …", "0.0 s2 …", "0.0.0 s3"], None)
    time.send(span(2, 1), span(1), span(4, 1), span(5, 4))
    time.wait(10)
    assert (time.graph.id, time.graph.lost) == (TRACE_ID, 0)
    assert time.graph.outline() == ["0 s1", "0.0 s2", "0.0.0 s3", "0.1 s4", "0.1.0 s5"]
    assert time.graph.slot("s2", "logs")[1]["body"] == "note"
    assert +time.counters.spans.filtered == {"log": 1, "start_notice": 3}


@pytest.mark.parametrize(("owner", "name"), [(writing, "span_entry"), (Redactor, "span")])
def test_a_span_that_cannot_be_translated_is_lost_alone(timeline, monkeypatch, owner, name):
    def fails_on_s2(*arguments, sound=getattr(owner, name)):  # noqa: B008
        return 1 / 0 if any(getattr(each, "name", "") == "s2" for each in arguments) else sound(*arguments)

    monkeypatch.setattr(owner, name, fails_on_s2)
    time = timeline()
    time.send(span(1), span(2, 1, events=[event("sent")]), span(3, 2))
    time.wait(10)
    assert (time.graph.outline(), time.graph.lost) == (["0 s1", "0.0 s2 …", "0.0.0 s3"], 1)


def test_a_logfire_pending_span_of_a_server_is_a_root_and_no_loss(timeline):
    marks = {"logfire.span_type": "pending_span", "logfire.pending_parent_id": f"{1:016x}"}
    time = timeline()
    time.send(span(12, 2, "s2", attributes=marks, kind="SPAN_KIND_SERVER", flags=LOCAL_PARENT), span(3, 2))
    time.wait(31)
    assert time.graph.outline() == ["0 s2 …", "0.0 s3"]
    time.send(span(2, 1, kind="SPAN_KIND_SERVER", flags=REMOTE_PARENT))
    time.wait(11)
    assert (time.graph.outline(), time.graph.lost) == (["0 s2", "0.0 s3"], 0)


def test_log_records_of_one_time_keep_their_order_across_requests(timeline):
    records = [log(1, body) for body in ("z", "a", "m", "a")]
    time = timeline()
    time.send(*records[:1])
    time.send(*records[1:])
    time.send(*records[:1], span(1))  # Sent twice.
    time.wait(10)
    assert [entry["body"] for entry in time.graph.slot("s1", "logs")[1:]] == ["z", "a", "m", "a"]
    assert time.lines == converted([*records, span(1)])


def test_log_records_of_one_time_are_in_the_order_in_which_they_were_observed():
    first, second = (log(1, body, observed_time_unix_nano=n) for n, body in enumerate("za", 1))
    assert converted([second], [first, span(1)]) == converted([first, second, span(1)])
