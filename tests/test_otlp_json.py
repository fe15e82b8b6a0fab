import base64

import pytest

from collector.otlp.json_reading import parse_body, to_protobuf
from collector.otlp.requests import TRACES
from support.assembly import converted
from support.graphs import only_graph

TRACE_ID, SPAN_ID = "5b8efff798038103d269b633813fc60c", "eee19b7ec3c1b174"


def body_of(**members):
    own = {"traceId": TRACE_ID, "spanId": SPAN_ID, "name": "s1"} | members
    return to_protobuf(TRACES, {"resourceSpans": [{"scopeSpans": [{"spans": [own], "unknown": 1}]}]})


@pytest.mark.parametrize(
    "spell", [str.upper, lambda digits: base64.b64encode(bytes.fromhex(digits)).decode()]
)
def test_ids_in_either_case_or_base64_are_the_same_ids(spell):
    link = {"traceId": TRACE_ID, "spanId": SPAN_ID}
    respelt = {key: spell(value) for key, value in link.items()}
    assert body_of(**respelt, links=[respelt]) == body_of(links=[link])


def test_enum_names_snake_case_and_numbers_as_text_are_read_as_protobuf_would():
    snake = {
        "trace_id": TRACE_ID,
        "span_id": SPAN_ID,
        "name": "s1",
        "kind": "SPAN_KIND_SERVER",
        "start_time_unix_nano": "1750000000000000001",
        "status": {"code": "STATUS_CODE_ERROR"},
    }
    document = {"resource_spans": [{"scope_spans": [{"spans": [snake]}]}]}
    assert to_protobuf(TRACES, document) == body_of(
        kind=2, startTimeUnixNano=1750000000000000001, status={"code": 2}
    )
    assert only_graph(converted(body_of())).entry("s1")["kind"] == "unspecified"


def test_a_time_kind_or_status_that_cannot_be_read_is_kept_as_written():
    body = body_of(startTimeUnixNano="2025-06-15T15:06:40Z", kind="sideways", status={"code": "FAILED"})
    assert only_graph(converted(body)).entry("s1")["attributes"] == {
        "otel_bridge.unreadable.start_time_unix_nano": "2025-06-15T15:06:40Z",
        "otel_bridge.unreadable.kind": "sideways",
        "otel_bridge.unreadable.status": {"code": "FAILED"},
    }
    assert body_of(kind="SPAN_KIND_UNSPECIFIED", droppedLinksCount=0) == body_of()


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ('{"intValue": "25"}', 25),
        ('{"intValue": 25}', 25),
        ('{"intValue": 1e+21}', 1e21),
        ('{"intValue": "-9223372036854775808"}', -(2**63)),
        ('{"intValue": "many"}', "many"),
        ('{"doubleValue": null}', None),
        ('{"doubleValue": "NaN"}', "NaN"),
        ('{"doubleValue": NaN}', "NaN"),
        ('{"arrayValue": {"values": [{}, {"boolValue": false}]}}', [None, False]),
        ('{"kvlistValue": {}}', {}),
        ('{"bytesValue": "AP8="}', "AP8="),
        ('{"stringValue": "a\\ud800"}', "a\ufffd"),
        ('{"stringValue": 7}', 7),
    ],
)
def test_one_odd_value_is_kept_and_fails_nothing(written, kept):
    attributes = [
        {"key": "odd", "value": parse_body(written.encode())},
        {"key": "next", "value": {"intValue": 1}},
    ]
    assert only_graph(converted(body_of(attributes=attributes))).slot("s1", "input") == {
        "odd": kept,
        "next": 1,
    }


@pytest.mark.parametrize("written", ["1e20", "100000000000000000000", '"1e20"', "-9223372036854775809", "3"])
def test_a_double_is_a_double_however_it_is_written(written):
    value = parse_body(b'{"doubleValue": %s}' % written.encode())
    as_double = {"doubleValue": float(written.strip('"'))}
    assert body_of(attributes=[{"key": "x", "value": value}]) == body_of(
        attributes=[{"key": "x", "value": as_double}]
    )
