"""The retry statistics in /metrics."""

import pytest

from collector.pipeline import operation_counts
from support.otlp import span

TOKENS = {"gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 1}
RETRYABLE = {"otel_bridge.retryable": True}


def rows(collector):
    table = {}
    for name, value in collector.metrics().items():
        if name.startswith("operation_") and value:
            key, _, labels = name.removeprefix("operation_").partition("_total.")
            table.setdefault(labels, {})[key] = value
    return table


def attempt(number, start, **fields):
    return span(number, 1, "job", start, start + 50, RETRYABLE, **fields)


def test_each_operation_has_its_retries_time_and_tokens(bench):
    collector = bench().serve(running=False)
    calls = [span(10 + n, 2 + n, "chat", 100 * n + 20, attributes=TOKENS) for n in range(2)]
    collector.offer(
        span(1, name="run", start=0, end=500), attempt(2, 10, failed=True), attempt(3, 110), *calls
    )
    collector.advance(10)
    assert rows(collector) == {
        "run.app": {"steps": 1, "attempts": 1},
        "job.app": {"steps": 1, "attempts": 2, "failed_attempts": 1, "retried": 1, "recovered": 1}
        | {"wasted_seconds": 0.1},
        "chat.app": {"steps": 2, "attempts": 2, "input_tokens": 20, "output_tokens": 2, "wasted_tokens": 11},
    }


def test_a_late_attempt_continues_its_step_and_no_counter_falls(bench):
    collector = bench().serve(running=False)
    collector.offer(span(1, name="run", start=0), attempt(2, 10, failed=True))
    for number, failed in ((3, True), (4, False)):
        collector.advance(10)
        collector.offer(attempt(number, 100 * (number - 2) + 10, failed=failed))
    collector.advance(9)
    assert rows(collector)["job.app"]["retried"] == 1
    collector.advance(1)
    collector.advance(60)
    counts = {"steps": 1, "attempts": 3, "failed_attempts": 2, "retried": 1, "wasted_seconds": 0.2}
    assert rows(collector)["job.app"] == counts | {"recovered": 1}


@pytest.mark.parametrize(
    ("name", "attributes", "operation"),
    [
        ("GET", {"url.full": "https://me:hunter2@shop.test:8443/a/1"}, "GET shop.test:8443/a/{id}"),
        ("GET /users/100/orders/9f8c-11d2/v2", {}, "GET /users/{id}/orders/{id}/v2"),
        ("HTTP POST", {"net.peer.name": "shop.test"}, "HTTP POST shop.test"),
        ("GET", {"server.address": "shop.test", "http.route": "/a/{id}"}, "GET /a/{id}"),
        ("GET /a", {"server.address": "shop.test"}, "GET /a"),
        ("GET", {}, "GET"),
        ('login "x"\npassword=hunter2', {}, 'login "x"\npassword=[REDACTED]'),
    ],
)
def test_an_operation_is_named_as_its_records_show_it(bench, name, attributes, operation):
    collector = bench().serve(running=False)
    collector.offer(span(1, name=name, attributes=attributes))
    collector.advance(10)
    assert list(rows(collector)) == [f"{operation}.app"]


def test_what_a_pattern_removes_from_the_records_is_not_in_the_metrics(bench):
    collector = bench(redact_patterns=r"\w+\.internal").serve(running=False)
    collector.offer(span(1, name="GET", attributes={"server.address": "payroll.internal"}))
    collector.advance(10)
    assert list(rows(collector)) == ["GET [REDACTED].app"]


def test_a_service_with_many_operations_pushes_out_only_its_own(bench, monkeypatch):
    monkeypatch.setattr(operation_counts, "MAX_OF_A_SERVICE", 2)
    collector = bench().serve(running=False)
    collector.offer(span(1), *(span(n, 1) for n in range(2, 8)))
    collector.offer(span(1, trace=999), resource={"service.name": "quiet"})
    collector.advance(10)
    steps = {name: counts["steps"] for name, counts in rows(collector).items()}
    assert steps == {"s1.app": 1, "s2.app": 1, "(other).app": 5, "s1.quiet": 1}
    assert all(value for name, value in collector.metrics().items() if name.startswith("operation_"))
