import threading
import weakref
from collections import deque

import pytest
from opentelemetry import trace
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.sampling import Decision, StaticSampler

from otel_bridge import ExecutionGraphExporter, ExecutionGraphLogProcessor, ExecutionGraphProcessor
from support.backend import Answer
from support.graphs import graphs_of, only_graph


class App:
    """A traced app whose processor reads a clock that the test moves."""

    def __init__(self, backend, sampler=None, **settings):
        self.now, self._backend = 0.0, backend
        self.processor = ExecutionGraphProcessor(backend.url, **settings)
        self.processor._per_process.pipeline().clock = lambda: self.now
        self.provider = TracerProvider(sampler)
        self.provider.add_span_processor(self.processor)
        self.span = self.provider.get_tracer("app").start_as_current_span

    def after(self, seconds):
        self.now += seconds
        assert self.provider.force_flush()
        return only_graph(self._backend.records) if self._backend.records else None


@pytest.fixture
def app(backend):
    made = []
    yield lambda **options: made.append(App(backend, **options)) or made[-1]
    for each in made:
        each.provider.shutdown()


def test_a_quick_trace_has_no_step_open(app):
    app = app()
    with app.span("root"), app.span("child"):
        assert app.after(1.9) is None
    graph = app.after(0)
    assert (graph.outline(), graph.opened, graph.lost) == (["0 root", "0.0 child"], {}, 0)


def test_a_long_run_shows_its_open_steps_and_finished_children(app):
    app = app()
    with app.span("run"):
        with app.span("plan"):
            pass
        with app.span("act"):
            assert app.after(2).outline() == ["0 run …", "0.0 plan", "0.1 act …"]
            with app.span("tool"):
                pass
            graph = app.after(0)
            assert (graph.outline()[-1], graph.closing) == ("0.1.0 tool", None)
    graph = app.after(0)
    assert (graph.outline(), graph.lost) == (["0 run", "0.0 plan", "0.1 act", "0.1.0 tool"], 0)
    assert graph.id == graph.opening["tags"]["otel.trace_id"]


def test_a_running_retry_opens_as_the_next_attempt(app):
    app = app(open_after=10)
    with app.span("run"):
        with pytest.raises(OSError), app.span("call", attributes={"item": 1}):
            raise OSError
        with app.span("call", attributes={"item": 1}):
            assert app.after(5) is None
            assert app.after(5).outline() == ["0 run …", "0.0 call", "0.0 call #1 …"]
    assert app.after(0).steps["00000000", 1]["continues_retry"]


def test_a_span_that_is_renamed_while_it_runs_completes_with_its_last_name(app):
    app = app()
    with app.span("GET") as running:
        app.after(3)
        running.update_name("GET /items")
    assert app.after(0).outline() == ["0 GET /items"]


def test_a_span_that_never_ends_stays_open_and_counts_as_lost(app, backend):
    app = app()
    with app.span("stuck"):
        app.provider.shutdown()
    assert (backend.graph().outline(), backend.graph().lost) == (["0 stuck …"], 1)


def test_spans_that_are_recorded_but_not_sampled_are_left_out(app):
    app = app(sampler=StaticSampler(Decision.RECORD_ONLY))
    with app.span("root"):
        app.after(5)
    assert app.after(0) is None


def test_force_flush_honours_its_timeout(app, backend):
    release = threading.Event()
    backend.fault = lambda *_: release.wait() and None
    app = app()
    with app.span("root"):
        pass
    assert not app.processor.force_flush(50)
    release.set()
    assert app.after(0).lost == 0


