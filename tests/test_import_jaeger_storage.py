"""Jaeger's spans as its Kafka topic, its gRPC API and its Elasticsearch indices have them."""

import base64
import json
import re

import pytest

from support.otlp import TRACE_ID
from support.stored import as_lines, files_fixture, odd_copies  # noqa: F401

START_US = 1778050800_000000
PROCESS = {"serviceName": "shop"}


def stored(number, **members):
    identity = {"traceID": TRACE_ID, "spanID": f"{number:016x}", "operationName": f"s{number}"}
    return identity | {"startTime": START_US + 250, "duration": 1_500_000, "process": PROCESS} | members


VALUES = {"error": True, "cached": False, "n": 2**62 + 1, "zero": 0, "share": 0.5, "a.b": ""}
STORED = [
    stored(1),
    stored(
        2,
        references=[{"refType": "FOLLOWS_FROM", "spanID": "9"}, {"refType": "CHILD_OF", "spanID": "1"}],
        tags=[{"key": key, "value": value} for key, value in VALUES.items()],
        logs=[{"timestamp": START_US + 1_000_000, "fields": [{"key": "event", "value": "sent"}]}],
    ),
]


def ids(number):
    raw = {"traceId": bytes.fromhex(TRACE_ID), "spanId": number.to_bytes(8)}
    return {key: base64.b64encode(value).decode() for key, value in raw.items()}


def modelled(number, **members):
    times = {"startTime": "2026-05-06T07:00:00.000250Z", "duration": "1.500s"}
    return ids(number) | {"operationName": f"s{number}"} | times | members


BARE = [
    modelled(1),
    modelled(
        2,
        references=[ids(9) | {"refType": "FOLLOWS_FROM"}, ids(1)],
        tags=[
            {"key": "error", "vType": "BOOL", "vBool": True},
            {"key": "cached", "vType": "BOOL"},
            {"key": "n", "vType": "INT64", "vInt64": str(2**62 + 1)},
            {"key": "zero", "vType": 2},
            {"key": "share", "vType": "FLOAT64", "vFloat64": 0.5},
            {"key": "a.b"},
        ],
        logs=[{"timestamp": "2026-05-06T07:00:01Z", "fields": [{"key": "event", "vStr": "sent"}]}],
    ),
]
MODELLED = [span | {"process": PROCESS} for span in BARE]
LINES = as_lines(*MODELLED)


def hit(source):
    return {"_index": "jaeger-span-2026-05-06", "_id": "x", "_source": source}


def page(*sources, total=2, relation="eq", **members):
    hits = {"total": {"value": total, "relation": relation}, "hits": list(map(hit, sources))}
    return {"took": 1, "hits": hits} | members


FORMS = {
    "Kafka": LINES,
    "Kafka with keys": "".join(f"a1\t{json.dumps(span, separators=(',', ':'))}\n" for span in MODELLED),
    "kcat": as_lines(*({"topic": "jaeger-spans", "payload": json.dumps(span)} for span in MODELLED)),
    "snake case": re.sub(r'"[a-z]+[A-Z]\w+":', lambda m: re.sub("([A-Z])", r"_\1", m[0]).lower(), LINES),
    "hex ids": LINES.replace(ids(1)["traceId"], TRACE_ID).replace(ids(1)["spanId"], "1"),
    "added keys": [span | {"@version": "1"} for span in MODELLED],
    "offset with no colon": LINES.replace("07:00:00.000250Z", "09:00:00.000250+0200"),
    "nanoseconds": LINES.replace('"1.500s"', "1500000000"),
    "gRPC stream": as_lines(*({"spans": [span]} for span in MODELLED), indent=2),
    "batch": {"batch": {"spans": BARE, "process": PROCESS}},
    "process map": {
        "spans": [span | {"processId": "p"} for span in BARE],
        "processMap": [{"processId": "p", "process": PROCESS}],
    },
    "dump": as_lines(*map(hit, [*STORED, {"serviceName": "shop", "operationName": "s1"}])),
    "search": page(*STORED),
    "pages": as_lines(page(STORED[0]), page(STORED[1]), page(), indent=2),
    "pages with no exact total": as_lines(page(*STORED, relation="gte"), page(relation="gte")),
    "several searches": {"responses": [page(span, total=1) for span in STORED]},
    "bulk": as_lines({"index": {}}, STORED[0], {"create": {"_index": "a"}}, STORED[1]),
    "tags as fields": page(
        STORED[0], STORED[1] | {"tags": [], "tag": {k.replace(".", "@"): v for k, v in VALUES.items()}}
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_what_jaegers_own_json_gives(files, form):
    expected = files.convert(STORED)
    assert (expected.graph.outline(), expected.graph.step("s2")["status"]) == (["0 s1", "0.0 s2"], "error")
    assert files.convert(FORMS[form])[:2] == (0, expected.out)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (page(*STORED, total=1626), "matched 1,626 documents, but the input has 2"),
        (page(*STORED, relation="gte"), "matched 2 or more documents"),
        ([page(*STORED), page(*STORED, total=3)], "matched 3 documents, but the input has 2"),
        (page(*STORED, timed_out=True), "ended the search early"),
        (page(*STORED, _shards={"failed": 3}), "failed on 3"),
        ({"spans": MODELLED, "warnings": ["trace has more than 2 spans"]}, "Jaeger truncated it"),
    ],
)
def test_a_reply_that_is_not_whole_is_named(files, reply, words):
    outcome = files.convert(reply)
    assert (outcome.status, outcome.names, words in outcome.err) == (1, ["s1", "s2"], True)


@pytest.mark.parametrize(
    "members", [{"duration": "2 min"}, {"startTime": "noon"}, {"spanId": "?"}, {"process": None, "x": 1}]
)
def test_a_bad_span_costs_only_itself(files, members):
    outcome = files.convert({"spans": [MODELLED[0], MODELLED[1] | members]})
    assert (outcome.status, outcome.names) == (1, ["s1"])
    assert "span 2 of Jaeger's protobuf JSON" in outcome.err


def test_an_odd_value_never_ends_the_run(files):
    lines = [*odd_copies(FORMS["process map"]), *odd_copies(page(STORED[0], _shards={"failed": 0}))]
    assert "INFO read" in files.convert("\n".join(lines)).err
