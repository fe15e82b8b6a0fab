"""What Go's and Java's exporters print among a program's own output."""

import json

import pytest

from support.otlp import TRACE_ID
from support.stored import as_lines, files_fixture, odd_copies, otlp_document  # noqa: F401


def typed(kind, value):
    return {"Type": kind, "Value": value}


def go_pairs(**values):
    return [{"Key": key, "Value": value} for key, value in values.items()]


def go_context(number, state=""):
    return {"TraceID": TRACE_ID if number else "0" * 32, "SpanID": f"{number:016x}", "TraceState": state}


def go_span(number, parent=0, **members):
    return {
        "Name": f"s{number}",
        "SpanContext": go_context(number),
        "Parent": go_context(parent),
        "SpanKind": 2,
        "StartTime": "2026-05-06T09:00:00.9999995+02:00",
        "EndTime": "2026-05-06T07:00:01.0030005Z",
        "Attributes": None,
        "Status": {"Code": "Unset", "Description": ""},
        "ChildSpanCount": 0,
        "Resource": go_pairs(**{"service.name": typed("STRING", "shop")}),
        "InstrumentationLibrary": {"Name": "app", "Version": "1"},
    } | members


FULL = go_span(
    2,
    1,
    Status={"Code": "Error", "Description": "no stock"},
    Attributes=go_pairs(
        n=typed("INT64", 7),
        ratios=typed("FLOAT64SLICE", [1, 1.5]),
        mixed=typed("SLICE", [typed("STRING", "a"), typed("BOOL", True)]),
        nested=typed("MAP", go_pairs(a=typed("STRINGSLICE", ["b"]))),
    ),
    Events=[
        {"Name": "exception", "Time": "2026-05-06T07:00:01Z", "Attributes": [{"exception.type": "Gone"}]}
    ],
    Links=[{"SpanContext": go_context(9, "k=v"), "Attributes": None}],
)
PLAIN = {"n": 7, "ratios": [1, 1.5], "mixed": ["a", True], "nested": {"a": ["b"]}}


@pytest.mark.parametrize("indent", [None, "\t"])
def test_go_spans(files, indent):
    graph = files.graph(as_lines(FULL, go_span(1), indent=indent))
    assert graph.outline() == ["0 s1", "0.0 s2"]
    step, entry = graph.step("s2"), graph.entry("s2")
    assert (step["status"], step["error_class"], step["duration_us"]) == ("error", "Gone", 3001)
    assert (entry["kind"], entry["service"], entry["links"][0]["trace_state"]) == ("server", "shop", "k=v")
    assert graph.slot("s2", "input") == PLAIN
    assert b'"started_at":"2026-05-06T07:00:00.999' in files.convert(FULL).out


def test_newer_go_releases_write_attributes_with_no_types(files):
    newer = FULL | {"Attributes": [{k: v} for k, v in PLAIN.items()], "Resource": {"service.name": "shop"}}
    assert files.convert(newer)[:2] == (0, files.convert(FULL).out)


@pytest.mark.parametrize(("code", "status"), [("Ok", "ok"), (2, "ok"), (1, "error")])
def test_gos_status_codes(files, code, status):
    assert files.graph(go_span(1, Status={"Code": code})).step("s1")["status"] == status


@pytest.mark.parametrize("members", [{"Body": typed("String", "paid")}, {"Body": "paid", "Resource": {}}])
def test_gos_log_records_join_their_span_and_its_metrics_are_passed_over(files, members):
    times = {"Timestamp": "0001-01-01T00:00:00Z", "ObservedTimestamp": "2026-05-06T07:00:01Z"}
    record = times | {"Severity": 9, "Scope": {"Name": "app"}} | go_context(2) | members
    graph = files.graph(as_lines(record, {"Resource": [], "ScopeMetrics": []}, go_span(2)))
    assert graph.slot("s2", "logs")[1]["body"] == "paid"


@pytest.mark.parametrize("key", ["Name", "Parent", "Status"])
def test_a_go_span_that_lacks_a_key_is_not_taken_for_other_output(files, key):
    outcome = files.convert(as_lines(go_span(1), {k: v for k, v in go_span(2, 1).items() if k != key}))
    assert (outcome.status, outcome.names, f"`{key}`" in outcome.err) == (1, ["s1"], True)


def java_resource(number):
    return {"resource": {"attributes": []}} | otlp_document(number)["resourceSpans"][0]


def compact(document):
    return json.dumps(document, separators=(",", ":"))


LOGGERS = {
    "agent": lambda text: f"[otel.javaagent 2026-05-06 07:00:01:000 +0000] [main] INFO exporter - {text}",
    "java.util.logging": lambda text: f"May 06, 2026 7:00:01 AM exporter export\nINFO: {text}",
    "context and colour": lambda text: f"\x1b[2m07:00:01\x1b[0m {{user=a}} [1] : {text}\x1b[0m",
    "compose": lambda text: f"shop-1  | {text}",
    "commas": lambda text: f"2026-05-06,INFO,{text}",
    "journal": lambda text: json.dumps({"PRIORITY": "6", "MESSAGE": f"INFO exporter - {text}"}),
    "JSON log": lambda text: json.dumps({"@timestamp": "2026", "level": "INFO", "message": text}),
    "Docker's log file": lambda text: json.dumps({"log": f"INFO exporter - {text}\n", "stream": "stderr"}),
}
PRINTS = (
    "Started in 2 s",
    '{"level": "info", "data": {"cart": 7}}',
    "java.io.IOException: closed\n\tat shop.Main.run(Main.java:9)",
    'query {"operationName": "cart"} for {"traceId": "a1"}',
    compact({"resource": {"attributes": []}, "scopeMetrics": []}),
)


@pytest.mark.parametrize("logger", LOGGERS)
@pytest.mark.parametrize("document", [java_resource, otlp_document, lambda n: go_span(n, n - 1)])
def test_spans_behind_a_log_prefix(files, logger, document):
    messages = PRINTS[0], compact(document(2)), *PRINTS, compact(document(1))
    outcome = files.convert("\r\n".join(map(LOGGERS[logger], messages)))
    assert outcome[:2] == (0, files.convert(document(1), document(2)).out)


@pytest.mark.parametrize("logger", LOGGERS)
@pytest.mark.parametrize("document", [java_resource(2), go_span(2, 1)], ids=["Java", "Go"])
@pytest.mark.parametrize("kept", [slice(60), slice(-9), slice(9, None)])
def test_a_cut_span_is_not_taken_for_a_log_line(files, logger, document, kept):
    messages = compact(document)[kept], compact(java_resource(1))
    outcome = files.convert("\n".join(map(LOGGERS[logger], messages)))
    assert (outcome.status, outcome.names) == (1, ["s1"])


@pytest.mark.parametrize("resource", [java_resource(1), otlp_document(1)["resourceSpans"][0]])
def test_a_logged_resource_may_have_spaces_or_no_attributes(files, resource):
    assert files.convert(f"INFO exporter - {json.dumps(resource)}")[:2] == files.convert(otlp_document(1))[:2]


def test_an_odd_value_in_a_go_span_never_ends_the_run(files):
    assert "INFO read" in files.convert("\n".join(odd_copies(FULL))).err
