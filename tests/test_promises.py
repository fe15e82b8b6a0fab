"""The first four promises, over random trees, orders, batches, duplicates, gaps and late arrivals."""

import json
import tempfile
from itertools import pairwise
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from collector.otlp.decoding import spans_of
from otel_bridge.assembly.assembler import END_OF_TIME, Assembler
from otel_bridge.assembly.memory import MemoryTraces
from otel_bridge.assembly.outbox_entries import lines_of
from otel_bridge.settings import GraphSettings, WaitSettings
from support.assembly import Timeline, assert_balanced, converted, requests
from support.graphs import graphs_of
from support.otlp import REMOTE_PARENT, TRACE_ID, event, log, span

SIGNS = [
    {},
    {},
    {"item": 1},
    {"http.request.resend_count": 1},
    {"otel_bridge.retry_key": "k"},
    {"celery.action": "run", "messaging.message.id": "m"},
]
TIME_FIELDS = st.sampled_from(["start_time_unix_nano", "end_time_unix_nano"])
EXTREME_TIMES = st.sampled_from([0, 1, 1_750_000_000, 2**63 - 1, 2**63, 2**64 - 1])
PAUSES = st.sampled_from([0, 0, 3, 11, 40, 700])


@st.composite
def traces(draw, gaps=True):
    """With `gaps`, some spans never come, and there may be cycles, remote parents and several roots."""
    size = draw(st.integers(1, 12))
    spans = []
    for number in range(1, size + 1):
        parents = st.integers(min(1, number - 1), number - 1)
        parent = draw(parents | parents | st.integers(0, size + 2) if gaps else parents)
        start = draw(st.integers(0, 8)) * 10
        odd_times = draw(st.just({}) | st.just({}) | st.dictionaries(TIME_FIELDS, EXTREME_TIMES))
        spans.append(
            span(
                number,
                parent,
                draw(st.sampled_from("ab")),
                start,
                start + draw(st.integers(-1, 12)),
                draw(st.sampled_from(SIGNS)),
                failed=draw(st.booleans()),
                flags=draw(st.sampled_from([0, 0, REMOTE_PARENT])) if gaps else 0,
                **odd_times,
            )
        )
    return [s for s in spans if not gaps or draw(st.integers(0, 5))] or spans


@st.composite
def batches_of(draw, spans):
    sent = draw(st.permutations(spans + draw(st.lists(st.sampled_from(spans), max_size=4))))
    cuts = sorted(draw(st.sets(st.integers(1, len(sent)), max_size=6)) | {0, len(sent)})
    return [sent[start:end] for start, end in pairwise(cuts)]


def decoded(batch):
    [parsed] = requests(batch)
    [groups] = parsed.by_trace.values()
    return spans_of(groups, TRACE_ID, 0, 0)


def assert_each_once(lines, spans):
    graphs = graphs_of(lines)  # It fails on an overwrite.
    placed = [graph.entry(step)["span_id"] for graph in graphs.values() for step in graph.steps.values()]
    assert sorted(placed) == sorted(s.span_id.hex() for s in spans)
    assert lines.count(b'"kind":"step"') == len(spans)
    assert lines.count(b'"kind":"trace-close"') == lines.count(b'"kind":"trace-open"') == len(graphs)
    for graph in graphs.values():
        attempts = graph.steps.keys() | graph.opened.keys()
        assert all(path == "0000" or (path[:-4], 0) in attempts for path, _ in attempts)
        assert all(attempt == 0 or (path, attempt - 1) in attempts for path, attempt in attempts)


@settings(max_examples=150)
@given(st.data(), traces())
def test_the_collector_places_each_span_once_whenever_it_comes(data, spans):
    with tempfile.TemporaryDirectory() as directory:
        time = Timeline(Path(directory))
        for batch in data.draw(batches_of(spans)):
            time.send(*batch)
            time.wait(data.draw(PAUSES))
        time.wait(700)
        time.store.close()
    assert_each_once(time.lines, spans)
    assert time.counters.spans.waiting == time.counters.spans.waiting_bytes == 0


@settings(max_examples=150)
@given(st.data(), traces())
def test_the_exporter_places_each_span_once_whenever_it_comes(data, spans):
    memory = MemoryTraces(Assembler(GraphSettings(), WaitSettings(), in_process=True), 1 << 26)
    now, entries = 0, []
    for batch in data.draw(batches_of(spans)):
        entries += memory.add_spans(decoded(batch), now)
        now += data.draw(PAUSES)
        entries += memory.tick(now)
    entries += memory.tick(END_OF_TIME)
    assert_each_once(lines_of(entries), spans)
    assert_balanced(memory.counters)