def test_spans_from_many_threads_all_arrive(app, backend):
    app = app(open_after=0)

    def work():
        for _ in range(50):
            with app.span("root"), app.span("child"):
                app.processor._per_process.pipeline()._wake.set()

    threads = [threading.Thread(target=work) for _ in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    app.provider.force_flush()
    assert [(g.outline(), g.lost) for g in backend.graphs().values()] == [(["0 root", "0.0 child"], 0)] * 200


@pytest.mark.parametrize("kind", [ExecutionGraphProcessor, ExecutionGraphExporter])
def test_log_records_join_their_step_as_they_are_emitted(backend, kind):
    ours, spans, logs = kind(backend.url), TracerProvider(), LoggerProvider()
    spans.add_span_processor(ours if kind is ExecutionGraphProcessor else SimpleSpanProcessor(ours))
    logs.add_log_record_processor(ExecutionGraphLogProcessor(ours))
    logger = logs.get_logger("app")
    logger.emit(body="outside any span")
    with spans.get_tracer("app").start_as_current_span("chat"):
        logger.emit(body={"content": "Hi"}, event_name="gen_ai.user.message")
        logger.emit(body="again", timestamp=2**62)
        logger.emit(body="again", timestamp=2**62)
    spans.shutdown()
    logs.shutdown()
    graph = backend.graph()
    assert graph.slot("chat", "input") == [{"role": "user", "parts": [{"type": "text", "content": "Hi"}]}]
    assert [entry["body"] for entry in graph.slot("chat", "logs")[2:]] == ["again", "again"]


def test_a_run_that_outgrows_the_ledger_stays_one_graph(app):
    app = app(max_memory="256KiB")
    with app.span("run"):
        app.after(3)
        for _ in range(20):
            for _ in range(40):
                with app.span("item"):
                    pass
            app.after(1)
    graph = app.after(0)
    assert (len(graph.steps), graph.lost) == (801, 0)


def open_at_once(app, number, children=0, outlives_root=False):
    tracer, running = app.provider.get_tracer("app"), []
    for count in range(1, number + 1):
        running.append(root := tracer.start_span("request"))
        for _ in range(children):
            tracer.start_span("query", trace.set_span_in_context(root)).end()
        if outlives_root:
            running[-1] = tracer.start_span("task", trace.set_span_in_context(root))
            root.end()
        if count % 100 == 0 and (children or outlives_root):
            assert app.provider.force_flush()
    return running


@pytest.mark.parametrize(
    ("number", "max_memory", "shape", "seconds", "steps"),
    [
        (20_000, "64MiB", {}, 3, 1),
        (600, "2MiB", {"children": 3}, 3, 4),
        (400, "2MiB", {"children": 1}, 700, 2),
        (600, "2MiB", {"outlives_root": True}, 3, 2),
    ],
)
def test_at_the_memory_bound_running_steps_go_unshown_and_nothing_is_lost_or_split(
    app, backend, caplog, number, max_memory, shape, seconds, steps
):
    app = app(max_memory=max_memory)
    running = open_at_once(app, number, **shape)
    app.now += seconds
    assert app.provider.force_flush()
    for count, span in enumerate(running, 1):
        span.end()
        if count % (number // 4) == 0:
            assert app.provider.force_flush()
    graphs = backend.graphs().values()
    assert (len(graphs), {(len(graph.steps), graph.lost) for graph in graphs}) == (number, {(steps, 0)})
    assert "running spans are not shown" in caplog.text and "lost" not in caplog.text


def test_children_of_a_running_span_that_may_be_a_retry_are_placed_when_memory_is_short(app, backend):
    app = app(max_memory="256KiB")
    with app.span("run"):
        with app.span("call", attributes={"input.value": "a"}) as failed:
            failed.set_status(trace.StatusCode.ERROR)
        with app.span("call"):
            for _ in range(40):
                with app.span("query", attributes={"text": "x" * 4000}):
                    pass
            app.now += 3
            assert app.provider.force_flush(5000)
    assert app.provider.force_flush()
    assert (len(backend.graph().steps), backend.graph().lost) == (43, 0)


def test_running_traces_that_do_not_fit_even_when_packed_are_reported(app, caplog):
    app = app(max_memory="256KiB")
    running = open_at_once(app, 1000, children=1)
    assert app.processor._per_process.pipeline()._traces.weight <= 256 << 10
    assert running and "running traces were closed early" in caplog.text


def test_spans_that_the_app_drops_without_ending_do_not_pile_up(app):
    app = app(max_memory="256KiB")
    last = weakref.ref(open_at_once(app, 400)[-1])
    app.now += 3
    assert app.provider.force_flush()
    assert last() is None


def test_a_run_that_the_ledger_forgot_overwrites_nothing(app, backend):
    app = app()
    with app.span("run"):
        with app.span("before"):
            pass
        for seconds in (3, 2 * 3600, 48 * 3600):
            app.after(seconds)
        with app.span("after"):
            pass
    assert app.provider.force_flush()
    outlines = [graph.outline() for graph in graphs_of(backend.records).values()]
    assert outlines == [["0 run …", "0.0 before"], ["0 run", "0.0 after"]]


@pytest.mark.parametrize("is_up", [True, False])
def test_a_flush_that_shutdown_overtakes_does_not_wait_out_its_timeout(app, backend, is_up):
    backend.fault = None if is_up else lambda *_: Answer(503)
    before = set(threading.enumerate())
    app, results = app(shutdown_timeout=30 if is_up else 0), []
    [worker] = [thread for thread in set(threading.enumerate()) - before if "placer" in thread.name]

    class ShutsDownFirst(deque):
        def append(self, flush):
            app.processor.shutdown()
            worker.join()
            super().append(flush)

    app.processor._per_process.pipeline()._flushes = ShutsDownFirst()
    with app.span("root"):
        pass
    flush = threading.Thread(target=lambda: results.append(app.processor.force_flush(3_600_000)), daemon=True)
    flush.start()
    flush.join(10)
    assert results == [is_up]


@pytest.mark.parametrize("recorded", ["at the start", "at the end"])
@pytest.mark.parametrize(("second", "outline"), [("a", "0.0 call #1"), ("b", "0.1 call")])
def test_a_retry_that_runs_longer_than_open_after_is_judged_by_its_request(app, recorded, second, outline):
    app = app()

    def slow_call(asked, error=None):
        attributes = {"input.value": asked}
        with app.span("call", attributes=attributes if recorded == "at the start" else None) as call:
            with app.span("inner"):
                pass
            app.after(3)
            call.set_attributes(attributes)
            if error:
                raise error

    with app.span("run"):
        with pytest.raises(TimeoutError):
            slow_call("a", TimeoutError())
        slow_call(second)
    graph = app.after(0)
    assert [line for line in graph.outline() if "call" in line] == ["0.0 call", outline]
    assert (len(graph.steps), graph.lost) == (5, 0)


def test_an_aggregate_that_ends_after_its_calls_were_placed_has_no_usage(app):
    app, used = app(), {"gen_ai.usage.input_tokens": 3, "gen_ai.usage.output_tokens": 1}
    with app.span("agent") as agent:
        with app.span("cycle"):
            app.after(3)
            with app.span("chat", attributes=used):
                pass
            assert app.after(3).entry("chat")["usage"] == {"input_tokens": 3, "output_tokens": 1}
        app.after(3)
        agent.set_attributes(used)
    assert "usage" not in app.after(0).entry("agent")
