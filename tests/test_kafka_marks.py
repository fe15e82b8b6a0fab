"""A replica's disk is lost, and one with its name reads Kafka again. It needs no broker."""

import itertools
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.kafka.group import KafkaRefused, KafkaUnanswered
from collector.kafka.marks import MAX_METADATA_BYTES, Committed, Mark, read_mark
from support import otlp
from support.backend import Answer
from support.graphs import graphs_of
from support.kafka_in_memory import EPOCH, LOGS, SPANS, Kafka, Member
from support.program import run

TAG = "otel_bridge.recovered"


@pytest.fixture
def kafka():
    return Kafka()


@pytest.fixture
def replica(kafka, bench, tmp_path):
    """Starts a replica on an empty disk, in place of any with that name."""
    disks, running = itertools.count(), {}

    def start(name="a", **settings):
        if name in running:
            running[name].bench.stop()
        disk = bench(tmp_path / str(next(disks)), **{"settle": 2} | settings)
        running[name] = Member(kafka, disk, name)
        return running[name]

    return start


def write_trace(kafka, trace, at=0):
    kafka.write(SPANS, otlp.span(2, 1, trace=trace), at=at)
    kafka.write(LOGS, otlp.log(2, "hello", trace=trace), at=at)
    kafka.write(SPANS, otlp.span(1, trace=trace), at=at)


def refuse(backend, condition=lambda record: True):
    backend.fault = lambda records, _: Answer(500) if any(map(condition, records)) else None


def marked(kafka, name="a", partition=SPANS):
    return read_mark(kafka.marks[name][partition])[1].ranges


def copies(backend):
    """The trace of each graph, and whether it is tagged. Reading them fails on an overwrite."""
    tags = [graph.opening["tags"] for graph in graphs_of(backend.records).values()]
    return sorted((int(each["otel.trace_id"], 16), each.get(TAG) == "true") for each in tags)


@pytest.mark.parametrize("seconds", [0.5, 5], ids=["waiting", "in the outbox"])
def test_what_was_undelivered_comes_whole_and_tagged_and_nothing_else_does(kafka, replica, backend, seconds):
    first = replica()
    write_trace(kafka, 1)
    first.run(5)
    refuse(backend)
    write_trace(kafka, 2, at=5)
    first.run(seconds, delivers=False)
    assert kafka.committed[SPANS].offset == 4
    second = replica()
    backend.fault = None
    write_trace(kafka, 3)
    second.run(5)
    assert copies(backend) == [(1, False), (2, True), (3, False)]
    graphs = graphs_of(backend.records)
    assert f"{2:032x}" not in graphs and f"{3:032x}" in graphs
    for graph in graphs.values():
        assert (graph.outline(), len(graph.slot("s2", "logs")), graph.lost) == (["0 s1", "0.0 s2"], 2, 0)
    assert second.bench.counters.kafka.recovered_traces == 1
    second.run(1.5)
    assert marked(kafka) == marked(kafka, partition=LOGS) == ()


def test_a_stuck_graph_holds_back_only_its_own_messages(kafka, replica, backend):
    first = replica()
    refuse(backend, lambda record: record["trace_id"] == f"{2:032x}")
    for trace in range(1, 6):
        write_trace(kafka, trace)
    first.run(5, delivers=False)
    backend.graphs(closed=4)
    assert first.bench.pipeline.dispatcher.wait_until(
        lambda: len(first.bench.pipeline.outbox.oldest(0, 9)) == 1, 60
    )
    first.run(1.5, delivers=False)
    assert (marked(kafka), first.parts.publisher.marks[SPANS].since) == (((2, 4),), EPOCH)
    replica().run(5)
    assert copies(backend) == [(1, False), (2, True), (3, False), (4, False), (5, False)]


@pytest.mark.parametrize("ids", ["trace", "derived"])
def test_the_same_spans_with_other_log_records_overwrite_no_earlier_copy(kafka, replica, backend, ids):
    kafka.write(SPANS, otlp.span(1, trace=1))
    for life in range(3):
        member = replica(ids=ids)
        member.run(0.5)
        # From now on Kafka does not learn that anything was delivered.
        member.marks.fault = KafkaRefused("no")
        member.run(5)
        kafka.write(LOGS, otlp.log(1, f"line {life}", trace=1))
    assert copies(backend) == [(1, False), (1, True), (1, True)]


def test_a_trace_that_was_open_is_joined_with_its_later_spans(kafka, replica, backend):
    kafka.write(SPANS, otlp.span(2, 1))
    replica().run(5)
    kafka.write(SPANS, otlp.span(1), at=5)
    replica().run(9)
    assert backend.graph().outline() == ["0 s1", "0.0 s2"] and backend.graph().opening["tags"][TAG]


def test_a_restart_or_a_handover_reads_nothing_twice(kafka, replica, backend):
    first = replica()
    refuse(backend)
    write_trace(kafka, 1)
    first.run(5, delivers=False)
    first.crash()
    first.assign()
    other = replica("b")
    write_trace(kafka, 2)
    other.run(5, delivers=False)
    first.run(2, delivers=False)
    assert (marked(kafka), marked(kafka, "b")) == (((0, 2),), ((2, 4),))
    backend.fault = None
    for member in first, other, first:
        member.run(2)
    assert marked(kafka) == ()
    replica().run(5)
    assert copies(backend) == [(1, False), (2, False)]


def test_a_disk_lost_after_its_partition_moved_gives_back_only_its_own_messages(kafka, replica, backend):
    write_trace(kafka, 1)
    replica().run(0.5)
    write_trace(kafka, 2)
    replica("b").run(5)
    second = replica()
    second.assign()
    second.run(5)
    assert copies(backend) == [(1, True), (2, False)]


