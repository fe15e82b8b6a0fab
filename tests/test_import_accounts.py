"""A file command accounts for every entry that it read, and fails if one is not delivered."""

import itertools
import json
import re

import pytest

from collector.otlp.envelope import Envelope
from support.assembly import assert_balanced
from support.histories import EPOCH, jaeger_trace, resource_spans, trace, zipkin_span
from support.local_server import serve_fixture  # noqa: F401
from support.otlp import TRACE_ID, request, span
from support.stored import files_fixture  # noqa: F401

SERVER, CLIENT = 2, 3


def test_the_summary_adds_up(files):
    whole, split, dropped = map(zipkin_span, trace(1, EPOCH))
    part = {key: split[key] for key in ("traceId", "id", "localEndpoint")} | {"tags": {"late": "yes"}}
    outcome = files.convert([whole, whole, split, part, dropped], flags=["--filter-names", dropped["name"]])
    numbers = re.findall(r"(\d+) (?:spans of|attempts|span merged|duplicate span|span filtered)", outcome.err)
    assert (outcome.status, numbers) == (0, ["5", "2", "1", "1", "1"])


def test_loss_names_its_file_and_trace_and_fails(files):
    sound, clashing = files.write("a", request(span(1, trace=7))), request(span(1), span(1, 0, "other"))
    outcome = files.convert(flags=[sound, file := files.write("b", clashing)])
    assert (outcome.status, f" file {file.name}: trace {TRACE_ID} has lost 1 of" in outcome.err) == (1, True)


def test_one_trace_in_three_formats_is_duplicates(files):
    spans = trace(1, EPOCH)
    exact = {"resourceSpans": resource_spans(spans)}
    for resource in exact["resourceSpans"]:
        for each in resource["scopeSpans"][0]["spans"]:
            each |= {"startTimeUnixNano": str(int(each["startTimeUnixNano"]) + 417), "kind": 1}
            each["name"] = each["name"].upper()
    outcome = files.convert(list(map(zipkin_span, spans)), {"data": [jaeger_trace(spans)]}, exact)
    assert (outcome.status, "6 duplicate spans" in outcome.err, outcome.out) == (
        0,
        True,
        files.convert(exact).out,
    )


def test_zipkin_tries_that_reuse_an_id_are_attempts(files):
    root, call, _ = map(zipkin_span, trace(1, EPOCH))
    failed = {"tags": call["tags"] | {"error": "503"}}
    tries = [call | {"timestamp": EPOCH + n * 10**5} | (failed if n < 3 else {}) for n in (1, 2, 3)]
    steps = files.convert([root, *tries]).graph.steps.values()
    assert [(step["attempt"], step["status"]) for step in steps][1:] == [
        (0, "error"),
        (1, "error"),
        (2, "ok"),
    ]


CALLER = "shop", span(1, 0, "job"), span(2, 1, "get", kind=CLIENT)
CALLED = "prices", span(2, 1, "serve", kind=SERVER)
INSIDE = "prices", span(3, 2, "query")


@pytest.mark.parametrize(
    ("batches", "pause"),
    [
        *((order, 0) for order in itertools.permutations((CALLER, CALLED, INSIDE))),
        ((CALLER, CALLED, INSIDE), 20),
    ],
)
def test_a_client_and_a_server_that_share_an_id_are_two_steps(bench, backend, batches, pause):
    collector = bench()
    for service, *spans in (*batches, CALLED):
        collector.offer(*spans, resource={"service.name": service})
        collector.advance(pause)
    collector.advance(20)
    collector.deliver()
    assert backend.graph().outline() == ["0 job", "0.0 get", "0.0.0 serve", "0.0.0.0 query"]
    assert (collector.counters.spans.duplicate, backend.graph().lost) == (1, 0)
    assert_balanced(collector.counters)


def test_another_span_with_a_placed_spans_id_is_loss_and_no_duplicate(bench):
    collector = bench(filter_names=["get"])
    spans = span(1, kind=SERVER), span(2, 1, "get", kind=CLIENT), span(3, 1)
    for batch in (spans, spans, [span(3, 1, "other", 500)]):
        collector.offer(*batch)
        collector.advance(20)
    assert (collector.counters.spans.duplicate, collector.counters.spans.lost) == (3, {"conflicting_id": 1})


def test_a_resource_that_is_written_in_two_parts(files):
    first, second = (
        Envelope.FromString(request(span(1), resource=each))
        for each in ({"service.name": "shop"}, {"zone": "b"})
    )
    first.resources[0].resource.extend(second.resources[0].resource)
    resource = files.convert(first.SerializeToString()).graph.entry("s1")["resource"]
    assert (resource["service.name"], resource["zone"]) == ("shop", "b")


def test_phoenixs_download_is_refused_by_name(files):
    row = {"name": "a", "context": {"trace_id": TRACE_ID}, "span_kind": "CHAIN", "status_code": "OK"}
    assert "Phoenix's JSON is not read" in files.convert(row).err


def test_a_rule_that_never_matched_is_named(files):
    flags = "--keep-rules", "name=s1", "--keep-rules", "attribute=service.name,value=typo"
    outcome = files.convert(request(span(1)), flags=flags)
    assert re.findall(r"(rule .*) matched no span", outcome.err) == ["rule 2 of keep-rules"]


def test_an_import_that_the_server_evicts_fails(files, serve, caplog):
    served = serve(retention_size=1 << 20)

    def run(traces):
        spans = [span(1, trace=n, attributes={"text": json.dumps([n] * 10_000)}) for n in traces]
        flags = "--endpoint", served.server.url, "--data-dir", files.folder / "data"
        return files.run("import", request(*spans), flags=flags)

    outcome = run(range(100, 135))
    assert (outcome.status, "raise its retention-size" in outcome.err) == (1, True)
    assert "nothing lost" not in outcome.err and "removed early" in caplog.text + outcome.err
    assert 10 < served.get("/v1/status")["evicted"]["graphs"] < 35
    served.now += 1
    assert run([200, 201]).status == 0, "it pushed out only older graphs"
