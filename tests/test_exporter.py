import json
import logging
import math
import sys
import textwrap

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.propagate import extract, inject
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import otel_bridge
from otel_bridge import ExecutionGraphExporter
from support.assembly import converted
from support.backend import Answer
from support.graphs import only_graph
from support.otlp import request, span
from support.ports import held_port
from support.program import run_python
from support.sdk import sdk_spans

PRELUDE = """
import ctypes, os, sys, time
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from otel_bridge import ExecutionGraphExporter, ExecutionGraphProcessor
provider = TracerProvider()
tracer = provider.get_tracer("app")
"""


def app(code, url, **variables):
    done = run_python("-c", PRELUDE + textwrap.dedent(code), OTEL_BRIDGE_ENDPOINT=url, **variables)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def traced(backend):
    providers = []

    def make(processor=BatchSpanProcessor, **settings):
        providers.append(TracerProvider())
        providers[-1].add_span_processor(processor(ExecutionGraphExporter(backend.url, **settings)))
        return providers[-1], providers[-1].get_tracer("app")

    yield make
    for provider in providers:
        provider.shutdown()


def test_the_public_names_and_what_importing_them_loads():
    assert otel_bridge.__all__ == [
        "ExecutionGraphExporter",
        "ExecutionGraphLogProcessor",
        "ExecutionGraphProcessor",
    ]
    loaded = run_python("-c", "import otel_bridge, sys; print(*sys.modules)").stdout.split()
    assert "otel_bridge" in loaded
    assert not {"grpc", "google.protobuf", "aiohttp", "collector", "sqlite3"} & set(loaded)


@pytest.mark.parametrize("processor", [BatchSpanProcessor, SimpleSpanProcessor])
def test_after_force_flush_the_server_has_what_a_file_would_give(traced, backend, processor):
    provider, tracer = traced(processor, api_key="k3y")
    provider.add_span_processor(SimpleSpanProcessor(kept := InMemorySpanExporter()))
    odd = {"nan": math.nan, "floats": [1.0, 1e-7, 1e21], "big": 2**63 - 1, "text": "é😀", "flag": False}
    with tracer.start_as_current_span("root", attributes=odd) as root:
        for _ in range(2):
            with (
                pytest.raises(KeyError),
                tracer.start_as_current_span("call", attributes={"sku": 7}, links=[trace.Link(root.context)]),
            ):
                raise KeyError("sku")
    provider.force_flush()
    from_file = converted(encode_spans(kept.get_finished_spans()).SerializeToString())
    assert backend.records == [json.loads(line) for line in from_file.splitlines()]
    assert backend.graph().outline() == ["0 root", "0.0 call", "0.0 call #1"]
    assert backend.posts[0]["headers"]["Authorization"] == "Bearer k3y"


@pytest.mark.parametrize("suffix", ["/base", "/base/", "/base/v1/records"])
def test_the_endpoint_may_name_the_route_or_not(backend, suffix):
    exporter = ExecutionGraphExporter(backend.url + suffix)
    exporter.export(sdk_spans(request(span(1))))
    exporter.shutdown()
    assert backend.posts[0]["headers"]["X-Path"] == "/base/v1/records"


def test_a_lone_surrogate_becomes_a_replacement_character(traced, backend):
    _, tracer = traced(SimpleSpanProcessor)
    tracer.start_span("a\ud800", attributes={"k\udfff": "v\ud800", "user.id": "\ud800"}).end()
    assert backend.graph().slot("a\ufffd", "input") == {"k\ufffd": "v\ufffd", "user.id": "\ufffd"}


def test_two_services_in_one_trace_give_two_graphs_that_do_not_collide(traced, backend):
    (front, front_tracer), (back, back_tracer) = traced(), traced()
    with front_tracer.start_as_current_span("request") as root:
        inject(headers := {})
    with back_tracer.start_as_current_span("serve", extract(headers)):
        back_tracer.start_span("query").end()
    front.force_flush(), back.force_flush()
    graphs, trace_id = backend.graphs(), f"{root.context.trace_id:032x}"
    assert graphs.pop(trace_id).outline() == ["0 request"]
    [other] = graphs.values()
    assert (other.outline(), other.lost) == (["0 serve", "0.0 query"], 0)
    assert other.opening["tags"]["otel.trace_id"] == trace_id


