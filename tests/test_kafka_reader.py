"""The reader against a group in memory, on a clock that the test moves. It needs no broker."""

import subprocess
import sys

import pytest

from collector.kafka.buffers import PartitionBuffers
from collector.kafka.claims import MAX_CLAIMS, Claim, Ownership, Position
from collector.kafka.gaps import Gaps
from collector.kafka.recovery import resolve_outside_group
from collector.kafka.settings import KafkaSettings
from collector.kafka.staging import Staging
from collector.pipeline.clock import WaitClock
from otel_bridge import configuration
from otel_bridge.backoff import Patience
from otel_bridge.errors import BridgeError, SettingError
from support import otlp
from support.graphs import graphs_of, only_graph
from support.kafka_in_memory import EPOCH, LOGS, SPANS, TICK, Kafka, Member
from support.program import environment


@pytest.fixture
def kafka():
    return Kafka()


@pytest.fixture
def member(kafka, bench, tmp_path):
    return lambda name="first": Member(kafka, bench(tmp_path / name, settle=2))


def steps(backend):
    return [record["name"] for record in backend.records if record["kind"] == "step"]


def with_commit_in_doubt(kafka, replica, fault):
    kafka.write(SPANS, otlp.span(1))
    replica.commit_fault = fault
    replica.run(5)
    assert replica.staging.messages == 1 and replica.bench.counters.spans.received == 0
    return replica


@pytest.mark.parametrize("fault", ["refused", "answer lost"])
@pytest.mark.parametrize("crashes", [False, True])
def test_a_replica_that_keeps_its_partition_places_a_staged_span_once(kafka, member, backend, fault, crashes):
    replica = with_commit_in_doubt(kafka, member(), fault)
    replica.commit_fault = None
    if crashes:
        replica.crash()
    replica.run(5)
    assert steps(backend) == ["s1"] and replica.bench.counters.spans.received == 1
    assert kafka.committed[SPANS].offset == 1 and not replica.staging.staged


@pytest.mark.parametrize("fault", ["refused", "answer lost"])
@pytest.mark.parametrize("crashes", [False, True])
def test_after_a_handover_one_replica_places_a_staged_span(kafka, member, backend, fault, crashes):
    first = with_commit_in_doubt(kafka, member(), fault)
    kafka.write(SPANS, otlp.span(2, trace=7))
    member("second").run(5)
    if crashes:
        first.crash()
    first.assign()
    first.run(5)
    assert sorted(steps(backend)) == ["s1", "s2"] and not first.staging.staged
    assert first.bench.counters.spans.placed == (fault == "answer lost")
    assert otlp.TRACE_ID in graphs_of(backend.records)


def test_with_the_claims_gone_a_staged_root_is_kept_off_the_trace_id(kafka, member, backend):
    first = with_commit_in_doubt(kafka, member(), "refused")
    kafka.committed[SPANS] = Position(0)
    kafka.write(SPANS, otlp.span(2, 1))
    member("second").run(5)
    first.assign()
    first.run(5)
    graphs = graphs_of(backend.records)
    assert graphs.pop(otlp.TRACE_ID).outline() == ["0 s1", "0.0 s2"]
    assert [graph.outline() for graph in graphs.values()] == [["0 s1"]]
    assert first.bench.counters.kafka.doubted == 1


def test_a_drain_keeps_an_uncommitted_batch_while_the_commit_could_still_land(kafka, member):
    replica = with_commit_in_doubt(kafka, member(), "refused")
    replica.is_listed = True

    def land(_):
        kafka.committed[SPANS] = kafka.committed[SPANS]._replace(offset=1)

    resolve_outside_group(replica.bench.pipeline, replica.staging, replica, Patience(60, sleep=land))
    assert replica.bench.counters.spans.waiting == 1


def test_a_drain_that_cannot_ask_kafka_fails_and_keeps_the_batch(kafka, member):
    replica = with_commit_in_doubt(kafka, member(), "answer lost")
    bench, replica.is_away = replica.bench, True
    with pytest.raises(BridgeError, match="stay staged: the broker is away"):
        resolve_outside_group(
            bench.pipeline, replica.staging, replica, Patience(60, lambda: bench.now, bench.advance)
        )
    assert Staging(bench.pipeline).messages == 1


@pytest.mark.parametrize("late", [otlp.log(1, "late"), otlp.span(2, 1)], ids=["logs", "spans"])
def test_lag_on_a_partition_is_not_silence(kafka, member, backend, late):
    replica, behind = member(), LOGS if late.DESCRIPTOR.name == "LogRecord" else SPANS
    kafka.write(SPANS, otlp.span(1))
    kafka.write(behind, late, at=1)
    replica.visible[behind] = len(kafka.messages[behind]) - 1
    replica.run(30)
    assert not backend.records and replica.reader.lags[behind] == 1
    replica.visible.clear()
    replica.run(4)
    assert only_graph(backend.records).closing
    assert replica.bench.counters.spans.placed + replica.bench.counters.logs.placed == 2


