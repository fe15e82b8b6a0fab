"""Today's collector opens a released `collector.db`, and finishes its work."""

import json
from contextlib import ExitStack

import pytest

from support.backend import Answer, RecordingBackend
from support.graphs import graphs_of
from support.otlp import log, request, span
from support.program import ANY_PORTS, Program
from support.waiting import eventually
from tests.released import calls, surface
from tests.released.stored import graph_id


def fetch(trace, number, path, start, attributes=None):
    attributes = calls.get(path) | calls.OK | (attributes or {})
    return span(number, 1, "GET", start, None, attributes, trace=trace, kind=calls.CLIENT)


def later_spans():
    for call in calls.CALLS.values():
        # Celery runs a retry under the attempt before it.
        parent = 2 if "celery.action" in call.request else 1
        yield span(
            3, parent, call.name, 2000, 2050, call.request | call.retry, trace=call.trace, kind=call.kind
        )
    yield fetch(calls.MANY_FAILURES, 100, "/items/0", 2000)
    yield fetch(calls.OTHER_REQUEST, 3, "/b", 2000)
    yield fetch(calls.SUCCEEDED, 4, "/a", 2000)
    yield fetch(calls.REDIRECTED, 3, "/new", 30, {"http.request.resend_count": 1})
    yield fetch(calls.RESENT_TWICE, 4, "/a", 2000, {"http.request.resend_count": 2})
    yield span(2, 1, "parent", trace=calls.PLACEHOLDER)
    yield span(3, 2, "child", trace=calls.PLACEHOLDER)
    yield span(3, 1, "charge", 1000, 1050, {"otel_bridge.retry_key": "order-7"}, trace=calls.RUNNING)
    yield span(1, 0, "agent", 0, 9000, trace=calls.RUNNING)
    yield span(2, 1, "noise", trace=calls.FILTERED)
    yield span(4, 2, "kept", trace=calls.FILTERED)
    yield span(3, 1, trace=calls.DROPPED)
    yield span(1, 0, "job", 0, 9000, trace=calls.WAITS_FOR_ROOT)


class Upgrade:
    """Runs a collector on the released file: first with no input, then with the rest of each trace."""

    def __init__(self, release, directory, backend, running):
        self.bodies, answer = [], backend.answer
        backend.answer = lambda body, headers: self.bodies.append(body) or answer(body, headers)
        flags = (
            "--data-dir",
            release.restore("collector.db", directory),
            "--endpoint",
            backend.url,
            "--settle",
            "0.2",
        )
        self._collector = Program("collect", *ANY_PORTS, *flags)
        running.callback(self._collector.kill)

        self._wait_until_idle(spans_waiting=3)
        self.unprompted = list(backend.records)
        assert self._collector.post(request(*later_spans())).status_code == 200
        assert (
            self._collector.post(request(log(1, "late", trace=calls.UNSENT)), "/v1/logs").status_code == 200
        )
        self.counted = self._wait_until_idle(spans_waiting=0, logs_waiting=0)
        self.sent = list(backend.records)
        self.all_records = release.read_records("delivered.jsonl.gz") + self.sent
        self.graphs = graphs_of(self.all_records)

    def _wait_until_idle(self, **waiting):
        def idle():
            counted = surface.series(self._collector.get("/metrics").text)
            return (waiting | {"records_waiting": 0}).items() <= counted.items() and counted

        return eventually(idle, 20)

    def graph(self, trace):
        return self.graphs[graph_id(trace)]


@pytest.fixture(scope="module")
def upgrade(release, tmp_path_factory):
    with ExitStack() as running:
        backend = RecordingBackend()
        running.callback(backend.stop)
        yield Upgrade(release, tmp_path_factory.mktemp("released"), backend, running)


@pytest.mark.parametrize("call", calls.CALLS.values(), ids=calls.CALLS)
def test_a_retry_joins_the_stored_failure(upgrade, call):
    graph = upgrade.graph(call.trace)
    assert graph.outline() == ["0 job", f"0.0 {call.name}", f"0.0 {call.name} #1"]
    retry = graph.steps["00000000", 1]
    assert (retry["parent_name"], retry["started_us"], retry["status"]) == ("job", 2_000_000, "ok")
    assert (retry["continues_retry"], retry["declared_retryable"]) == (True, call.declared)


def test_a_retry_finds_the_oldest_of_many_stored_failures(upgrade):
    failures = [f"0.{n} GET" for n in range(36)]
    assert upgrade.graph(calls.MANY_FAILURES).outline() == ["0 job", failures[0], "0.0 GET #1", *failures[1:]]


def test_attempts_count_on_from_the_stored_one(upgrade):
    assert upgrade.graph(calls.RESENT_TWICE).outline() == ["0 job", "0.0 GET", "0.0 GET #1", "0.0 GET #2"]


@pytest.mark.parametrize(
    ("trace", "steps"),
    [
        (calls.OTHER_REQUEST, ["0.0 GET", "0.1 GET"]),
        (calls.SUCCEEDED, ["0.0 GET", "0.0 GET #1", "0.1 GET"]),
        (calls.REDIRECTED, ["0.0 GET", "0.1 GET"]),
    ],
    ids=["another request", "after a success", "after a redirect"],
)
def test_a_call_that_is_no_retry_gets_the_next_path(upgrade, trace, steps):
    assert upgrade.graph(trace).outline() == ["0 job", *steps]


