"""Imports a history from a real Zipkin and a real Jaeger, across a kill."""

import json
import subprocess
from collections import Counter

import pytest

from support.go_collector import needs_tool
from support.histories import EPOCH, HOUR, history, resource_spans, span_ids, time_of
from support.local_server import serve_fixture, served_fixture  # noqa: F401
from support.program import COMMAND, environment, run
from support.real_stores import Jaeger, Zipkin

TRACES = list(history(20_000, burst=3000))
STORES = [pytest.param(kind, marks=needs_tool(kind.__name__, kind.TARGET)) for kind in (Zipkin, Jaeger)]


@pytest.fixture(scope="module", params=STORES)
def store(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("store")) as running:
        running.fill(TRACES)
        yield running


def test_every_span_is_imported_once_across_a_kill(store, backend, tmp_path):
    flags = "--since", time_of(EPOCH), "--endpoint", backend.url, "--data-dir", tmp_path
    command = [*COMMAND, "import", store.operand, *map(str, flags)]
    with subprocess.Popen(command, env=environment()) as first:
        try:
            # About halfway.
            backend.wait_for(lambda: len(backend.records) > 100_000, 600)
        finally:
            first.kill()
    second = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=600)

    assert second.returncode == 0, second.stderr
    assert "going on where an earlier run stopped" in second.stderr
    assert "read 60,000 spans of 20,000 traces: 60,000 attempts in 20,000 graphs" in second.stderr
    assert "delivered 60,000 attempts" in second.stderr
    # This fails if any attempt came with two different completions.
    graphs = backend.graphs().values()
    assert sorted(step["name"] for graph in graphs for step in graph.steps.values()) == span_ids(TRACES)
    assert Counter(graph.lost for graph in graphs) == {0: 20_000}
    # Only what was in flight at the kill was sent again.
    assert sum(record["kind"] == "trace-open" for record in backend.records) < 24_000


def test_a_range_and_a_service_select_whole_traces(store):
    since, until = EPOCH + 2 * HOUR + 123, EPOCH + 3 * HOUR + 456
    flags = "--since", time_of(since), "--until", time_of(until), "--service", "shop"
    outcome = run("convert", store.operand, *flags)
    records = map(json.loads, outcome.stdout.splitlines())
    assert outcome.returncode == 0, outcome.stderr
    expected = span_ids(spans for spans in TRACES if since <= spans[0].start < until)
    assert sorted(record["name"] for record in records if record["kind"] == "step") == expected


def test_a_backfill_leaves_live_graphs_as_they_are(store, served, tmp_path):
    """The store's copies of the spans have tags that the live ones lack."""
    traces = [spans for spans in TRACES if spans[0].start < EPOCH + HOUR // 10]
    live = json.dumps({"resourceSpans": [each for spans in traces[::2] for each in resource_spans(spans)]})
    flags = "--endpoint", served.server.url, "--data-dir", tmp_path / "import"
    assert run("import", "-", *flags, stdin=live.encode()).returncode == 0

    def live_steps():
        return [served.graph(spans[0].trace_id)["steps"] for spans in traces[::2]]

    before = live_steps()

    outcome = run(
        "import", store.operand, "--since", time_of(EPOCH), "--until", time_of(EPOCH + HOUR // 10), *flags
    )
    assert outcome.returncode == 0, outcome.stderr
    assert f"left alone {len(before)} live graphs" in outcome.stderr.decode()
    assert live_steps() == before
    assert (len(served.listed(limit=1000)), served.listed(has_loss="true")) == (len(traces), [])


@needs_tool("Jaeger", Jaeger.TARGET)
def test_reading_a_full_jaeger_pushes_no_trace_out_of_it(tmp_path):
    traces = sorted(history(2000), key=lambda spans: -spans[0].start)
    with Jaeger(tmp_path, "--memory.max-traces=2000", JAEGER_REPORTER_FLUSH_INTERVAL="10ms") as store:
        store.fill(traces)
        outcome = run("convert", store.operand, "--until", time_of(EPOCH + 48 * HOUR))
    assert (outcome.returncode, outcome.stdout.count(b'"trace-open"')) == (0, 2000), outcome.stderr
