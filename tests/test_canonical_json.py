import json
import math

import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_bridge.records.canonical import dump, parse, plain
from otel_bridge.records.values import capture, capture_logs
from support.reference import PUBLIC, needs_reference

AWKWARD_TEXT = st.text(st.sampled_from('a\0\x1f\x7f"\\é\u2028\ue000\uffff😀'), max_size=4)
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**53) + 1, 2**53 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.floats(1e-7, 1e-3)
    | AWKWARD_TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(AWKWARD_TEXT, inner, max_size=4),
    max_leaves=12,
)


@settings(max_examples=400)
@given(JSON)
def test_it_agrees_with_rfc8785_from_values_and_from_text(value):
    assert dump(plain(value)) == dump(parse(json.dumps(value))) == rfc8785.dumps(value)


@needs_reference
def test_the_rfc8785_vectors_match_byte_for_byte():
    inputs = sorted((PUBLIC / "jcs").glob("*.input.json"))
    assert inputs
    for file in inputs:
        assert (
            dump(parse(file.read_text("utf-8")))
            == file.with_name(file.name.replace("input", "output")).read_bytes()
        )


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ([2**63 - 1, 10**30], "[9223372036854775807,1000000000000000000000000000000]"),
        ([1e21, 1e20, -0.0, 2.0], "[1e+21,100000000000000000000,0,2]"),
        ([math.nan, math.inf, -math.inf], '["NaN","Infinity","-Infinity"]'),
        ({"\ud800": "a\udfffb"}, '{"\ufffd":"a\ufffdb"}'),
        ([b"\0\xff"], '["AP8="]'),
    ],
)
def test_values_that_rfc8785_does_not_cover(value, text):
    assert dump(plain(value)) == text.encode()


def test_integers_in_json_text_keep_their_digits():
    assert dump(parse("[123456789012345678901234567890]")) == b"[123456789012345678901234567890]"


@pytest.mark.parametrize("text", ["{broken", "[" * 101 + "]" * 101, "[" * 100_000, "[NaN]"])
def test_text_that_is_not_usable_json_stays_text(text):
    assert parse(text) == text


def test_a_cut_falls_between_characters_and_is_marked():
    handle, text = capture("ab😀", 5)
    assert (text, handle.state, handle.size_bytes) == (b"ab", "truncated", 6)
    handle, text = capture({"key": "value"}, 8)
    assert (text, handle.encoding, handle.state) == (b'{"key":"', "text", "truncated")


@pytest.mark.parametrize(
    ("attributes", "events"),
    [({"big": "x" * 9000}, 1), ({}, 500), ({f"key{n}": n for n in range(2000)}, 3)],
)
def test_a_shortened_logs_slot_is_still_json_with_its_span_entry(attributes, events):
    entry = {
        "type": "span",
        "trace_id": "t",
        "span_id": "s",
        "parent_span_id": None,
        "attributes": attributes,
    }
    handle, text = capture_logs([entry, *({"type": "event", "name": f"e{n}"} for n in range(events))], 4096)
    assert handle.state == "truncated"
    assert len(text) <= 4096
    assert json.loads(text)[0]["span_id"] == "s"


@pytest.mark.parametrize("filler", ["x", '"', "\\", "\x01", "é", "😀", b"\xff"])
@pytest.mark.parametrize("limit", range(1000, 1007))
def test_json_over_the_limit_loses_only_the_ends_of_its_largest_strings(filler, limit):
    value = [{"image": filler * 5000, "sound": filler * 3000}, {"question": "q" * 200, "n": 1}]
    handle, text = capture(value, limit)
    media, question = json.loads(text)
    assert (handle.encoding, handle.state, question) == ("json", "truncated", value[1])
    assert limit - 14 <= len(text) <= limit
    assert all(string.endswith("…[cut]") for string in media.values())
    assert type(filler) is bytes or set(media["image"].removesuffix("…[cut]")) == {filler}
