"""What is not read is named, and is never taken for a format that is."""

import json

import pytest

from collector.history.formats.refused import WHAT_IS_READ
from support.otlp import TRACE_ID
from support.stored import as_lines, files_fixture, otlp_document  # noqa: F401

ID = "00000000000000b2"
IDS = {"traceId": TRACE_ID, "id": ID}
SEGMENT = {"id": ID, "name": "shop", "trace_id": f"1-{'a' * 8}-{'b' * 24}", "start_time": 1.5}
OBSERVATION = IDS | {"type": "GENERATION", "name": "ask", "startTime": "2026-05-06T07:00:00Z"}
CLOUD_TRACE = {"projectId": "p", "traceId": TRACE_ID, "spans": [{"spanId": "12", "name": "get"}]}
NODE_TEXT = f"{{\n  traceId: '{TRACE_ID}',\n  parentId: undefined,\n  name: 'get',\n  id: '{ID}',\n}}\n"
DEBUG_TEXT = f"2026-05-06T07:00:00Z\tinfo\tResourceSpans #0\nSpan #0\n    Trace ID       : {TRACE_ID}\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("X-Ray", {"Traces": [{"Id": "1", "Segments": [{"Document": json.dumps(SEGMENT)}]}]}),
        ("X-Ray", as_lines(SEGMENT, SEGMENT)),
        ("Cloud Trace", {"traces": [CLOUD_TRACE]}),
        ("Cloud Trace", {"spans": [{"name": f"projects/p/traces/{TRACE_ID}/spans/{ID}", "spanId": ID}]}),
        ("Langfuse", {"data": [OBSERVATION, OBSERVATION], "meta": {}}),
        ("Langfuse", {"trace": {"id": "t"}, "observations": [OBSERVATION]}),
        ("Node", IDS | {"name": "get", "timestamp": 1, "attributes": {}, "status": {"code": 0}}),
        ("Node", "starting\n" * 9000 + NODE_TEXT * 2),
        (
            "Node",
            "".join(f"web-1 | {line}\n" for line in NODE_TEXT.replace(": '", ": \x1b[32m'").split("\n")),
        ),
        ("debug exporter", DEBUG_TEXT),
        ("debug exporter", DEBUG_TEXT.encode("utf-16")),
        ("debug exporter", {"level": "info", "msg": DEBUG_TEXT}),
        ("Java's console", f"INFO: 'get' : {TRACE_ID} {ID} SERVER [tracer: app:] {{}}\n"),
        (".NET", f"Activity.TraceId:            {TRACE_ID}\n"),
        ("Zipkin v1", [IDS | {"annotations": [{"value": "cs", "endpoint": {}}]}]),
        ("Tempo search", {"traces": [{"traceID": "a1", "rootServiceName": "shop"}], "metrics": {}}),
        ("502 Bad Gateway", "<html>\r\n<head><title>502 Bad Gateway</title></head></html>"),
        ("a web page", '\n<!DOCTYPE html>\n<html lang="en"><script>\n{"a": 1}\n</script>'),
        ("No traces found", {"error": {"httpCode": 404, "message": "No traces found"}}),
        ("Unauthorized", {"message": "Unauthorized"}),
        ("Denied", {"errors": [{"message": "Denied"}], "result": [], "meta": {"request": "a1"}}),
        ("no org id", "no org id\n"),
        ("503", "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\n\r\n"),
    ],
    ids=lambda value: value if type(value) is str and len(value) < 20 else "",
)
def test_it_is_refused_by_name_even_in_a_folder(files, name, content):
    files.write("good", otlp_document(1))
    files.write("other", content)
    outcome = files.convert(files.folder)
    assert (outcome.status, outcome.names) == (1, ["s1"])
    assert [name in line for line in outcome.err.splitlines() if "ERROR file other" in line] == [True]
    assert WHAT_IS_READ in outcome.err


def test_a_report_that_lists_errors_is_an_unrelated_file(files):
    files.write("good", otlp_document(1))
    files.write("other", {"versions": {"python": "3.11"}, "passed": ["a"], "errors": ["b"]})
    outcome = files.convert(files.folder)
    assert (outcome.status, outcome.names, "passed over" in outcome.err) == (0, ["s1"], True)


@pytest.mark.parametrize(
    "content",
    [
        IDS | {"level": "info", "message": "paid"},
        IDS | {"name": "quality", "value": 1},
        {
            "traceId": TRACE_ID,
            "spanId": ID,
            "operationName": "a",
            "startTime": "2026-05-06T07:00:00Z",
            "meta": {},
        },
        {"traceID": TRACE_ID, "spans": [{"spanID": ID, "name": "get", "startTimeUnixNano": "1"}]},
        {"traceID": TRACE_ID, "spanID": ID, "process": {"pid": 1}, "msg": "paid"},
        {"batches": [{"spans": [{"spanID": ID}]}]},
    ],
)
def test_what_only_resembles_a_format_is_not_read(files, content):
    outcome = files.convert(content, otlp_document(1))
    assert (outcome.status, outcome.names) == (1, ["s1"])


def test_spans_that_are_not_read_are_not_taken_for_other_output(files):
    outcome = files.convert("INFO up\n" + as_lines(otlp_document(1)) + NODE_TEXT)
    assert (outcome.status, outcome.names, "Node" in outcome.err) == (1, ["s1"], True)


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (otlp_document(1), "<HTML>\n<TITLE>ERROR: The request could not be satisfied</TITLE>\n</HTML>\n"),
        ({"trace": otlp_document(1)}, "ERROR: trace not found\n"),
        ({"batches": otlp_document(1)["resourceSpans"]}, "2026-05-06 gave up\n"),
        ([IDS | {"name": "s1"}], '{"level": "error", "msg": "gave up"}\n'),
    ],
)
def test_an_error_among_saved_replies_is_not_taken_for_a_log_line(files, reply, error):
    outcome = files.convert(as_lines(reply) + error + as_lines(reply))
    assert (outcome.status, outcome.names, "ERROR file 0:2: " in outcome.err) == (1, ["s1"], True)


def test_a_folder_of_unrelated_files_is_told_what_is_read(files):
    files.write("notes", "to do\n")
    outcome = files.convert(files.folder)
    assert (outcome.status, WHAT_IS_READ in outcome.err) == (1, True)