@settings(max_examples=100)
@given(st.data(), traces())
def test_spans_placed_together_give_the_same_bytes_in_any_order(data, spans):
    assert converted(*data.draw(batches_of(spans))) == converted(spans)


LOGS = st.lists(
    st.builds(
        log,
        st.integers(1, 3),
        st.sampled_from(["a", "b", "c", {"d": 1.5}]),
        st.sampled_from([0, 0, 5]),
        observed_time_unix_nano=st.just(0) | EXTREME_TIMES,
    ),
    max_size=8,
    unique_by=lambda record: record.SerializeToString(),
)


@settings(max_examples=100)
@given(st.data(), traces(), LOGS)
def test_log_records_give_the_same_bytes_however_they_are_batched_or_repeated(data, spans, records):
    cuts = sorted(data.draw(st.sets(st.integers(0, len(records)))) | {0, len(records)})
    batches = [records[start:end] for start, end in pairwise(cuts)]
    again = data.draw(st.lists(st.sampled_from(batches), max_size=2)) if batches else []
    with tempfile.TemporaryDirectory() as directory:
        time = Timeline(Path(directory))
        for batch in (*batches, *again, spans):
            time.send(*batch)
        time.wait(4000)
        time.store.close()
    assert_each_once(time.lines, spans)
    assert time.counters.logs.placed == sum(r.span_id in {s.span_id for s in spans} for r in records)
    assert converted(*batches, spans, *again) == converted([*records, *spans])


@settings(max_examples=60)
@given(st.data(), traces(gaps=False))
def test_exporter_collector_and_file_give_the_same_bytes(data, spans):
    with tempfile.TemporaryDirectory() as directory:
        time = Timeline(Path(directory))
        for batch in data.draw(batches_of(spans)):
            time.send(*batch)
            time.wait(3)
        time.wait(10)
        time.store.close()
    memory = MemoryTraces(Assembler(GraphSettings(), WaitSettings(), in_process=True), 1 << 26)
    in_process = lines_of(memory.add_spans(decoded(data.draw(st.permutations(spans))), 0))
    assert time.lines == in_process == converted(spans)


@settings(max_examples=60)
@given(st.data(), traces())
def test_two_ledgers_that_share_a_trace_never_overwrite_each_other(data, spans):
    cut = data.draw(st.integers(0, len(spans)))
    shuffled = data.draw(st.permutations(spans))
    # Each ledger would take its own parentless span for the true root.
    ids = "trace" if sum(not s.parent_span_id for s in spans) < 2 else "derived"
    assert_each_once(converted(shuffled[:cut], ids=ids) + converted(shuffled[cut:], ids=ids), spans)


KNOWN_KEYS = """http.request.method url.full http.response.status_code db.system db.query.text rpc.method
    input.value output.value llm.input_messages.0.message.content llm.input_messages.0 gen_ai.input.messages
    gen_ai.system_instructions gen_ai.output.messages gen_ai.prompt.0.content gen_ai.prompt ai.prompt
    ai.response.text ai.response.toolCalls langfuse.observation.input mlflow.spanOutputs logfire.msg events
    prompt error.type exception.message retry.count session.id code.function plain""".split()  # noqa: SIM905


@settings(max_examples=200)
@given(st.lists(st.sets(st.sampled_from(KNOWN_KEYS), max_size=8), min_size=4, max_size=4), st.booleans())
def test_every_attribute_event_link_and_id_is_in_the_records(key_sets, failed):
    own, of_event, of_link, resource = (
        {key: f"<{place} {key}>" for key in sorted(keys)} for place, keys in enumerate(key_sets)
    )
    link = {
        "trace_id": b"\xee" * 16,
        "span_id": b"\xdd" * 8,
        "attributes": event("", 0, of_link)["attributes"],
    }
    child = span(2, 1, attributes=own, failed=failed, events=[event("<event>", 0, of_event)], links=[link])
    with tempfile.TemporaryDirectory() as directory:
        time = Timeline(Path(directory))
        time.send(child, resource=resource)
        time.send(span(1))
        time.wait(10)
        time.store.close()
    step = time.graph.step("s2")
    text = json.dumps([time.graph.slot(step, slot) for slot in step["slots"]])
    ids = ["ee" * 16, "dd" * 8, TRACE_ID, f"{2:016x}", f"{1:016x}", "<event>"]
    expected = [*own.values(), *of_event.values(), *of_link.values(), *resource.values(), *ids]
    assert [value for value in expected if value not in text] == []