def test_a_missing_parent_completes_its_placeholder(upgrade):
    assert upgrade.graph(calls.PLACEHOLDER).outline() == ["0 job", "0.0 parent", "0.0.0 child"]


def test_running_spans_complete_their_open_steps_and_the_graph_closes(upgrade):
    graph = upgrade.graph(calls.RUNNING)
    assert graph.outline() == ["0 agent", "0.0 charge", "0.0 charge #1"]
    assert graph.entry(graph.steps["00000000", 1])["retry_evidence"] == "otel_bridge.retry_key"
    assert messages(graph, "agent") == ["note"]
    assert (graph.lost, graph.closing["truncated"]) == (0, False)


def test_what_was_filtered_stays_filtered(upgrade):
    assert upgrade.graph(calls.FILTERED).outline() == ["0 job", "0.0 kept"]
    assert graph_id(calls.DROPPED) not in upgrade.graphs


def messages(graph, step):
    return [entry["body"] for entry in graph.slot(step, "logs")[1:]]


def test_a_whole_trace_that_waited_is_placed_with_no_further_input(upgrade):
    graph = graphs_of(upgrade.unprompted)[graph_id(calls.WAITS_FOR_SILENCE)]
    assert graph.outline() == ["0 job", "0.0 s2"] and graph.lost == 0
    assert graph.slot("s2", "input") == {"order.id": 7}
    assert messages(graph, "s2") == ["in stock"]
    assert graph.entry("job")["resource"] == {"service.name": "app"}
    assert graph.entry("s2")["scope"] == {"name": "tests"}


def test_spans_and_logs_go_on_waiting_for_their_root(upgrade):
    assert graph_id(calls.WAITS_FOR_ROOT) not in graphs_of(upgrade.unprompted)
    graph = upgrade.graph(calls.WAITS_FOR_ROOT)
    assert graph.outline() == ["0 job", "0.0 s2", "0.0.0 s3"] and graph.lost == 0
    assert (messages(graph, "job"), messages(graph, "s3")) == (["of the root"], ["of a child"])


def test_the_outbox_is_delivered_byte_for_byte_once_and_in_order(upgrade, release):
    posted, reached = b"".join(upgrade.bodies), {}
    for line in release.read("outbox.jsonl.gz").splitlines():
        assert posted.count(line) == 1, line
        graph = json.loads(line)["trace_id"]
        assert posted.index(line) > reached.get(graph, -1)
        reached[graph] = posted.index(line)
    assert len(reached) == 4


def test_each_graph_is_closed_once_with_its_stored_losses(upgrade):
    closes = [record for record in upgrade.sent if record["kind"] == "trace-close"]
    lost = {calls.CLOSE_PENDING: 3}  # Two rejected records and a missing parent.
    traces = calls.RUNNING, calls.CLOSE_BUILT, calls.CLOSE_PENDING, calls.UNSENT
    traces += calls.WAITS_FOR_ROOT, calls.WAITS_FOR_SILENCE
    assert sorted((r["trace_id"], r["records_lost"], r["truncated"]) for r in closes) == [
        (graph_id(trace), lost.get(trace, 0), False) for trace in traces
    ]


def test_no_value_is_sent_again(upgrade):
    values = [(r["trace_id"], r["content_id"]) for r in upgrade.all_records if r["kind"] == "value"]
    assert len(values) == len(set(values))


def test_the_counters_read_as_they_were_stored(release, collect, backend, tmp_path):
    release.restore("collector.db", tmp_path / "data")
    backend.fault = lambda *_: Answer(503)
    counted = surface.series(collect("--settle", "1h").get("/metrics").text)
    stored = {
        name: n
        for name, n in release.counted.items()
        if name.startswith(("spans", "logs", "records", "graphs"))
    }
    stored["intake_commits_total"] = release.counted["intake_commits_total"]
    assert {name: counted.get(name) for name in stored} == stored


def test_the_counters_carry_on_and_balance(upgrade, release):
    counted = upgrade.counted
    gains = {
        "spans_received_total": 23,
        "spans_placed_total": 24,
        "spans_duplicate_total": 1,
        "spans_filtered_total{reason=span}": 1,
        "spans_filtered_total{reason=trace}": 1,
        "logs_received_total": 2,
        "logs_placed_total": 4,
        "logs_lost_total{reason=late}": 1,
        "graphs_retries_total": 13,
        "graphs_closed_total": 3,
        "records_delivered_total": len(upgrade.sent),
    }
    assert {name: counted[name] - release.counted[name] for name in gains} == gains
    for subject in ("spans", "logs"):
        fates = tuple(f"{subject}_{fate}_total" for fate in ("placed", "duplicate", "filtered", "lost"))
        assert counted[f"{subject}_received_total"] == sum(
            n for k, n in counted.items() if k.startswith(fates)
        )
    assert counted["records_queued_total"] == counted["records_delivered_total"] + 2
    assert [counted[f"backlog_bytes{{part={part}}}"] for part in ("spans", "logs", "outbox")] == [0, 0, 0]
