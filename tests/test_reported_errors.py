"""An error that is kept from the app still reaches the log."""

import re
import threading
from types import SimpleNamespace

import pytest

from otel_bridge import ExecutionGraphExporter, ExecutionGraphLogProcessor
from otel_bridge.assembly import assembler, writing
from support.otlp import request, span
from support.sdk import sdk_spans
from tests.test_exporter import app

NO_THREADS = """
import logging, signal, threading
signal.alarm(20)
os.register_at_fork(after_in_child=lambda: signal.alarm(20))
def refuse(thread):
    raise RuntimeError("can't start new thread")
"""


def tracebacks(caplog):
    return re.findall(r"(?s)Traceback \(most recent call last\):\n.*?\n(\w+)", caplog.text)


@pytest.fixture
def broken_translator(monkeypatch):
    monkeypatch.setattr(writing, "span_entry", lambda *_: 1 / 0)


def test_the_exporter_logs_one_traceback_for_failed_translations(backend, caplog, broken_translator):
    exporter = ExecutionGraphExporter(backend.url)
    for trace in 1, 2:
        exporter.export(sdk_spans(request(span(1, trace=trace))))
    exporter.shutdown()
    assert tracebacks(caplog) == ["ZeroDivisionError"]


def test_a_trace_that_the_exporter_cannot_place_is_lost_alone(backend, caplog, monkeypatch):
    build = assembler.build_tree
    monkeypatch.setattr(
        assembler, "build_tree", lambda spans, *a, **k: 1 / 0 if spans[1:] else build(spans, *a, **k)
    )
    exporter = ExecutionGraphExporter(backend.url)
    exporter.export(sdk_spans(request(span(1, trace=1), span(2, 1, trace=1), span(1, trace=2))))
    exporter.shutdown()
    assert (list(backend.graphs()), tracebacks(caplog)) == ([f"{2:032x}"], ["ZeroDivisionError"])
    assert "2 spans lost" in caplog.text


def test_the_collector_logs_one_traceback_for_failed_translations(bench, caplog, broken_translator):
    collector = bench()
    for trace in 1, 2:
        collector.offer(span(1, trace=trace))
        collector.advance(20)
    assert collector.counters.spans.lost == {"untranslatable": 2}
    assert tracebacks(caplog) == ["ZeroDivisionError"]


@pytest.mark.parametrize("signal", ["span", "log"])
def test_what_cannot_be_read_is_logged_with_its_traceback(backend, caplog, signal):
    exporter, unreadable = ExecutionGraphExporter(backend.url), SimpleNamespace(span_id=1)
    if signal == "span":
        exporter.export([unreadable])
    else:
        ExecutionGraphLogProcessor(exporter).on_emit(SimpleNamespace(log_record=unreadable))
    exporter.shutdown()
    assert tracebacks(caplog) == ["AttributeError"]


def test_a_log_record_after_shutdown_is_reported(backend, caplog):
    exporter = ExecutionGraphExporter(backend.url)
    exporter.shutdown()
    ExecutionGraphLogProcessor(exporter).on_emit(SimpleNamespace(log_record=SimpleNamespace(span_id=1)))
    assert "1 log records left out: they came after shutdown" in caplog.text


def test_a_forked_child_that_can_start_no_thread_says_so_to_a_handler_that_makes_spans(backend):
    code = """
provider.add_span_processor(SimpleSpanProcessor(ExecutionGraphExporter(shutdown_timeout=0)))
class Spanning(logging.StreamHandler):
    def emit(self, record):
        super().emit(record)
        tracer.start_span("log").end()
logging.getLogger("otel_bridge").addHandler(Spanning())
threading.Thread.start = refuse
if os.fork():
    os.wait()
"""
    log = app(NO_THREADS + code, backend.url).stderr.splitlines()
    for purpose in "send records", "place queued spans":
        assert log.count(f"cannot start a thread to {purpose}: can't start new thread") == 1


def test_a_reentrant_flush_that_can_start_no_thread_says_so(backend):
    code = """
exporter = ExecutionGraphExporter()
class Flushing(logging.StreamHandler):
    def emit(self, record):
        super().emit(record)
        assert not exporter.force_flush()
logging.getLogger().addHandler(Flushing())
threading.Thread.start = refuse
exporter.export([object()])
"""
    assert app(NO_THREADS + code, backend.url).stderr.count("cannot start a thread to flush") == 1


def test_a_second_sender_that_cannot_start_is_logged_under_no_lock(backend, caplog, monkeypatch):
    exporter, start, locked = ExecutionGraphExporter(backend.url), threading.Thread.start, []

    def refuse_senders(thread):
        if thread.name.startswith("otel-bridge-sender"):
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", refuse_senders)
    lock = exporter._per_process.pipeline()._dispatcher._work
    monkeypatch.setattr(caplog.handler, "filters", [lambda _: locked.append(lock._is_owned()) or True])
    exporter.export(sdk_spans(request(span(1))))
    exporter.shutdown()
    assert "cannot start a thread to send records" in caplog.text and locked == [False]
    assert backend.graph().outline() == ["0 s1"]