def test_children_wait_for_their_root_and_are_placed_without_it_at_shutdown(traced, backend):
    provider, tracer = traced(SimpleSpanProcessor)
    tracer.start_span("child", trace.set_span_in_context(tracer.start_span("never ends"))).end()
    assert not backend.records
    provider.shutdown()
    assert (backend.graph().outline(), backend.graph().lost) == (["0 (missing span) …", "0.0 child"], 1)


def test_rejected_records_are_counted_in_the_close(traced, backend):
    backend.rejects = lambda record: record.get("name") == "unwanted"
    provider, tracer = traced()
    with tracer.start_as_current_span("root"):
        tracer.start_span("unwanted").end()
    provider.force_flush()
    assert backend.graph().lost == 1


def test_memory_is_bounded_and_every_dropped_span_is_counted(backend, caplog):
    backend.fault = lambda *_: Answer(401)
    exporter = ExecutionGraphExporter(backend.url, max_memory="256KiB", max_backoff=0.05)
    spans = [span(1, trace=n, attributes={"text": str(n) * 2000}) for n in range(100, 400)]
    results = [exporter.export(sdk_spans(request(each))) for each in spans]
    backend.fault = None
    exporter.shutdown()
    delivered = sum(len(graph.steps) for graph in backend.graphs().values())
    dropped = sum(record.args[0] for record in caplog.records if "memory bound" in record.msg)
    assert 10 < delivered < 256 / 6
    assert dropped == len(spans) - delivered == results.count(SpanExportResult.FAILURE)


def test_a_healthy_server_takes_more_than_the_memory_bound_in_one_export(backend):
    exporter = ExecutionGraphExporter(backend.url, max_memory="256KiB")
    spans = [span(1, trace=n, attributes={"text": str(n) * 2000}) for n in range(100, 200)]
    assert exporter.export(sdk_spans(request(*spans))) == SpanExportResult.SUCCESS
    exporter.shutdown()
    assert len(backend.graphs()) == 100


def test_nothing_raises_into_the_app(backend, caplog):
    exporter = ExecutionGraphExporter(backend.url)
    exporter.export([object(), *sdk_spans(request(span(1)))])
    assert exporter.export(None) == SpanExportResult.FAILURE
    exporter.shutdown()
    exporter.shutdown()
    assert exporter.export(sdk_spans(request(span(2)))) == SpanExportResult.FAILURE
    assert only_graph(backend.records).outline() == ["0 s1"]
    assert "1 spans lost: they could not be translated" in caplog.text
    assert "1 spans lost: they came after shutdown" in caplog.text


def test_a_bad_argument_raises_but_a_bad_variable_only_turns_sending_off(monkeypatch, caplog):
    with pytest.raises(ValueError, match="endpoint"):
        ExecutionGraphExporter("localhost:4320")
    with pytest.raises(TypeError, match="max_memroy"):
        ExecutionGraphExporter(max_memroy=1)
    monkeypatch.setenv("OTEL_BRIDGE_MAX_MEMORY", "lots")
    assert ExecutionGraphExporter().export([]) == SpanExportResult.FAILURE
    assert [r.levelno for r in caplog.records if "OTEL_BRIDGE_MAX_MEMORY" in r.message] == [logging.ERROR]


def test_a_variable_selects_the_exporter_with_no_code(backend):
    code = """
        from opentelemetry import trace
        from opentelemetry.sdk._configuration import _OTelSDKConfigurator
        _OTelSDKConfigurator().configure()
        trace.get_tracer("app").start_span("auto").end()
    """
    app(code, backend.url, OTEL_TRACES_EXPORTER="execution_graph")
    assert backend.graph().outline() == ["0 auto"]


@pytest.mark.parametrize("fork", ["os.fork", "ctypes.PyDLL(None).fork"])
@pytest.mark.parametrize(
    "processor", ["SimpleSpanProcessor(ExecutionGraphExporter())", "ExecutionGraphProcessor()"]
)
def test_after_a_fork_each_process_sends_its_own_spans(backend, fork, processor):
    if fork != "os.fork" and sys.version_info >= (3, 13):
        pytest.skip("a known limit: with no hooks, the child can hang in this Python's locks")
    code = f"""
        from opentelemetry.trace import set_span_in_context
        provider.add_span_processor(processor := {processor})
        root = tracer.start_span("parent's root")
        tracer.start_span("parent's child", set_span_in_context(root)).end()
        # With no hooks, CPython itself can hang if another thread wants the GIL at the fork.
        getattr(processor, "span_exporter", processor).force_flush()
        time.sleep(0.1)
        if child := {fork}():
            assert os.waitpid(child, 0)[1] == 0
            root.end()
        else:
            import random
            random.seed()
            tracer.start_span("forked").end()
            provider.shutdown()
            os._exit(0)
    """
    app(code, backend.url, OTEL_BRIDGE_OPEN_AFTER="1h")
    names = sorted(record["name"] for record in backend.records if "name" in record)
    assert names == ["forked", "parent's child", "parent's root"]


