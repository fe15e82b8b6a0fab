"""What must hold for any request body: it is refused as undecodable, or all of it is accounted for."""

import contextlib
import json

import msgspec
from google.protobuf.message import DecodeError

from collector.otlp import json_reading
from collector.otlp.decoding import origin_of, span_of, spans_of
from collector.otlp.intake import SIGNALS, TRACES, Intake, Undecodable, split
from collector.otlp.repair import with_valid_text
from collector.storage import pieces
from otel_bridge.assembly.assembler import END_OF_TIME, Assembler, Trace
from otel_bridge.books import Books
from otel_bridge.conventions.redaction import has_sign, has_sign_in_python
from otel_bridge.native import IS_BUILT
from otel_bridge.records.canonical import dump, dump_in_python, parse, quote, rewrite
from otel_bridge.settings import GraphSettings, WaitSettings

_ASSEMBLER = Assembler(GraphSettings(), WaitSettings())
_describe = msgspec.json.Encoder(enc_hook=lambda origin: origin.resource_key).encode
_FATES = ("placed", "duplicate", "filtered", "lost")


def protobuf(body: bytes) -> None:
    intakes = []
    for signal in SIGNALS:
        with contextlib.suppress(Undecodable):
            intakes.append(split(signal, body))
    _place(intakes)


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
    """The native module reads and writes exactly what the Python code does."""
    assert IS_BUILT, "the native module is not built"
    with contextlib.suppress(Undecodable):
        for groups in split(TRACES, body).by_trace.values():
            for group in groups:
                expected = [span_of(raw, "", origin_of(group), 0.0, n) for n, raw in enumerate(group.items)]
                assert _describe(spans_of([group], "", 0.0, 0)) == _describe(expected)
                assert all(dump(span.attributes) == dump_in_python(span.attributes) for span in expected)
    text = body.decode(errors="replace")
    for value in (parse(text), body.decode(errors="surrogateescape")):
        assert dump(value) == dump_in_python(value)
    if (rewritten := rewrite(text)) is not None:
        assert bytes(rewritten) == dump_in_python(parse(text))
    assert _describe(quote(text.encode())) == _describe(text)
    assert has_sign(body) == has_sign_in_python(body)


def _place(intakes: list[Intake]) -> None:
    books, traces = Books(), dict[bytes, list[pieces.Piece]]()
    for intake in intakes:
        books[f"{intake.signal.subject}.received"] += intake.received - intake.unaddressed
        for trace_id, groups in intake.by_trace.items():
            piece = pieces.Piece(0, intake.signal.number, 0.0, msgspec.msgpack.encode(groups))
            traces.setdefault(trace_id, []).append(piece)
    for trace_id, own in traces.items():
        trace = Trace()
        pieces.load(own, trace_id.hex(), trace, books)
        for parcel in _ASSEMBLER.advance(trace, END_OF_TIME, books):
            assert len([json.loads(line) for line in parcel.body.split(b"\n")[:-1]]) == parcel.count
        assert not trace.waiting, "something still waits"
        msgspec.msgpack.decode(msgspec.msgpack.encode(trace.ledger), type=type(trace.ledger))
    assert not books["spans.lost.untranslatable"], "a span could not be translated"
    for subject in ("spans", "logs"):
        fates = tuple(f"{subject}.{fate}" for fate in _FATES)
        ended = sum(number for key, number in books.items() if key.startswith(fates))
        assert books[f"{subject}.received"] == ended, f"the books do not balance: {books}"


TARGETS = {"protobuf": protobuf, "json": json_text, "repair": repair, "native": native}
