"""OTLP on the wire, against a running collector."""

import gzip
import json
import random
import time
import zlib

import cramjam
import grpc
import httpx
import lz4.frame
import pytest
from google.rpc.status_pb2 import Status

from collector.otlp.requests import LOG_RECORDS, TRACES
from support.backend import RecordingBackend
from support.otlp import log, request, span
from support.oversized import export_gzipped
from support.program import ANY_PORTS, Program
from support.stalled import stalled_grpc, stalled_http
from support.waiting import eventually

JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    backend = RecordingBackend()
    flags = ("--settle", "0.5", "--endpoint", backend.url, "--cors-origins", "https://*.example.com")
    collector = Program("collect", *ANY_PORTS, "--data-dir", tmp_path_factory.mktemp("data"), *flags)
    yield collector, backend
    collector.kill()
    backend.stop()


@pytest.fixture
def collector(pipeline):
    return pipeline[0]


@pytest.fixture
def closed(pipeline):
    def wait_for_graph(trace):
        backend, graph_id = pipeline[1], f"{trace:032x}"
        backend.wait_for(lambda: getattr(backend.graphs().get(graph_id), "closing", None))
        return backend.graphs()[graph_id]

    return wait_for_graph


def json_request(trace, **members):
    own = {"traceId": f"{trace:032x}", "spanId": "ab" * 8, "name": "s1"} | members
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [own]}]}]}).encode()


def test_spans_and_log_records_from_both_transports_make_one_graph(collector, closed):
    collector.send_grpc(request(log(2, "by gRPC", 21, trace=1)), LOG_RECORDS)
    collector.post(request(log(2, "by HTTP", 22, trace=1)), "/v1/logs").raise_for_status()
    reply = collector.send_grpc(request(span(2, 1, trace=1)), compression=grpc.Compression.Gzip)
    collector.post(request(span(1, trace=1))).raise_for_status()
    assert not reply.HasField("partial_success")
    assert closed(1).outline() == ["0 s1", "0.0 s2"]
    assert [entry["body"] for entry in closed(1).slot("s2", "logs")[1:]] == ["by gRPC", "by HTTP"]
    collector.wait_for_log(r"1 spans wait .* at \d\d:\d\d")


def test_invalid_spans_are_reported_by_partial_success_and_the_rest_is_kept(collector, closed):
    body = request(span(1, trace=2), span(1, trace=0), span(0, trace=2), span(3, trace_id=b"short"))
    over_http = TRACES.response.FromString(collector.post(body).content)
    for partial in (collector.send_grpc(body).partial_success, over_http.partial_success):
        assert partial.rejected_spans == 3
        assert "id is not valid" in partial.error_message
    as_json = collector.post(json_request(2, spanId="nonsense!"), headers=JSON).json()
    assert as_json["partialSuccess"]["rejectedSpans"] == "1"
    assert closed(2).outline() == ["0 s1"]


def test_the_reply_has_the_requests_content_type(collector):
    assert collector.send_grpc(b"") == TRACES.response()
    as_protobuf, as_json = collector.post(b""), collector.post(b"{}", headers=JSON)
    assert (as_protobuf.status_code, as_protobuf.content) == (200, b"")
    assert as_protobuf.headers["Content-Type"] == "application/x-protobuf"
    assert (as_json.headers["Content-Type"], as_json.json()) == ("application/json", {})


def test_gzip_a_chunked_body_and_a_charset_are_accepted(collector, closed):
    packed = gzip.compress(json_request(3))
    headers = {"Content-Type": "application/json; charset=utf-8", "Content-Encoding": "gzip"}
    reply = collector.post(iter([packed[:20], packed[20:]]), headers=headers)
    assert (reply.status_code, reply.request.headers["Transfer-Encoding"]) == (200, "chunked")
    assert closed(3).outline() == ["0 s1"]


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (b"\xff\xff", {}, 400, "not an OTLP protobuf request"),
        (b"not gzip", {"Content-Encoding": "gzip"}, 400, "gzip"),
        (gzip.compress(b"x" * 99)[:-9], {"Content-Encoding": "gzip"}, 400, "gzip"),
        (b"", {"Content-Encoding": "br"}, 415, "Content-Encoding"),
        (b"", {"Content-Type": "text/plain"}, 415, "Content-Type"),
        (b"{", JSON, 400, "not JSON"),
        (b'{"resourceSpans": 1}', JSON, 400, "resourceSpans must be an array"),
    ],
)
def test_a_bad_request_gets_a_status_message_that_names_the_cause(collector, body, headers, status, cause):
    reply = collector.post(body, headers=headers)
    assert reply.status_code == status
    assert cause in (reply.json()["message"] if headers == JSON else Status.FromString(reply.content).message)


def test_undecodable_grpc_is_an_invalid_argument(collector):
    with pytest.raises(grpc.RpcError) as failure:
        collector.send_grpc(b"\xff\xff")
    assert failure.value.code() == grpc.StatusCode.INVALID_ARGUMENT


