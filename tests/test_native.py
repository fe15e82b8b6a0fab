"""The Cython module gives exactly what the Python code gives."""

import os
from itertools import product

import pytest
from google.protobuf.message import DecodeError
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from msgspec import json as fast_json

from collector.otlp.decoding import origin_of, span_of, spans_of
from collector.otlp.envelope import Envelope
from collector.otlp.requests import TRACES, Group, RawOrigin, by_trace_in_python
from otel_bridge.native import IS_BUILT, speedups
from otel_bridge.redaction.secrets import NAME_SIGNS
from otel_bridge.redaction.signs import SignSearch
from support.otlp import event, span
from support.program import run, run_python
from support.reference import CAPTURES
from support.workloads import Shape, requests

pytestmark = pytest.mark.skipif(
    not IS_BUILT and not os.environ.get("REQUIRE_TOOLS"), reason="the native module needs a C compiler"
)

SIGNS = sorted({sign.encode() for sign in (*NAME_SIGNS, "@", "://^")})
SIGN_WORDS = [sign.decode().rstrip("$^") for sign in SIGNS]
TEXT = st.text(max_size=20) | st.text(st.sampled_from('ab"\\\n\0\x7fé\ue000😀'), max_size=300)
SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats() | st.binary(max_size=5)


def nested(leaves, keys):
    return st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=10)


ATTRIBUTES = st.dictionaries(TEXT, nested(SCALARS | TEXT, TEXT), max_size=4)
SPANS = st.builds(
    span,
    st.integers(1, 2**64 - 1),
    start=st.integers(0, 10**9),
    name=TEXT,
    attributes=ATTRIBUTES,
    parent_span_id=st.binary(min_size=7, max_size=9) | st.just(bytes(8)),
    kind=st.integers(-1, 7),
    flags=st.sampled_from([0, 1, 0x100, 0x200, 0x301]),
    status=st.fixed_dictionaries({"code": st.integers(0, 3), "message": TEXT}),
    events=st.lists(st.builds(event, TEXT, attributes=ATTRIBUTES), max_size=2),
    dropped_events_count=st.sampled_from([0, 0, 0, 3]),
    trace_state=TEXT,
)


def assert_read_alike(raw):
    group = Group(RawOrigin(b"", b"", b"", b""), [raw])
    expected = span_of(raw, "t", origin_of(group), 1.0, 7)
    [read] = spans_of([group], "t", 1.0, 7)
    # As JSON, since 1 == True and dictionaries are equal in any order.
    written = fast_json.Encoder(enc_hook=id).encode
    assert written(read) == written(expected)


@settings(max_examples=150)
@given(SPANS)
def test_spans_are_read_alike(message):
    assert_read_alike(message.SerializeToString())


@settings(max_examples=150)
@given(SPANS, SPANS, st.integers(0), st.integers(0, 255))
def test_merged_and_damaged_spans_that_still_parse_are_read_alike(first, second, place, byte):
    raw = bytearray(first.SerializeToString() + second.SerializeToString())
    raw[place % len(raw)] = byte
    try:
        type(first).FromString(bytes(raw))
    except (DecodeError, UnicodeDecodeError):
        assume(False)
    assert_read_alike(bytes(raw))


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*SIGN_WORDS, *"Z_=/é😀"]), max_size=3), st.data())
def test_signs_are_found_alike(words, data):
    cuts = st.sampled_from([slice(None), slice(1, None), slice(-1), slice(2)])
    text = "".join(data.draw(st.sampled_from([word, word.upper()]))[data.draw(cuts)] for word in words)
    native, in_python = speedups.WordSearch(SIGNS), SignSearch(SIGNS)
    assert (native.positions(text), native.finds(text)) == (in_python.positions(text), in_python.finds(text))


def test_every_sign_is_found_at_every_alignment():
    for search in (speedups.WordSearch(SIGNS), SignSearch(SIGNS)):
        for word, before, after in product(SIGN_WORDS, range(4), range(4)):
            assert before in search.positions("." * before + word.upper() + "." * after), word


def test_whole_conversions_are_the_same_without_it(tmp_path):
    for number, workload in enumerate(("web", "llm")):
        [body] = requests(Shape(workload), 300, seed=number)
        (tmp_path / workload).write_bytes(body)
    files = [*tmp_path.iterdir(), *CAPTURES.glob("*/[0-9]*")]
    code = "import sys; sys.modules['otel_bridge.native._speedups'] = None; import collector.__main__"
    in_python = run_python("-X", "utf8", "-c", code, "convert", *files).stdout
    assert in_python.count('"kind":"step"') >= 600
    assert in_python == run("convert", *files).stdout.decode()


IDS = st.sampled_from([b"", bytes(8), bytes(16), b"a" * 8, b"a" * 16, b"b" * 16, b"a" * 17])


@given(st.lists(st.lists(st.builds(span, st.just(1), trace_id=IDS, span_id=IDS), max_size=2), max_size=6))
def test_requests_are_divided_alike(merged):
    raw = [b"".join(message.SerializeToString() for message in parts) for parts in merged]
    body = Envelope(resources=[{"scopes": [{"items": raw}]}]).SerializeToString()
    parsed = TRACES.request.FromString(body).resource_spans[0].scope_spans[0].spans
    assert list(speedups.spans_by_trace(raw).items()) == list(by_trace_in_python(raw, parsed).items())
