"""A store's own marks of an incomplete reply, in a saved file and in a reply."""

import json

import pytest

from collector.history.reading import read_reply
from support.otlp import TRACE_ID
from support.stored import START_US, files_fixture, otlp_document  # noqa: F401

TRUNCATED = "trace has more than 1 spans, showing first 1 spans only"


def jaeger_reply(on_span=None, on_trace=None, errors=None):
    span = {"spanID": "1", "operationName": "s1", "startTime": START_US, "warnings": on_span}
    trace = {"traceID": TRACE_ID, "spans": [span], "processes": {}, "warnings": on_trace}
    return {"data": [trace], "total": 0, "errors": errors}


def jaeger_v3_reply(*warnings):
    document = otlp_document(1)
    value = {"arrayValue": {"values": [{"stringValue": each} for each in warnings]}}
    document["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["attributes"] = [
        {"key": "@jaeger@warnings", "value": value}
    ]
    return {"result": document}


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ({"trace": otlp_document(1), "status": "PARTIAL", "message": "too large"}, "PARTIAL: too large"),
        (jaeger_reply(on_span=["skew", TRUNCATED]), f"trace {TRACE_ID}: Jaeger truncated it: {TRUNCATED}"),
        (jaeger_reply(on_trace=[TRUNCATED]), TRUNCATED),
        (jaeger_v3_reply("skew", TRUNCATED), f"trace {TRACE_ID}: Jaeger truncated it: {TRUNCATED}"),
        (jaeger_reply(errors=[{"msg": "trace not found", "traceID": "b2"}]), "trace not found"),
    ],
)
def test_a_marked_reply_is_converted_and_named_as_incomplete(files, reply, words):
    outcome = files.convert(reply)
    assert (outcome.status, outcome.names) == (1, ["s1"])
    assert "incomplete: file 0:1: " in outcome.err
    assert words in outcome.err.splitlines()[-1]
    assert "nothing lost" not in outcome.err
    read = read_reply(json.dumps(reply).encode())
    assert ([each.received for each in read.requests], read.faults) == ([1], [])
    assert [words in str(mark) for mark in read.incomplete] == [True]


@pytest.mark.parametrize(
    "reply",
    [
        {"trace": otlp_document(1), "status": "COMPLETE"},
        jaeger_reply(on_span=["clock skew adjustment disabled"], errors=[]),
        jaeger_v3_reply("clock skew adjustment disabled"),
    ],
)
def test_other_remarks_are_no_marks(files, reply):
    assert "nothing lost" in files.convert(reply).err


def test_a_reply_may_be_empty_but_not_an_error_page():
    assert [read_reply(body).faults for body in (b"[]", b'{"data":[]}', b'{"trace":{}}')] == [[], [], []]
    assert read_reply(b"<html>Bad Gateway</html>").faults