def test_a_broker_that_is_away_is_not_silence(kafka, member, backend):
    replica = member()
    kafka.write(SPANS, otlp.span(1))
    replica.run(1)
    replica.is_away = True
    replica.run(30)
    assert not backend.records
    kafka.write(SPANS, otlp.span(2, 1), at=31)
    replica.is_away = False
    replica.run(1)
    assert not backend.records
    replica.run(3)
    assert steps(backend) == ["s1", "s2"]


@pytest.mark.parametrize("seconds_a_message", [TICK, 3600])
def test_a_replica_that_never_catches_up_still_places(kafka, member, seconds_a_message):
    replica = member()
    for number in range(1, 100):
        kafka.write(SPANS, otlp.span(1, trace=number), at=(number - 100) * seconds_a_message)
    for number in range(1, 61):
        replica.visible[SPANS] = number
        replica.run(TICK)
    assert replica.bench.counters.spans.waiting <= 2 / TICK + 2
    assert replica.bench.counters.spans.received == 60


def test_a_flood_of_bad_messages_is_counted_and_takes_bounded_disk_space(kafka, bench, backend, tmp_path):
    replica = Member(kafka, bench(max_disk="1MiB", settle=1))
    kafka.messages[SPANS] += [(EPOCH, b"", b"\xff" * 20_000)] * 100
    kafka.write(SPANS, otlp.span(1, attributes={"text": "x" * 70_000}))
    kafka.write(SPANS, otlp.span(2))
    replica.run(10)
    counters = replica.bench.counters
    assert (counters.kafka.set_aside["undecodable"], counters.kafka.set_aside["too_large"]) == (100, 1)
    assert steps(backend) == ["s2"]
    sizes = [file.stat().st_size for file in (tmp_path / "data").glob("set-aside*")]
    assert len(sizes) == 2 and max(sizes) <= (1 << 20) // 64


def test_a_partition_that_is_ahead_waits_for_the_others_and_is_paused():
    buffers = PartitionBuffers([SPANS, LOGS])
    for offset in range(40):
        buffers.add(SPANS, offset, offset, b"", bytes(1 << 20))
    buffers.add(LOGS, 0, 1.5, b"", b"")
    assert [message.time for _, message in buffers.ready()] == [0, 1, 1.5]
    assert buffers.full(set()) == {SPANS} and buffers.taken_until() == 1.5


def test_a_rationed_clock_runs_neither_past_its_ration_nor_faster_than_time():
    moments = [0]
    clock = WaitClock(100, 0, lambda: moments[-1])
    clock.allow(3600, most=2)
    moments.append(1)
    assert clock.now() == 101
    moments.append(50)
    clock.allow(1, most=2)
    assert clock.now() == 102
    moments.append(60)
    assert clock.now() == 103


def test_claims_outlast_many_handovers_and_fit_in_the_metadata():
    position = Position(-1).claimed("us", 5)._replace(offset=9)
    for number in range(MAX_CLAIMS):
        assert position.verdict(Claim("us", 5), 9) is Ownership.OURS
        position = Position.read(position.offset, position.claimed(f"{number:016x}", 2**62).metadata)
    assert position.verdict(Claim("us", 5), 9) is Ownership.UNKNOWN
    assert len(position.metadata) <= 1200
    assert Position.read(3, "someone else's a@1") == Position(3)


@pytest.mark.parametrize("key", ["enable.auto.commit", "topic.auto.offset.reset", "group.id"])
def test_an_option_that_would_break_a_guarantee_is_refused_without_showing_values(key):
    with pytest.raises(SettingError, match=f"{key} cannot be set") as refusal:
        configuration.load(KafkaSettings, {"kafka_options": ["sasl.password=hunter2", f"{key}=x"]}, {})
    assert "hunter2" not in str(refusal.value)


def test_without_the_extra_kafka_is_one_line(tmp_path):
    hide = "import sys; sys.modules['confluent_kafka'] = None; from collector.cli import main; exit(main())"
    flags = "--kafka", "127.0.0.1:9", "--data-dir", tmp_path, "--listen", "0"
    command = [sys.executable, "-c", hide, "collect", *flags]
    outcome = subprocess.run(command, capture_output=True, text=True, env=environment(), timeout=60)
    assert outcome.stderr == "otel-bridge: kafka needs an extra: pip install '.[kafka]' in a checkout\n"


def test_one_second_fetch_checks_every_gap_that_the_first_found():
    gaps = Gaps()
    assert gaps.is_new(1, 2)
    for offset in 2, 4, 5:
        gaps.note(offset, is_end=False)
    gaps.note(7, is_end=True)
    assert not any(gaps.is_new(expected, expected + 1) for expected in (1, 3, 6))
    assert gaps.is_new(5, 6)
