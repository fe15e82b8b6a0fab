"""What must hold for any request body: it is refused as undecodable, or all of it is accounted for."""

import contextlib
import json
import time
from types import SimpleNamespace
from typing import cast

import msgspec
from google.protobuf.message import DecodeError

from collector.otlp import json_reading
from collector.otlp.decoding import origin_of, span_of, spans_of
from collector.otlp.repair import with_valid_text
from collector.otlp.requests import SIGNALS, TRACES, ParsedRequest, Undecodable, pack_groups, split
from collector.pipeline.place import Lookup, place
from collector.storage.ledgers import unpack_ledger
from collector.storage.store import StoreCounters
from collector.storage.traces import SpanChunk, StoredTrace, TraceRow
from otel_bridge.assembly.assembler import END_OF_TIME, Assembler
from otel_bridge.native import IS_BUILT
from otel_bridge.redaction.redactor import Redactor
from otel_bridge.redaction.secrets import NAME_SIGNS
from otel_bridge.redaction.signs import SignSearch, search_for
from otel_bridge.settings import GraphSettings, WaitSettings
from support.assembly import assert_balanced

_ASSEMBLER = Assembler(GraphSettings(), WaitSettings())
_REDACTOR = Redactor(GraphSettings())
_SIGNS = *NAME_SIGNS, "@", "://^"
_SEARCHES = search_for(_SIGNS), SignSearch(map(str.encode, _SIGNS))
_describe = msgspec.json.Encoder(enc_hook=lambda origin: origin.resource_key).encode


def protobuf(body: bytes) -> None:
    requests = []
    for signal in SIGNALS:
        with contextlib.suppress(Undecodable):
            requests.append(split(signal, body))
    _place(requests)


def json_text(body: bytes) -> None:
    try:
        document = json_reading.parse_body(body)
        bodies = [json_reading.to_protobuf(signal, document) for signal in SIGNALS]
    except Undecodable:
        return
    # What we wrote ourselves must not be refused.
    _place([split(signal, written) for signal, written in zip(SIGNALS, bodies, strict=True)])


def repair(body: bytes) -> None:
    for signal in SIGNALS:
        try:
            repaired = with_valid_text(signal.request, body)
        except DecodeError:
            continue
        written = signal.request.FromString(repaired).SerializeToString()
        with contextlib.suppress(DecodeError):
            assert signal.request.FromString(body).SerializeToString() == written, "a sound request changed"


def native(body: bytes) -> None:
    """The native module reads and finds exactly what the Python code does."""
    assert IS_BUILT, "the native module is not built"
    with contextlib.suppress(Undecodable):
        for groups in split(TRACES, body).by_trace.values():
            for group in groups:
                expected = [span_of(raw, "", origin_of(group), 0.0, n) for n, raw in enumerate(group.items)]
                assert _describe(spans_of([group], "", 0.0, 0)) == _describe(expected)
    text = body.decode(errors="replace")
    assert _SEARCHES[0].positions(text) == _SEARCHES[1].positions(text)


def redaction(body: bytes) -> None:
    """The first line, and the rest repeated: ten times the text may not take much over ten times as long."""
    head, _, unit = body.decode(errors="replace").partition("\n")

    def seconds(size: int) -> float:
        text, began = head + unit * (size // (len(unit) or 1)), time.process_time()
        _REDACTOR.attribute("db.statement", text)
        return time.process_time() - began

    # The fuzzer's own counting slows Python code, so only growth is judged. A suspect is timed again.
    def grows_too_fast(size: int) -> bool:
        return seconds(10 * size) > 0.005 + 20 * seconds(size)

    assert not all(map(grows_too_fast, (500, 2000, 10_000))), "it is not linear"


def _place(requests: list[ParsedRequest]) -> None:
    counters, traces = StoreCounters(), dict[bytes, list[SpanChunk]]()
    for request in requests:
        items = request.signal.counters(counters)
        items.received += request.received - request.unaddressed
        items.waiting += request.received - request.unaddressed
        for trace_id, groups in request.by_trace.items():
            chunk = SpanChunk(request.signal.number, 0, request.signal.number, 0.0, pack_groups(groups))
            items.waiting_bytes += len(chunk.body)
            traces.setdefault(trace_id, []).append(chunk)
    for trace_id, chunks in traces.items():
        stored = StoredTrace(TraceRow(0, trace_id), chunks)
        placed = place(
            stored,
            END_OF_TIME,
            _ASSEMBLER,
            1,
            cast(Lookup, SimpleNamespace(is_shared=lambda _: False)),
            counters,
        )
        for entry in placed.entries:
            assert len([json.loads(line) for line in entry.body.split(b"\n")[:-1]]) == entry.count
        assert len(placed.changes.finished) == len(chunks), "something still waits"
        unpack_ledger(placed.changes.ledger)
    assert not counters.error, counters.error
    assert_balanced(counters)


TARGETS = {
    "protobuf": protobuf,
    "json": json_text,
    "repair": repair,
    "native": native,
    "redaction": redaction,
}
