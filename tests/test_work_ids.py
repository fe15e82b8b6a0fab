"""Attempts in different traces are tied by identity, and say whether another will follow."""

import pytest

from support.assembly import converted, graph_of
from support.graphs import graphs_of, only_graph
from support.otlp import event, request, span

SERVER, CONSUMER = 2, 5
MESSAGE = {"messaging.system": "sqs", "messaging.destination.name": "orders", "messaging.message.id": "m-1"}
PAYMENT = {"http.request.method": "POST", "http.request.header.idempotency-key": ["k-1"]}
SENT_BY = {"links": [{"trace_id": b"\1" * 16, "span_id": b"\1" * 8}], "kind": CONSUMER}


def work_of(attributes, trace=1, service="app", name="work", settings=None, **fields):
    body = request(
        span(1, 0, name, attributes=attributes, trace=trace, **fields), resource={"service.name": service}
    )
    return only_graph(converted(body, **settings or {})).entry(name).get("work_id")


@pytest.mark.parametrize(
    ("attributes", "other", "fields"),
    [
        (MESSAGE, {"messaging.message.id": "m-2"}, {"kind": CONSUMER}),
        (MESSAGE, {"messaging.destination.name": "audit"}, {"kind": CONSUMER}),
        (PAYMENT, {"http.request.header.idempotency-key": ["k-2"]}, {"kind": SERVER}),
        (PAYMENT, {"url.path": "/refunds"}, {"kind": SERVER}),
        ({"job.id": "j-1"}, {"job.id": "j-2"}, {}),
        ({"otel_bridge.retry_key": "a"}, {"otel_bridge.retry_key": "b"}, {}),
        ({"video": "intro"}, {"video": "outro"}, SENT_BY),
    ],
)
def test_one_piece_of_work_has_one_id(attributes, other, fields):
    first = work_of(attributes, **fields)
    assert first and first == work_of(attributes | {"queue.delivery_count": 2}, 2, failed=True, **fields)
    assert first not in (
        work_of(attributes | other, **fields),
        work_of(attributes, service="other", **fields),
    )


@pytest.mark.parametrize(
    ("attributes", "fields"),
    [
        ({"job.id": "nightly"}, {}),
        ({"job.id": "4f1c", "job.trigger": "cron[hour=3]"}, {}),
        ({"job.id": "j-1"}, {"kind": SERVER}),
        ({"http.request.method": "GET", "url.path": "/health"}, {"kind": SERVER}),
    ],
)
def test_a_schedule_a_poll_and_a_url_tie_nothing(attributes, fields):
    assert work_of(attributes, **fields) is None


def test_an_id_that_is_redacted_is_in_no_digest():
    assert work_of({"job.id": "123-45-6789"}, settings={"redact_keys": ["job.id"]}) is None


@pytest.mark.parametrize(
    ("attributes", "is_kept"),
    [
        ({"messaging.rabbitmq.redelivered": True}, True),
        ({"aws.sqs.ApproximateReceiveCount": "2"}, True),
        ({"aws.sqs.ApproximateReceiveCount": "1", "max_attempt": 5}, False),
    ],
)
def test_sampling_keeps_a_delivery_that_shows_it_is_not_the_first(attributes, is_kept):
    spans = [span(1, attributes=MESSAGE | attributes, kind=CONSUMER)]
    assert len(graphs_of(converted(spans, sample_rate=0))) == is_kept


@pytest.mark.parametrize(
    ("attributes", "raised", "will_retry", "error_class"),
    [
        (
            {"celery.state": "RETRY", "celery.retry.reason": "Retry in 2s: OSError('no')"},
            None,
            True,
            "OSError",
        ),
        ({"celery.state": "FAILURE"}, "OSError", None, "OSError"),
        ({}, "arq.worker.Retry", True, "arq.worker.Retry"),
        ({"huey.retries_left": 1}, "OSError", True, "OSError"),
        ({"huey.retries_left": 0}, "OSError", None, "OSError"),
    ],
)
def test_a_failed_attempt_may_say_that_another_will_follow(attributes, raised, will_retry, error_class):
    events = [event("exception", 11, {"exception.type": raised})] if raised else []
    graph = graph_of(span(1, attributes=attributes, events=events, failed=True, kind=CONSUMER))
    assert (graph.entry("s1").get("will_retry"), graph.step("s1")["error_class"]) == (will_retry, error_class)