@pytest.mark.parametrize(
    ("origin", "allowed"), [("https://app.example.com", True), ("https://example.org", False)]
)
def test_cors_is_granted_to_configured_origins_only(collector, origin, allowed):
    asking = {"Origin": origin, "Access-Control-Request-Headers": "content-type"}
    preflight = httpx.options(collector.http_url + "/v1/traces", headers=asking)
    sent = collector.post(b"{}", headers=JSON | {"Origin": origin})
    assert preflight.is_success == allowed
    assert preflight.headers.get("Access-Control-Allow-Headers") == ("content-type" if allowed else None)
    for reply in (preflight, sent):
        assert reply.headers.get("Access-Control-Allow-Origin") == (origin if allowed else None)


COMPRESSORS = [
    ("gzip", gzip.compress),
    ("zstd", cramjam.zstd.compress),
    ("deflate", zlib.compress),
    ("zlib", zlib.compress),
    ("snappy", cramjam.snappy.compress_raw),
    ("snappy", cramjam.snappy.compress),
    ("x-snappy-framed", cramjam.snappy.compress),
    ("lz4", lz4.frame.compress),
]


@pytest.mark.parametrize(("encoding", "compress"), COMPRESSORS)
def test_each_of_the_collectors_encodings_is_taken_whole_and_within_max_request(bench, encoding, compress):
    body = request(span(1, attributes={"text": "x" * (3 << 20), "noise": random.Random(1).randbytes(99_999)}))
    collector, packed = bench(max_request=len(body)).serve(), bytes(compress(body))

    def status(content):
        return collector.post(content, headers={"Content-Encoding": encoding}).status_code

    assert status(bytes(compress(body + b"x"))) == 413
    # It is refused before its damaged end is reached.
    assert status(bytes(compress(bytes(32 << 20)))[:-3]) == 413
    assert [status(damaged) for damaged in (packed[:-3], packed[:15], b"\x05not compressed")] == [400] * 3
    assert not collector.counters.spans.received
    assert status(packed) == 200 and collector.counters.spans.received == 1


@pytest.mark.parametrize(("encoding", "compress"), [COMPRESSORS[n] for n in (1, 2, 6, 7)])
def test_several_frames_make_one_body_but_not_endless_ones(bench, encoding, compress):
    collector, headers = bench().serve(), {"Content-Encoding": encoding}
    frames = b"".join(bytes(compress(request(span(n)))) for n in (1, 2))
    assert collector.post(frames, headers=headers).status_code == 200
    assert collector.counters.spans.received == 2
    reply = collector.post(bytes(compress(b"x")) * 100_000, headers=headers)
    assert reply.status_code == 400 and b"20,000 compressed frames" in reply.content


def outcomes(collector):
    return eventually(lambda: {key[1:]: n for key, n in collector.handler.outcomes.copy().items() if n})


@pytest.mark.parametrize(
    ("encoding", "message", "outcome", "cause"),
    [
        (
            "zstd",
            bytes(cramjam.zstd.compress(request(span(1)))),
            "malformed",
            "must be gzip, deflate or none",
        ),
        ("gzip", gzip.compress(bytes(2000)), "too_large", "larger than max-request"),
    ],
    ids=["unsupported", "too large"],
)
def test_an_unsupported_grpc_compression_is_told_from_a_large_message(
    bench, caplog, encoding, message, outcome, cause
):
    collector = bench(max_request="1KiB").serve()
    assert export_gzipped(collector.grpc_address, message, encoding) != 0
    assert outcomes(collector) == {("grpc", outcome): 1} and cause in caplog.text


def test_a_senders_deadline_is_logged_and_counted_as_such(bench, caplog):
    collector = bench().serve()
    with stalled_grpc(collector, timeout=1):
        assert outcomes(collector) == {("grpc", "cancelled"): 1}
    assert "deadline passed" in caplog.text and collector.metrics()["requests_total.cancelled.grpc"] == 1


@pytest.mark.parametrize(("transport", "stalled"), [("grpc", stalled_grpc), ("http", stalled_http)])
def test_a_sender_that_hangs_up_is_counted_as_cancelled(bench, transport, stalled):
    collector = bench().serve()
    with stalled(collector):
        eventually(lambda: collector.handler.capacities[""].requests)
        time.sleep(0.3)
    assert outcomes(collector) == {(transport, "cancelled"): 1}


@pytest.mark.parametrize("path", ["/", "/v1/traces/v1/traces", "/healthz", "/%0A%1B[31m%3Cb%3E"])
def test_a_post_to_a_wrong_path_is_logged_with_the_right_one(bench, caplog, path):
    collector = bench().serve()
    assert "OTEL_METRICS_EXPORTER=none" in collector.post(b"", "/v1/metrics").text
    reply = collector.post(b"", f"{path}?key=hush")
    assert (
        reply.status_code == (405 if path == "/healthz" else 404)
        and "text/plain" in reply.headers["Content-Type"]
    )
    line = caplog.messages[-1]
    assert reply.text.strip() in line and "spans to /v1/traces and logs to /v1/logs" in line
    assert line.isprintable() and "hush" not in line


def test_an_unknown_grpc_method_is_logged_with_the_right_one(bench, caplog):
    with (
        grpc.insecure_channel(bench().serve().grpc_address) as channel,
        pytest.raises(grpc.RpcError) as refusal,
    ):
        channel.unary_unary("/jaeger.api_v2.CollectorService/PostSpans")(b"", timeout=60)
    assert refusal.value.code() == grpc.StatusCode.UNIMPLEMENTED
    assert "PostSpans" in caplog.text and TRACES.service in caplog.text