def test_a_multiprocessing_worker_sends_its_spans_before_it_exits(backend):
    code = """
        import multiprocessing
        provider.add_span_processor(ExecutionGraphProcessor())
        worker = multiprocessing.get_context("fork").Process(target=lambda: tracer.start_span("work").end())
        worker.start()
        worker.join()
    """
    app(code, backend.url)
    assert only_graph(backend.records).outline() == ["0 work"]


def test_with_the_server_down_the_app_exits_and_says_what_was_not_sent():
    code = """
        provider.add_span_processor(BatchSpanProcessor(ExecutionGraphExporter(shutdown_timeout=0.3)))
        tracer.start_span("alone").end()
    """
    with held_port() as port:
        logged = app(code, f"http://127.0.0.1:{port}").stderr
    assert "3 records were not sent before shutdown: cannot connect" in logged


def test_our_own_requests_make_no_spans(backend):
    code = """
        import httpx, threading
        from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
        HTTPXClientInstrumentor().instrument(tracer_provider=provider)
        provider.add_span_processor(SimpleSpanProcessor(ExecutionGraphExporter()))
        thread = threading.Thread(target=httpx.get, args=(os.environ["OTEL_BRIDGE_ENDPOINT"],))
        thread.start()
        thread.join()
        tracer.start_span("work").end()
    """
    app(code, backend.url)
    assert sorted(record["name"] for record in backend.records if "name" in record) == ["GET", "work"]


def test_a_logging_handler_that_makes_spans_cannot_deadlock(backend):
    code = """
        import logging, threading
        exporter = ExecutionGraphExporter(max_wait=0.1)
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        pipeline, warned = exporter._per_process.pipeline(), threading.Event()

        class Shipper(logging.Handler):
            def filter(self, record):
                if record.name == "otel_bridge":
                    warned.set()
                return True

            def emit(self, record):
                if record.name != "otel_bridge":
                    pipeline.enqueue_log(None)  # Our own thread warns of this, and waits for the handler.
                    assert warned.wait(5)
                    tracer.start_span("ship").end()

        logging.getLogger().addHandler(Shipper())
        logging.warning("hello")
    """
    app(
        "import faulthandler; faulthandler.dump_traceback_later(10, exit=True)\n" + textwrap.dedent(code),
        backend.url,
    )
    assert only_graph(backend.records).outline() == ["0 ship"]


@pytest.mark.parametrize(
    "interruption", ["tracer.start_span('inner').end()", "exporter.force_flush()", "exporter.shutdown()"]
)
def test_a_signal_handler_or_finalizer_may_interrupt_an_export(backend, interruption):
    code = f"""
        import faulthandler
        faulthandler.dump_traceback_later(10, exit=True)
        exporter = ExecutionGraphExporter(shutdown_timeout=1)
        provider.add_span_processor(SimpleSpanProcessor(exporter))

        def interrupt(frame, event, argument):
            if frame.f_code.co_name == "_keep":  # The outbox is locked.
                sys.settrace(None)
                {interruption}

        sys.settrace(interrupt)
        tracer.start_span("outer").end()
        time.sleep(0.5)
    """
    assert "not sent" not in app(code, backend.url).stderr
    names = {record["name"] for record in backend.records if record["kind"] == "step"}
    assert names == ({"outer", "inner"} if "inner" in interruption else {"outer"})


def test_a_logging_handler_that_makes_spans_does_not_hang_on_a_rejection(backend):
    backend.rejects = lambda record: record["kind"] == "value"
    code = """
        import logging
        provider.add_span_processor(SimpleSpanProcessor(ExecutionGraphExporter()))
        class Spanning(logging.Handler):
            def emit(self, record):
                if record.name == "root":
                    tracer.start_span("log").end()
        logging.getLogger().addHandler(Spanning())
        logging.warning("hello")
    """
    app(code, backend.url)
    assert backend.graph().lost == 1
