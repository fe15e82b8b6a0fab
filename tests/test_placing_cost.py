"""What placing costs, counted in lines of Python run, which no other load on the machine changes."""

import sys

import pytest

from otel_bridge.assembly.assembler import Assembler
from otel_bridge.assembly.memory import MemoryTraces
from otel_bridge.settings import GraphSettings, WaitSettings
from otel_bridge.spans import RUNNING
from support.assembly import converted
from support.otlp import span
from tests.test_promises import decoded


def lines_run(work):
    events = 0

    def count(*_):
        nonlocal events
        events += 1
        return count

    before = sys.gettrace()
    sys.settrace(count)
    try:
        work()
    finally:
        sys.settrace(before)
    return events


def calls(number, status_of):
    get = {"http.request.method": "GET", "url.full": "http://shop.test/a"}
    tries = (
        span(n, 1, "GET", attributes=get | {"http.response.status_code": status_of(n)}, kind=3)
        for n in range(2, number)
    )
    return [span(1), *tries]


@pytest.mark.parametrize(("status_of", "most"), [(lambda n: 503, 4), (lambda n: 503 if n % 2 else 200, 8)])
def test_many_failed_tries_of_one_call_cost_little_more_than_successes(status_of, most):
    failing, succeeding = calls(500, status_of), calls(500, lambda n: 200)
    assert lines_run(lambda: converted(failing)) < most * lines_run(lambda: converted(succeeding))


def test_a_model_call_costs_no_more_among_many_running_steps():
    def cost(running):
        memory = MemoryTraces(Assembler(GraphSettings(), WaitSettings(), in_process=True), 1 << 28)
        started = decoded([span(1), *(span(n, 1) for n in range(2, running))])
        for each in started:
            each.state = RUNNING
        memory.add_spans(started, 0)
        first, second = (
            decoded([span(n, 2, attributes={"gen_ai.usage.input_tokens": n})]) for n in (9000, 9001)
        )
        memory.add_spans(first, 0)
        return lines_run(lambda: memory.add_spans(second, 0))

    assert cost(2000) < 1.1 * cost(20)
