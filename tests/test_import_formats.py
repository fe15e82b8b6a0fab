"""Jaeger, Zipkin, the console exporter and saved records."""

import io
import json

import pytest
from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from collector.storage.budget import DiskBudget
from collector.storage.rejected import RejectedRecords
from otel_bridge.delivery.outbox import Rejected
from otel_bridge.log import ThrottledLog
from support.assembly import converted
from support.otlp import TRACE_ID, at, span
from support.stored import ODD_VALUES, START_US, as_lines, files_fixture, odd_copies, otlp_document  # noqa: F401


def tags(members):
    kinds = {bool: "bool", int: "int64", str: "string"}
    return [{"key": key, "type": kinds[type(value)], "value": value} for key, value in members.items()]


def reference(number, kind="CHILD_OF", trace_id="a1"):
    return {"refType": kind, "traceID": trace_id, "spanID": str(number)}


def jaeger_span(number, *references, **members):
    identity = {"traceID": "a1", "spanID": str(number), "operationName": f"s{number}", "processID": "p1"}
    return identity | {"references": references, "startTime": START_US + number, "duration": 7} | members


def jaeger_trace(*spans):
    processes = {"p1": {"serviceName": "shop", "tags": tags({"host.name": "h"})}, "p2": {"serviceName": "db"}}
    return {"traceID": "a1", "spans": spans, "processes": processes}


def test_jaeger_in_each_of_its_wrappers(files):
    stored = jaeger_trace(jaeger_span(1), jaeger_span(2, reference(1), processID="p2"))
    graph = files.graph({"data": [stored], "total": 0, "errors": None})
    assert (graph.id, graph.outline()) == (TRACE_ID, ["0 s1", "0.0 s2"])
    assert graph.entry("s1")["resource"] == {"service.name": "shop", "host.name": "h"}
    assert (graph.entry("s2")["service"], graph.step("s2")["duration_us"]) == ("db", 7)
    bare = [each | {"process": stored["processes"][each["processID"]]} for each in stored["spans"]]
    for form in (stored, [stored], {"data": stored}, as_lines(*bare)):
        assert files.graph(form).steps == graph.steps


def test_jaeger_references(files):
    elsewhere = reference(1, trace_id="b2")
    graph = files.graph(
        jaeger_trace(
            jaeger_span(1, elsewhere, reference(0)),
            jaeger_span(2, reference(1, "FOLLOWS_FROM")),
            jaeger_span(3, reference(1, "FOLLOWS_FROM"), elsewhere, reference(2)),
            jaeger_span(4, parentSpanID="3", references=None),
        )
    )
    assert graph.outline() == ["0 s1", "0.0 s2", "0.0.0 s3", "0.0.0.0 s4"]
    links = [(link["trace_id"][-2:], *link["attributes"].values()) for link in graph.entry("s3")["links"]]
    assert links == [("a1", "follows_from"), ("b2", "child_of")]


def test_jaeger_tag_types(files):
    written = [
        ("big", "int64", "9223372036854775807"),
        ("flag", "bool", "true"),
        ("ratio", "float64", "0.5"),
        ("blob", "binary", "AAE="),
        ("odd", "int64", "many"),
        ("digits", "string", "12"),
        ("digits", "string", "13"),
    ]
    own = [dict(zip(("key", "type", "value"), tag, strict=True)) for tag in written]
    assert files.graph(jaeger_trace(jaeger_span(1, tags=own, tag={"a@b": 1}))).slot("s1", "input") == {
        **{"big": 2**63 - 1, "flag": True, "ratio": 0.5, "blob": "AAE=", "odd": "many"},
        **{"digits": "12", "digits#2": "13", "a.b": 1},
    }


@pytest.mark.parametrize(
    ("written", "status"),
    [
        ({"error": True}, "error"),
        ({"error": "true"}, "error"),
        ({"otel.status_code": "ERROR"}, "error"),
        ({"error": False}, "ok"),
        ({"otel.status_code": "OK", "http.status_code": 404}, "ok"),
    ],
)
def test_jaeger_status(files, written, status):
    assert files.graph(jaeger_trace(jaeger_span(1, tags=tags(written)))).step("s1")["status"] == status


def test_jaeger_tags_and_logs_go_back_to_their_fields(files):
    own = {"span.kind": "client", "error": True, "otel.status_description": "no", "otel.scope.name": "lib"}
    fields = {"event": "error", "error.kind": "Timeout", "message": "too slow"}, {"rows": 2}
    logs = [{"timestamp": START_US, "fields": tags(each)} for each in fields]
    graph = files.graph(jaeger_trace(jaeger_span(1, tags=tags(own), logs=logs)))
    entry, _, plain = graph.slot("s1", "logs")
    assert (entry["kind"], entry["scope"], entry["attributes"]) == ("client", {"name": "lib"}, {})
    assert entry["status_message"] == "no"
    assert graph.slot("s1", "error") == {"type": "Timeout", "message": "too slow"}
    assert (plain["name"], plain["attributes"]) == ("log", {"rows": 2})


