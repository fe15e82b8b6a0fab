"""Reads files of any format into a conversion, and reports by file and line what it cannot read."""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from collector.history import frames
from collector.history.conversion import Conversion
from collector.history.documents import HOLE, Document, Documents, in_message
from collector.history.files import Content, InputFile, decompressed, opened
from collector.history.formats import (
    console,
    elasticsearch,
    go_stdout,
    jaeger,
    jaeger_protobuf,
    marks,
    otlp,
    records,
    refused,
    zipkin,
)
from collector.history.formats.marks import Incomplete
from collector.otlp.requests import TRACES, ParsedRequest, Undecodable
from collector.storage.spool import Spool
from otel_bridge.log import logger, printable

# The APIs of Jaeger (`data`; `result` and `batch` over gRPC) and of Tempo (`trace`).
_WRAPPERS = ("data", "result", "batch", "trace")
_ARCHIVE = re.compile(rb"PK\x03\x04|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|.{257}ustar[\0 ]", re.DOTALL)
_UNRECOGNISED_LISTED = 20
_BUFFER_BYTES = 1 << 16


class ReadReply(NamedTuple):
    requests: list[ParsedRequest]
    incomplete: list[Incomplete]
    # Why a part, or all of it, could not be read. A reply that only has no traces has no fault.
    faults: list[str]
    fragments: zipkin.FragmentCounters


@dataclass
class _Destination:
    """What all the files of a run are read into."""

    take: Callable[[ParsedRequest], None]
    fragments: Spool
    saved_records: Spool
    # The names of the files that each trace is in.
    files: Spool = field(default_factory=Spool)
    hits: elasticsearch.HitCount = field(default_factory=elasticsearch.HitCount)


def read_sources(
    sources: Iterable[InputFile], conversion: Conversion, on_read: Callable[[int], None]
) -> tuple[int, list[str]]:
    """Logs and counts the faults. Also returns what the files themselves mark as incomplete."""
    faults, incomplete, has_refusals, has_traces = 0, [], False, False
    with closing(Spool()) as fragments:
        into = _Destination(conversion.add, fragments, conversion.saved_records, conversion.files)
        for source in sources:
            reader = _Reader(into, source)
            try:
                with opened(source, on_read) as content:
                    reader.read(content)
            except OSError as error:
                reader.fault("", error.strerror or str(error))
            faults += reader.faults
            has_refusals |= reader.has_refusals
            has_traces |= reader.has_traces
            incomplete += [f"{source.name}{where}: {mark}" for mark, where in reader.incomplete]
        for request in zipkin.read_all(fragments, conversion.fragments):
            conversion.add(request)
    if has_refusals or not (has_traces or faults):
        logger.error("what is read: %s", refused.WHAT_IS_READ)
    return faults, [*incomplete, *into.hits.marks()]


def read_reply(body: bytes) -> ReadReply:
    """A store's answer, in any format that a file may have. Nothing is logged."""
    requests: list[ParsedRequest] = []
    tally = zipkin.FragmentCounters()
    with closing(Spool()) as fragments, closing(Spool()) as saved_records:
        reader = _Reader(_Destination(requests.append, fragments, saved_records), None)
        reader.read(Content(io.BytesIO(body).read))
        requests += zipkin.read_all(fragments, tally)
    return ReadReply(requests, [mark for mark, _ in reader.incomplete], reader.reasons, tally)