@pytest.mark.parametrize("loses_disk", [False, True])
def test_a_recovery_that_is_interrupted_goes_on(kafka, replica, backend, loses_disk):
    for trace in range(1, 11):
        write_trace(kafka, trace)
    replica().run(0.5)
    member = replica()
    member.marks.at_once = 2
    member.run(0.75)
    assert 0 < member.bench.counters.spans.received < 20
    if loses_disk:
        member = replica()
    else:
        member.crash()
    member.run(12)
    assert copies(backend) == [(trace, True) for trace in range(1, 11)]
    assert member.bench.counters.spans.received == 20


@pytest.mark.parametrize("while_reading", [False, True])
def test_what_retention_deleted_is_counted_and_the_rest_is_read(
    kafka, replica, backend, caplog, while_reading
):
    for trace in range(1, 11):
        kafka.write(SPANS, otlp.span(1, trace=trace))
    replica().run(0.5)
    second = replica()
    second.marks.at_once = 2
    if while_reading:
        second.run(0.25)
    kafka.starts[SPANS] = 6
    if while_reading:
        with pytest.raises(KafkaUnanswered):
            second.reader.step()
    second.run(6)
    gone = 4 if while_reading else 6
    assert (second.bench.counters.kafka.expired, len(copies(backend))) == (gone, 10 - gone)
    assert f"{gone} of the {gone + 4} messages to be read again from spans/0 are lost" in caplog.text


def test_marks_that_could_not_be_seen_at_first_are_read_before_they_are_replaced(kafka, replica, backend):
    write_trace(kafka, 1)
    replica().run(0.5)
    hidden, second = kafka.marks.pop("a"), replica()
    second.assign()
    second.run(2)
    kafka.marks["a"] = hidden
    second.assign(SPANS, LOGS)
    write_trace(kafka, 2)
    second.run(6)
    assert copies(backend) == [(1, True), (2, False)]


def test_no_offset_is_committed_before_a_mark_covers_it(kafka, replica):
    member = replica()
    member.run(1.25)
    member.marks.fault = KafkaUnanswered("timed out")
    write_trace(kafka, 1)
    member.run(3)
    assert member.staging.messages == 3 and kafka.committed[SPANS].offset == 0


def test_an_account_that_may_not_keep_marks_reads_on_and_is_warned(kafka, replica, backend, caplog):
    member = replica()
    member.marks.fault = KafkaRefused("not authorized")
    write_trace(kafka, 1)
    member.run(5)
    assert copies(backend) == [(1, False)] and member.parts.publisher.is_refused
    assert caplog.text.count("so is its backlog: not authorized") == 1


def test_dropped_and_rejected_traces_leave_no_mark(kafka, replica, backend):
    member = replica(drop_traces=["health"])
    backend.rejects = lambda record: True
    kafka.write(SPANS, otlp.span(1, trace=1, name="health"))
    write_trace(kafka, 2)
    member.run(5)
    member.run(1.5)
    assert marked(kafka) == marked(kafka, partition=LOGS) == ()


def test_what_salvage_finds_missing_leaves_no_mark(kafka, replica, backend):
    member = replica()
    refuse(backend)
    write_trace(kafka, 1)
    member.run(5, delivers=False)
    member.bench.stop()
    with closing(sqlite3.connect(member.bench.directory / "collector.db")) as database, database:
        database.execute("DELETE FROM outbox")
    assert b"undelivered records were lost" in run("salvage", "--data-dir", member.bench.directory).stderr
    assert marked(kafka)
    member.crash()
    member.run(1.5)
    assert marked(kafka) == ()


def test_a_trace_that_never_ends_lets_go_of_what_was_delivered_long_ago(kafka, replica):
    member = replica(max_wait="10h")
    pipeline = member.bench.pipeline
    # The second message waits for its parent, which keeps the trace open.
    for number, parent in (1, 0), (2, 99), (3, 1), (4, 1):
        kafka.write(SPANS, otlp.span(number, parent), at=member.bench.now)
        member.run(3)
        pipeline.clock.allow(2000, 2000)
        member.bench.advance(2000)
    member.run(1.5)
    assert marked(kafka) == ((1, 4),)


def test_more_messages_than_are_marked_exactly_are_all_covered(kafka, replica):
    for trace in range(1, 2101):
        kafka.write(SPANS, otlp.span(1, trace=trace))
    replica(settle="1h").run(2)
    assert marked(kafka) == ((0, 2100),)


@given(st.lists(st.integers(1, 9) | st.integers(1, 2**50), max_size=900), st.integers(0, 2**60))
def test_a_mark_fits_in_the_metadata_and_never_leaves_an_offset_out(lengths, first):
    edges = list(itertools.accumulate(lengths, initial=first))
    mark = Mark.of(zip(edges[::2], edges[1::2], strict=False), EPOCH)
    committed = mark.committed("0123456789abcdef", 7)
    owner, read = read_mark(committed)
    assert owner == "0123456789abcdef" and len(committed.metadata) <= MAX_METADATA_BYTES
    assert read.union(mark) == read and (read == mark or len(mark.ranges) > 30)


def test_a_long_mark_keeps_its_widest_gaps():
    mark = Mark.of([(0, 1), *((10**6 + 2 * n, 10**6 + 2 * n + 1) for n in range(1000))], EPOCH)
    assert read_mark(mark.committed("a", 0))[1].messages < 2001


def test_the_text_of_a_mark():
    committed = Committed(40, "otel-bridge-marks/1 0123456789abcdef 1000000 2 5 1")
    assert read_mark(committed) == ("0123456789abcdef", Mark(((40, 42), (47, 48)), EPOCH))
    assert read_mark(committed)[1].committed("0123456789abcdef", 99) == committed
    assert read_mark(Committed(40, "")) is None