def test_ids_that_are_not_hex_keep_their_tree_and_spelling(files):
    spans = jaeger_span(1, spanID="root"), jaeger_span(2, reference("root"), duration=2**64 - 5)
    graph = files.graph(jaeger_trace(*spans))
    assert (graph.outline(), graph.step("s2")["duration_us"]) == (["0 s1", "0.0 s2"], 0)
    assert graph.entry("s1")["attributes"] == {"otel_bridge.written_span_id": "root"}


def test_a_bad_jaeger_span_or_an_error_from_its_api_is_reported(files):
    stored = jaeger_trace(jaeger_span(1), jaeger_span(2, startTime="noon"), jaeger_span(3, reference(1)))
    outcome = files.convert(stored, {"data": None, "total": 0, "errors": [{"msg": "trace not found"}]})
    assert (outcome.status, outcome.names) == (1, ["s1", "s3"])
    assert all(words in outcome.err for words in ("file 0:1: span 2 ", "startTime", "trace not found"))


def zipkin_span(number, parent, name, service, start=0, **members):
    identity = {
        "traceId": f"{0xA1:016x}",
        "id": str(number),
        "parentId": parent and str(parent),
        "name": name,
    }
    times = {"timestamp": START_US + start, "duration": 5} if start else {}
    return identity | times | {"localEndpoint": {"serviceName": service}} | members


@pytest.mark.parametrize("flag", [{"shared": True}, {}])
def test_a_shared_zipkin_id_is_two_spans_even_across_files(files, flag):
    web = [
        zipkin_span(1, None, "root", "web", 1),
        zipkin_span(2, 1, "call", "web", 2, kind="CLIENT"),
        zipkin_span(4, 2, "connect", "web", 3),
    ]
    api = [zipkin_span(3, 2, "query", "api", 5), zipkin_span(2, 1, "serve", "api", 4, kind="SERVER", **flag)]
    graph = files.graph(web, api)
    assert graph.outline() == ["0 root", "0.0 call", "0.0.0 connect", "0.0.1 serve", "0.0.1.0 query"]
    assert graph.entry("serve")["attributes"] == {"otel_bridge.shared_span_id": f"{2:016x}"}
    assert graph.id == TRACE_ID
    assert files.graph([api, web[::-1], api]).steps == graph.steps


def test_each_server_of_one_zipkin_call_is_a_span(files):
    def served(name, host, start):
        endpoint = {"serviceName": "api", "ipv4": host}
        return zipkin_span(1, None, name, "api", start, kind="SERVER", shared=True, localEndpoint=endpoint)

    servers = served("a", "10.0.0.1", 2), served("b", "10.0.0.2", 3), served("a again", "10.0.0.1", 20)
    graph = files.graph([zipkin_span(1, None, "send", "web", 1, kind="CLIENT"), *servers])
    assert graph.outline() == ["0 send", "0.0 a", "0.1 b", "0.2 a again"]


def test_a_shared_zipkin_span_with_no_client_keeps_its_id(files):
    graph = files.graph([zipkin_span(2, 1, "serve", "api", 1, kind="SERVER", shared=True)])
    assert (graph.outline(), graph.lost, graph.entry("serve")["span_id"]) == (["0 serve"], 0, f"{2:016x}")


def test_zipkin_fragments_are_merged(files):
    begun = zipkin_span(1, None, "get", "web", kind="CLIENT", timestamp=START_US, tags={"a": "1"})
    ended = zipkin_span(1, None, None, None, duration=9, tags={"error": "refused"})
    noted = zipkin_span(1, None, "", "web", annotations=[{"timestamp": START_US, "value": "ws"}])
    graph = files.graph([noted, ended], [begun | {"remoteEndpoint": {"serviceName": "db"}}])
    assert (graph.outline(), graph.step("get")["duration_us"]) == (["0 get"], 9)
    assert graph.slot("get", "input") == {"a": "1", "peer.service": "db"}
    assert graph.slot("get", "error")["message"] == "refused"
    assert graph.slot("get", "logs")[1]["name"] == "ws"


@pytest.mark.parametrize(("value", "status"), [("", "error"), ("true", "error"), ("false", "ok")])
def test_zipkins_error_tag(files, value, status):
    graph = files.graph([zipkin_span(1, None, "get", "web", 1, tags={"error": value})])
    assert graph.step("get")["status"] == status


@pytest.mark.parametrize("form", ['"exception":%s', '{"exception": %s}', "exception: %s", "exception|%s|0"])
def test_an_event_written_as_a_zipkin_annotation(files, form):
    annotations = [{"timestamp": START_US, "value": form % '{"exception.type": "Timeout"}'}]
    graph = files.graph([zipkin_span(1, None, "get", "web", tags={"error": ""}, annotations=annotations)])
    assert graph.step("get")["error_class"] == "Timeout"


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"binaryAnnotations": []}, "Zipkin v1"),
        ({"timestamp": START_US * 1000}, "not a time in microseconds"),
    ],
)
def test_a_bad_zipkin_span_costs_only_itself(files, members, cause):
    outcome = files.convert([zipkin_span(2, 1, "bad", "web", **members), zipkin_span(1, None, "ok", "web")])
    assert (outcome.status, outcome.names) == (1, ["ok"])
    assert cause in outcome.err