class _Reader:
    """A file's faults are logged as they are found. A reply has no `file`, and its faults go to `reasons`."""

    def __init__(self, into: _Destination, file: InputFile | None) -> None:
        self._into, self._file = into, file
        self._name = printable(file.name, 1000) if file else ""
        self.faults = 0
        self.reasons: list[str] = []
        # Each mark with its position, once.
        self.incomplete: dict[tuple[Incomplete, str], None] = {}
        self.has_refusals = self.has_traces = self._has_metrics = False
        # A program's output has other lines between its spans. In what a store wrote, they are damage.
        self._is_program_output = self._has_log_lines = self._is_from_store = False
        self._known_formats: set[str] = set()
        # Content that is not trace data. Whether that is a fault depends on the rest of the file.
        self._unrecognised: list[tuple[str, str]] = []
        self._unrecognised_count = 0

    def read(self, content: Content) -> None:
        self._read_content(content)
        if content.failure:
            self.fault("", content.failure)
        if self._has_metrics:
            self._warn("", "its metrics are passed over")
        if self.has_traces:
            self._report_unrecognised()
        elif not self.faults:
            self._explain_no_traces(content.head)

    def _read_content(self, content: Content) -> None:
        head, stream = content.head, io.BufferedReader(content, _BUFFER_BYTES)
        encoding = json.detect_encoding(head)
        if _ARCHIVE.match(head):
            self._refuse("", "an archive: unpack it first")
        elif head.startswith(HOLE.encode()):
            self.fault("", "it is damaged: its start is overwritten with zero bytes")
            self._read_text(Documents(stream, "utf-8"), "utf-8")
        elif frames.is_length_prefixed(head):
            self._read_frames(frames.length_prefixed(stream))
        elif frames.is_bare_protobuf(head):
            self._read_frames(frames.resources(stream))
        elif encoding == "utf-8" and b"\0" in head and not head.lstrip().startswith((b"{", b"[")):
            self._note_unrecognised("", "binary data that is not OTLP protobuf")
        else:
            self._read_text(Documents(stream, encoding), encoding)

    def _read_frames(self, found: Iterator[tuple[int, bytes]]) -> None:
        offset = 0
        try:
            for size, body in found:
                with self._reporting(where := f": byte {offset}"):
                    self._add([otlp.read_body(decompressed(body))], where)
                offset += size
        except Undecodable as error:
            # Nothing marks where the next message starts, so the file ends here.
            self.fault(f": byte {offset}", str(error))

    def _read_text(self, documents: Documents, encoding: str) -> None:
        for found in documents:
            where = f":{found.line}"
            if isinstance(found, Document):
                self._read_document(found.value, where)
            elif found.known:
                self._refuse_known(where, found.known)
            elif found.has_trace_data:
                self.fault(where, found.reason)
            else:
                self._has_log_lines |= found.is_log
                self._note_unrecognised(where, found.reason)
        if documents.first_replacement_line and self.has_traces:
            where = f":{documents.first_replacement_line}"
            self._warn(where, f"the text has U+FFFD; if the file is not {encoding}, save it as UTF-8")

    def _read_document(self, document: Any, where: str) -> None:
        pending = [document]
        while pending:
            value = pending.pop()
            if type(value) is list:
                pending += reversed(value)
            elif type(value) is not dict:
                self._note_unrecognised(where, "JSON that is no span, trace or record")
            elif value:
                with self._reporting(where):
                    pending += self._read_object(value, where)

    def _read_object(self, value: dict[str, Any], where: str) -> list[Any]:
        """Returns what the object only wraps."""
        if otlp.recognises(value):
            self._is_program_output |= otlp.is_logged(value)
            self._is_from_store |= "batches" in value
            self._add(otlp.read(value), where)
        elif records.recognises(value):
            self.has_traces = True
            records.spool_record(value, self._into.saved_records)
        elif jaeger.recognises(value):
            self._is_from_store = True
            self._add(jaeger.read(value), where)
        elif zipkin.recognises(value):
            self.has_traces = self._is_from_store = True
            self._note_traces([zipkin.spool_span(value, self._into.fragments)])
        elif jaeger_protobuf.recognises(value):
            self._add(jaeger_protobuf.read(value), where)
        elif console.recognises(value):
            self._is_program_output = True
            self._add(console.read(value), where)
        elif go_stdout.recognises(value):
            self._is_program_output = True
            self._add(go_stdout.read(value), where)
        elif known := refused.of_object(value):
            self._refuse_known(where, known)
        else:
            return self._unwrap(value, where)
        return []

    def _unwrap(self, value: dict[str, Any], where: str) -> list[Any]:
        if (contents := elasticsearch.contents(value)) is not None:
            self._into.hits.add(value)
            self._add(elasticsearch.marks(value), where)
            return contents
        wrapped = [value[key] for key in _WRAPPERS if type(value.get(key)) in (list, dict)]
        if found := list(marks.of_reply(value)):
            self._add(found, where)
        if wrapped or found:
            self._is_from_store |= any(type(each) is dict and otlp.recognises(each) for each in wrapped)
            return wrapped
        # Each logger, and each dump of a Kafka topic, has its own key for the message.
        message = "\n".join(member for member in value.values() if type(member) is str)
        if known := refused.of_members(value) or refused.of_text(message):
            self._refuse_known(where, known)
            return []
        try:
            wrapped = in_message(message)
        except ValueError as error:
            raise Undecodable(f"a log message holds only a part of a span: {error}") from None
        # An API's error has a message too, but no level.
        self._has_log_lines |= bool(wrapped or value.keys() & {"level", "severity"})
        if not wrapped:
            self._note_unrecognised(
                where, f"JSON that is no span, trace or record, with the keys {list(value)[:5]}"
            )
        return wrapped

    def _add(self, results: Iterable[ParsedRequest | Incomplete | Undecodable], where: str) -> None:
        for result in results:
            self.has_traces |= not isinstance(result, ParsedRequest) or result.received > 0
            if isinstance(result, Incomplete):
                self.incomplete[result, where] = None
                continue
            if isinstance(result, Undecodable):
                self.fault(where, str(result))
                continue
            if result.signal is TRACES and result.unaddressed:
                self.fault(where, f"spans with no valid trace and span id: {result.unaddressed}")
            self._add(marks.of_request(result), where)
            self._note_traces(result.by_trace)
            self._into.take(result)

    @contextmanager
    def _reporting(self, where: str) -> Iterator[None]:
        try:
            yield
        except otlp.MetricsOnly:
            self._has_metrics = True
        except Undecodable as error:
            self.fault(where, str(error))

    def _note_unrecognised(self, where: str, reason: str) -> None:
        self._unrecognised_count += 1
        if len(self._unrecognised) < _UNRECOGNISED_LISTED:
            self._unrecognised.append((where, reason))

    def _report_unrecognised(self) -> None:
        if not self._unrecognised:
            return
        where, reason = self._unrecognised[0]
        if self._is_program_output or (self._has_log_lines and not self._is_from_store):
            self._warn(where, "other output, here and wherever else it is between spans, is passed over")
            return
        for where, reason in self._unrecognised:
            self.fault(where, reason)
        if unlisted := self._unrecognised_count - len(self._unrecognised):
            self.fault(where, f"{unlisted} more places after this one hold no trace data", unlisted)

    def _explain_no_traces(self, head: bytes) -> None:
        """A folder may hold unrelated files. An empty file or an error page is a download that failed."""
        text = head.decode(json.detect_encoding(head), errors="replace")
        is_in_folder = self._file and not self._file.is_named
        if not text.strip():
            self._refuse("", "it is empty, and so holds no spans or records")
        elif said := refused.error_page(text):
            self._refuse("", f"an error message or a web page, not traces: {said}")
        elif self._unrecognised:
            where, reason = self._unrecognised[0]
            if is_in_folder:
                self._warn(where, f"passed over, as not a trace file: {reason}")
            else:
                self._refuse(where, f"not a trace file: {reason}")
        elif self._file:
            (self._warn if is_in_folder else self._refuse)("", "it holds no spans or records")

    def _refuse_known(self, where: str, known: refused.ForeignFormat) -> None:
        if known.name not in self._known_formats:
            self._known_formats.add(known.name)
            self._refuse(where, str(known))

    def _refuse(self, where: str, reason: str) -> None:
        self.has_refusals = True
        self.fault(where, reason)

    def fault(self, where: str, reason: str, number: int = 1) -> None:
        self.faults += number
        if self._file:
            logger.error("%s%s: %s", self._name, where, printable(reason))
        else:
            self.reasons.append(reason)

    def _warn(self, where: str, remark: str) -> None:
        if self._file:
            logger.warning("%s%s: %s", self._name, where, printable(remark))

    def _note_traces(self, trace_ids: Iterable[bytes]) -> None:
        for trace_id in trace_ids if self._file else ():
            self._into.files.add(trace_id.hex(), self._name.encode())
