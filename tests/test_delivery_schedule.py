"""Batching and backoff, with time as an argument."""

import itertools

import pytest

from otel_bridge.delivery.outbox import EntryInfo
from otel_bridge.delivery.protocol import Unanswered, retry_after_seconds
from otel_bridge.delivery.schedule import Schedule
from otel_bridge.settings import DeliverySettings

MUCH = 1 << 30


def entries(graphs):
    return [EntryInfo(number, graph, 1, 100) for number, graph in enumerate(graphs, 1)]


@pytest.fixture
def schedule():
    return Schedule(DeliverySettings())


def test_pauses_double_with_jitter_up_to_the_limit_and_end_with_a_success(schedule):
    now, pauses = 0.0, []
    for _ in range(40):
        schedule.failed(schedule.claim(entries("a"), now, MUCH), Unanswered("down"), now)
        assert not schedule.may_send(now)
        pauses.append(schedule.next_change(now) - now)
        now = schedule.next_change(now)
    for failures, pause in enumerate(pauses):
        longest = min(30, 0.5 * 2**failures)
        assert longest / 2 - 1e-6 <= pause <= longest + 1e-6
    assert len({round(pause, 3) for pause in pauses[10:]}) > 20
    schedule.succeeded(schedule.claim(entries("a"), now, MUCH), now)
    schedule.failed(schedule.claim(entries("a"), now, MUCH), Unanswered("down"), now)
    assert schedule.may_send(now + 0.5)


def test_retry_after_is_obeyed(schedule):
    schedule.failed(schedule.claim(entries("a"), 0, MUCH), Unanswered("busy", retry_after=120), 0)
    assert not schedule.may_send(119) and schedule.may_send(120)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", 7),
        ("Thu, 01 Jan 1970 00:02:00 GMT", 20),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 0),
        ("86400", 600),
        *((odd, 0) for odd in ("", "soon", "-5", "nan", "1x", "²")),
    ],
)
def test_retry_after_is_seconds_or_a_date_and_bounded(header, seconds):
    assert retry_after_seconds(header, 100) == seconds


def test_requests_that_fail_together_are_one_failure_and_then_one_at_a_time_is_tried(schedule):
    waiting = entries("abcd")
    for batch in [schedule.claim(waiting, 0, 101) for _ in waiting]:
        schedule.failed(batch, Unanswered("down"), 0)
    assert schedule.failures == 1 and schedule.may_send(1)
    schedule.claim(waiting, 1, 101)
    assert not schedule.may_send(1)


def test_a_graph_is_in_one_request_at_a_time(schedule):
    waiting = entries("aab")
    assert schedule.claim(waiting, 0, 101) == waiting[:1]
    assert schedule.claim(waiting, 0, MUCH) == waiting[2:]


def test_retrying_a_failed_graph_does_not_read_the_whole_backlog(schedule):
    schedule.failed(schedule.claim(entries("a"), 0, MUCH), Unanswered("500", may_be_content=True), 0)
    others = (EntryInfo(number, str(number), 1, 100) for number in range(2, 100_000))
    assert schedule.claim(itertools.chain(entries("a"), others), 100, MUCH) == entries("a")
    assert next(others).id < 5000
