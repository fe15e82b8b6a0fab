"""Whatever a span holds, it is written, and the quick search for secrets spares it no redaction."""

from functools import cache

from hypothesis import given, settings
from hypothesis import strategies as st

from collector.otlp.decoding import spans_of
from collector.otlp.requests import TRACES, split
from otel_bridge.assembly.assembler import END_OF_TIME, Assembler, Trace
from otel_bridge.assembly.outbox_entries import lines_of
from otel_bridge.configuration import load
from otel_bridge.conventions.shapes import Shapes
from otel_bridge.counters import Counters
from otel_bridge.records.kinds import read_record
from otel_bridge.settings import GraphSettings, WaitSettings
from support.assembly import converted
from support.otlp import TRACE_ID, event, request, span

SECRETS = ["password=hunter2", "postgres://me:hunter2@db/x", '{"api_key":"hunter2"}', "Bearer abc123def456"]
TEXT = (
    st.sampled_from(
        ["", "GET", " ", '{"b":1,"a":[2.5]}', "[]", "http://shop/1", "me@shop", "token", *SECRETS]
    )
    | st.text('ab"\\\n\0é\ue000😀', max_size=12)
    | st.sampled_from(["x" * 1025, "é\n" * 9000])
)
KEYS = st.sampled_from(
    [
        *("http.request.method", "url.full", "http.response.status_code", "db.query.text", "db.system.name"),
        *("input.value", "output.value", "gen_ai.input.messages", "llm.input_messages.0.message.content"),
        *("gen_ai.usage.input_tokens", "http.request.resend_count", "session.id", "thread.id"),
        *("password", "name", "value", "a", "b", "", '"', "é", "\ue000", "😀"),
    ]
)
SCALARS = st.none() | st.booleans() | st.sampled_from([0, 1, 200, 503, -(2**63)]) | st.floats() | TEXT
VALUES = st.recursive(
    SCALARS | st.sampled_from(SECRETS).map(str.encode),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)
ATTRIBUTES = st.dictionaries(KEYS, VALUES, max_size=4)
LINK = {"trace_id": bytes(15) + b"\1", "span_id": bytes(7) + b"\1"}
FIELDS = st.fixed_dictionaries(
    {"attributes": ATTRIBUTES, "name": st.sampled_from(["a", "GET"]) | TEXT},
    optional={
        "start": st.sampled_from([0, 5, 5.0007, -1e12, 1e12]),
        "end": st.sampled_from([0, 100]),
        "kind": st.integers(0, 7),
        "flags": st.just(0x300),
        "status": st.fixed_dictionaries({"code": st.integers(0, 2)}, optional={"message": TEXT}),
        "events": st.lists(st.builds(event, st.just("exception") | TEXT, attributes=ATTRIBUTES), max_size=2),
        "links": st.just([LINK]),
        "trace_state": TEXT,
        "dropped_events_count": st.just(3),
    },
)
SETTINGS = [
    (),
    (("max_slot", "4KiB"),),
    (("redact_defaults", False),),
    (("capture_content", False),),
    (("redact_patterns", "a+"),),
    (("sample_rate", 0),),
]


@cache
def assemblers(*given):
    """The one that is shipped, and one that reads every value without searching first."""
    shipped, thorough = (Assembler(load(GraphSettings, dict(given), {}), WaitSettings()) for _ in range(2))
    thorough._rules.redactor._reads_all = True
    return shipped, thorough


def placed(assembler, *batches):
    trace, counters, entries = Trace(), Counters(), []
    for spans in batches:
        trace.waiting.add_spans(spans, trace.ledger, counters)
        entries += assembler.advance(trace, END_OF_TIME, counters)
    assert counters.spans.placed + counters.spans.filtered.total() == sum(map(len, batches)), counters.error
    return list(map(read_record, lines_of(entries).splitlines()))


def decoded(*messages, **options):
    [groups] = split(TRACES, request(*messages, **options)).by_trace.values()
    return spans_of(groups, TRACE_ID, 0.0, 0)


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.integers(0, 100), FIELDS, st.integers(0, 2)), min_size=1, max_size=5),
    st.sampled_from([(), (), *SETTINGS]),
    st.sampled_from(SECRETS),
    st.integers(0, 6),
)
def test_any_trace_gives_valid_records_with_no_secret_skipped(children, given, secret, first_late):
    origins = [{}, {"resource": {"service.name": "b", "dsn": secret}}, {"scope": "@scope/http"}]
    spans = decoded(span(1))
    for number, (parent, fields, origin) in enumerate(children, 2):
        spans += decoded(span(number, 1 + parent % (number - 1), **fields), **origins[origin])
    shipped, thorough = (placed(each, spans[:first_late], spans[first_late:]) for each in assemblers(*given))
    assert shipped == thorough


def test_a_secret_in_bytes_is_redacted_wherever_they_are():
    lines = converted([span(1, attributes={"a": [{"b": b"password=hunter2"}]})])
    assert b"cGFzc3dvcmQ9W1JFREFDVEVEXQ==" in lines  # password=[REDACTED]


def test_shapes_take_bounded_memory_when_every_span_has_other_keys():
    shapes = Shapes(GraphSettings(), frozenset())
    for number in range(3000):
        shapes[tuple(f"key.{number}.{n}" for n in range(10))]
    assert 0 < len(shapes) < 1500
