"""Steps written from plans by the Cython module are exactly those that the Python code writes."""

import os
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collector.otlp.decoding import spans_of
from collector.otlp.envelope import Envelope
from collector.otlp.requests import TRACES, by_trace_in_python, split
from otel_bridge.assembly.positions import Positioner
from otel_bridge.configuration import load
from otel_bridge.conventions.shapes import Shapes
from otel_bridge.native import IS_BUILT, speedups
from otel_bridge.records.kinds import STEP_CAP
from otel_bridge.settings import GraphSettings
from support.native import assemblers, assert_placed_alike, placed
from support.otlp import TRACE_ID, event, request, span

pytestmark = pytest.mark.skipif(
    not IS_BUILT and not os.environ.get("REQUIRE_TOOLS"), reason="the native module needs a C compiler"
)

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
def trio(*given):
    return assemblers(load(GraphSettings, dict(given), {}))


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
def test_traces_are_placed_alike(children, given, secret, first_late):
    origins = [{}, {"resource": {"service.name": "b", "dsn": secret}}, {"scope": "@scope/http"}]
    spans = decoded(span(1))
    for number, (parent, fields, origin) in enumerate(children, 2):
        spans += decoded(span(number, 1 + parent % (number - 1), **fields), **origins[origin])
    assert_placed_alike(trio(*given), spans[:first_late], spans[first_late:])


CALLS = st.fixed_dictionaries(
    {"url.full": st.sampled_from(["http://a/1", "http://a/2", "http://b/1"])},
    optional={
        "http.response.status_code": st.sampled_from([200, 200, 302, 404, 503]),
        "http.request.resend_count": st.sampled_from([1, 2]),
    },
) | st.fixed_dictionaries({}, optional={"item": st.integers(0, 2), "gen_ai.request.model": st.just("GET")})


@settings(max_examples=200)
@given(
    st.lists(st.tuples(CALLS, st.booleans(), st.sampled_from([1, 3, 3, 5])), max_size=8), st.integers(1, 9)
)
def test_the_siblings_of_a_failure_are_placed_alike(calls, first_late):
    children = [
        span(n, 1, "GET", attributes=attributes, failed=failed, kind=kind)
        for n, (attributes, failed, kind) in enumerate(calls, 2)
    ]
    spans = decoded(span(1), *children)
    assert_placed_alike(trio(), spans[:first_late], spans[first_late:])


@pytest.mark.parametrize(
    ("count", "parent"), [(300, lambda n: n - 1), (STEP_CAP + 5, lambda n: min(n - 1, 1))]
)
def test_deep_and_wide_traces_are_placed_alike(count, parent):
    assert_placed_alike(trio(), decoded(*(span(n, parent(n)) for n in range(1, count))))


def test_only_the_root_of_an_ordinary_trace_is_left_to_python(monkeypatch):
    left, place = [], Positioner._place
    monkeypatch.setattr(
        Positioner, "_place", lambda self, s, *rest: left.append(s.name) or place(self, s, *rest)
    )
    attributes = {"url.full": "http://shop/1", "price": 2.5, "input.value": '{"a": 1}'}
    children = [span(n, 1, attributes=attributes, events=[event("sent")]) for n in range(2, 9)]
    placed(trio()[0], decoded(span(1), *children, scope="@opentelemetry/instrumentation-http"))
    assert left == ["s1"]


def test_a_secret_in_bytes_is_redacted_wherever_they_are():
    attributes = {"a": [{"b": b"password=hunter2"}]}
    for assembler in trio():
        [entry], *_ = placed(assembler, decoded(span(1), span(2, 1, attributes=attributes)))
        assert b"cGFzc3dvcmQ9W1JFREFDVEVEXQ==" in entry.body  # password=[REDACTED]


def test_plans_take_bounded_memory_when_every_span_has_other_keys():
    shapes = Shapes(GraphSettings())
    for number in range(3000):
        shapes[tuple(f"key.{number}.{n}" for n in range(10))]
    assert 0 < len(shapes) < 1500


IDS = st.sampled_from([b"", bytes(8), bytes(16), b"a" * 8, b"a" * 16, b"b" * 16, b"a" * 17])


@given(st.lists(st.lists(st.builds(span, st.just(1), trace_id=IDS, span_id=IDS), max_size=2), max_size=6))
def test_requests_are_divided_alike(merged):
    raw = [b"".join(message.SerializeToString() for message in parts) for parts in merged]
    body = Envelope(resources=[{"scopes": [{"items": raw}]}]).SerializeToString()
    parsed = TRACES.request.FromString(body).resource_spans[0].scope_spans[0].spans
    assert list(speedups.spans_by_trace(raw).items()) == list(by_trace_in_python(raw, parsed).items())
