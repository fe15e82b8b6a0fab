"""A process may be frozen once its flush returns. What the stock exporter has delivered by then, we have."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor

from otel_bridge import ExecutionGraphExporter, ExecutionGraphProcessor
from otel_bridge.sdk import delivery_wait
from support.backend import RESET, Answer, RecordingBackend
from support.waiting import eventually


def failing(*answers):
    left = list(answers)
    return lambda *_: left.pop(0) if left else None


def slow(seconds):
    return lambda *_: time.sleep(seconds)


def provider_of(processor):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(processor)
    return provider


def handle(provider):
    provider.get_tracer("app").start_span("handler").end()
    return provider.force_flush()


def closes(backend):
    return sum(record["kind"] == "trace-close" for record in backend.records)


def stock_delivers(fault, processor):
    with closing(RecordingBackend()) as backend:
        taken = []
        backend.answer = lambda *_: fault() or taken.append(1) or Answer(200)
        provider = provider_of(processor(OTLPSpanExporter(f"{backend.url}/v1/traces")))
        handle(provider)
        provider.shutdown()
        return bool(taken)


def we_deliver(fault, processor):
    with closing(RecordingBackend()) as backend, ExitStack() as stack:
        backend.fault = fault
        provider = provider_of(processor(ExecutionGraphExporter(backend.url)))
        stack.callback(provider.shutdown)
        handle(provider)
        return closes(backend) == 1


FAULTS = {
    "one 503": lambda: failing(Answer(503)),
    "three 503s": lambda: failing(*[Answer(503)] * 3),
    "a 429 that asks for 3 s": lambda: failing(Answer(429, headers={"Retry-After": 3})),
    "a reset": lambda: failing(RESET),
    "2.5 s for each request": lambda: slow(2.5),
    "5.5 s for each request": lambda: slow(5.5),
}


def test_what_the_stock_exporter_delivers_before_a_flush_returns_we_deliver():
    cases = [(name, processor) for name in FAULTS for processor in (BatchSpanProcessor, SimpleSpanProcessor)]
    with ThreadPoolExecutor(2 * len(cases)) as pool:
        runs = {
            (name, processor, sends): pool.submit(sends, FAULTS[name](), processor)
            for name, processor in cases
            for sends in (stock_delivers, we_deliver)
        }
    assert [case for case, run in runs.items() if not run.result()] == []


def test_a_flush_waits_for_the_batch_that_the_processors_own_thread_has_taken(backend):
    asked, failures = threading.Event(), failing(Answer(503))
    backend.fault = lambda *_: asked.set() or failures()
    provider = provider_of(BatchSpanProcessor(ExecutionGraphExporter(backend.url), schedule_delay_millis=10))
    provider.get_tracer("app").start_span("handler").end()
    assert asked.wait(30) and provider.force_flush()
    assert closes(backend) == 1
    provider.shutdown()


def test_the_next_flush_after_an_outage_does_not_wait_out_the_backoff(backend):
    backend.fault = failing(Answer(503, headers={"Retry-After": 600}))
    provider = provider_of(BatchSpanProcessor(ExecutionGraphExporter(backend.url)))
    handle(provider)
    assert closes(backend) == 0
    handle(provider)
    assert closes(backend) == 2
    provider.shutdown()


@pytest.mark.parametrize(("status", "tries"), [(401, 1), (404, 1), (503, 2)])
def test_a_backend_that_stays_down_is_given_up_as_the_stock_exporter_gives_it_up(
    backend, monkeypatch, caplog, status, tries
):
    monkeypatch.setattr(delivery_wait, "_LAST_TRY_SECONDS", 0.2)
    backend.fault = lambda *_: Answer(status)
    provider = provider_of(BatchSpanProcessor(ExecutionGraphExporter(backend.url)))
    handle(provider)
    assert 1 <= len(backend.posts) <= tries and "not delivered yet" in caplog.text
    backend.fault = None
    provider.shutdown()
    assert closes(backend) == 1


def test_a_hanging_backend_does_not_fill_the_batch_processors_queue(backend):
    release = threading.Event()
    backend.fault = lambda *_: release.wait() and None
    processor = BatchSpanProcessor(ExecutionGraphExporter(backend.url), schedule_delay_millis=20)
    provider = provider_of(processor)
    for _ in range(6):
        for _ in range(600):
            provider.get_tracer("app").start_span("handler").end()
        eventually(lambda: not processor._batch_processor._queue, 5)
    release.set()
    provider.shutdown()
    assert closes(backend) == 3600


def test_at_exit_a_slow_backend_gets_the_close_too(backend):
    backend.fault = slow(2.7)
    provider = provider_of(ExecutionGraphProcessor(backend.url))
    provider.get_tracer("app").start_span("handler").end()
    provider.shutdown()
    assert closes(backend) == 1


def test_our_own_flush_is_false_once_after_a_rejection(backend):
    backend.rejects = lambda record: record["kind"] == "step"
    provider = provider_of(ExecutionGraphProcessor(backend.url))
    assert (handle(provider), provider.force_flush()) == (False, True)
    provider.shutdown()