def console_output(*prints):
    out, provider = io.StringIO(), TracerProvider(resource=Resource({"service.name": "shop"}))
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=out)))
    tracer = provider.get_tracer("tests")
    linked = trace.SpanContext(7, 8, False, trace_state=trace.TraceState([("k", "v")]))
    with tracer.start_as_current_span("root", kind=trace.SpanKind.SERVER, links=[trace.Link(linked)]):
        for text in prints or [""]:
            out.write(text)
            with pytest.raises(KeyError), tracer.start_as_current_span("child", attributes={"n": len(text)}):
                raise KeyError("sku")
    return out.getvalue()


def test_console_output(files):
    graph = files.graph(console_output())
    assert graph.outline() == ["0 root", "0.0 child"]
    assert (graph.step("child")["error_class"], graph.slot("child", "input")) == ("KeyError", {"n": 0})
    entry = graph.entry("root")
    assert (entry["kind"], entry["service"], entry["links"][0]["trace_state"]) == ("server", "shop", "k=v")


def test_console_output_among_an_apps_own_prints(files):
    prints = (
        "Ready\n",
        "[INFO] up\n",
        "{'a': 1}\n",
        '{"level": "info"}\n',
        "[1, 2]\n",
        "wait...",
        '{"a": "\n',
        "[\n",
    )
    outcome = files.convert(console_output(*prints) + "bye")
    assert (outcome.status, outcome.names) == (0, ["child"] * len(prints) + ["root"])
    assert "file 0:1: other output" in outcome.err


@pytest.mark.parametrize("kept", [slice(20), slice(200), slice(200, None)])
def test_a_damaged_console_span_is_not_taken_for_a_print(files, kept):
    whole = console_output()
    child, root = whole[: whole.index("\n}\n") + 3], whole[whole.index("\n}\n") + 3 :]
    outcome = files.convert(child[kept] + root)
    assert (outcome.status, outcome.names) == (1, ["root"])


def test_a_console_log_record_joins_its_span(files):
    text = console_output()
    child = json.JSONDecoder().raw_decode(text)[0]
    record = {"body": "paid", "severity_number": 9, "timestamp": child["start_time"]} | child["context"]
    entry = files.graph(text + as_lines(record, indent=4)).slot("child", "logs")[1]
    assert (entry["body"], entry["severity_number"]) == ("paid", 9)


RECORDS = converted([span(1, attributes={"é": 2**62}), span(2, 1), span(1, trace=7)])


def test_saved_records_are_passed_on_once_and_unchanged(files):
    assert files.convert(RECORDS, RECORDS)[:2] == (0, RECORDS)
    assert "no filter or redaction" in files.convert(RECORDS, flags=["--redact-keys", "*"]).err


def test_the_collectors_rejected_records_can_be_read(files):
    kept = RejectedRecords(files.folder, DiskBudget(1 << 30), ThrottledLog())
    kept.append([Rejected(1, line, "invalid_record", "no") for line in RECORDS.splitlines()])
    assert files.convert(files.folder / "rejected.jsonl")[:2] == (0, RECORDS)
    outcome = files.convert({"rejected_at": "", "record": None, "size_bytes": 9})
    assert (outcome.status, "too large to be kept" in outcome.err) == (1, True)


@pytest.mark.parametrize(
    "odd",
    ODD_VALUES,
    ids=lambda odd: ascii(odd)[:12],
)
def test_an_odd_value_anywhere_never_ends_the_run(files, odd):
    logs = [{"timestamp": 1, "fields": tags({"event": "e"})}]
    samples = [
        jaeger_trace(jaeger_span(2, reference(1), reference(3), tags=tags({"error": True}), logs=logs)),
        zipkin_span(2, 1, "a", "b", 1, kind="SERVER", tags={"error": ""}, annotations=[{"value": "v"}]),
        json.JSONDecoder().raw_decode(console_output())[0],
        *map(json.loads, RECORDS.splitlines()[:3]),
    ]
    lines = (line for sample in samples for line in odd_copies(sample, [odd]))
    outcome = files.run("show", "\n".join(lines))
    assert "INFO read" in outcome.err
    assert "could not" not in outcome.err


@pytest.mark.parametrize(("signed", "spell"), [(True, int), (False, int), (True, str), (True, float)])
def test_times_in_two_halves(files, signed, spell):
    def halves(time):
        low = time % 2**32
        return {"low": spell(low - 2**32 if signed and low >= 2**31 else low), "high": spell(time >> 32)}

    whole, halved = otlp_document(1), otlp_document(1)
    for document, write in ((whole, str), (halved, halves)):
        document["resourceSpans"][0]["scopeSpans"][0]["spans"][0] |= {
            "startTimeUnixNano": write(at(0)),
            "endTimeUnixNano": write(at(0) + 2**31),
            "events": [{"name": "e", "timeUnixNano": write(at(0) + 5000)}],
            "attributes": [{"key": "n", "value": {"intValue": write(-5)}}],
        }
    assert files.convert(halved)[:2] == (0, files.convert(whole).out)
