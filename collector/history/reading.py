"""Reads files of any format into a conversion, and reports by file and line what it cannot read."""

import io
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from collector.history import frames
from collector.history.conversion import Conversion
from collector.history.documents import Document, Documents
from collector.history.files import Content, Source, decompressed, opened
from collector.history.formats import console, jaeger, marks, otlp, records, zipkin
from collector.history.formats.marks import Incomplete
from collector.otlp.requests import TRACES, ParsedRequest, Undecodable
from collector.storage.spool import Spool
from otel_bridge.log import logger, printable

# The APIs of Jaeger (`data`, and `result` in its third version) and of Tempo (`trace`).
_WRAPPERS = ("data", "result", "trace")
_ARCHIVE = re.compile(rb"PK\x03\x04|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|.{257}ustar[\0 ]", re.DOTALL)
_UNRECOGNISED_LISTED = 20
_BUFFER_BYTES = 1 << 16


class Findings(NamedTuple):
    # Each was logged as it was found.
    faults: int
    # What the files themselves mark as incomplete, each after its file and line. The summary names them.
    incomplete: list[str]


@dataclass
class Reply:
    requests: list[ParsedRequest] = field(default_factory=list)
    incomplete: list[Incomplete] = field(default_factory=list)
    # Why a part, or all of it, could not be read. A reply that only has no traces has no fault.
    faults: list[str] = field(default_factory=list)


def read_sources(
    sources: Iterable[Source], conversion: Conversion, on_read: Callable[[int], None]
) -> Findings:
    faults, incomplete = 0, []
    with closing(Spool()) as fragments:
        for source in sources:
            reader = _FileReader(source, conversion, fragments)
            reader.read(on_read)
            faults += reader.faults
            incomplete += [f"{source.name}{where}: {mark}" for mark, where in reader.incomplete]
        for request in zipkin.read_all(fragments):
            conversion.add(request)
    return Findings(faults, incomplete)


def read_reply(body: bytes) -> Reply:
    """A store's answer, in any format that a file may have. Nothing is logged."""
    reply = Reply()
    with closing(Spool()) as fragments, closing(Spool()) as saved_records:
        reader = _ReplyReader(reply, fragments, saved_records)
        reader.read_content(Content(io.BytesIO(body).read))
        reply.requests += zipkin.read_all(fragments)
    reply.incomplete += (mark for mark, _ in reader.incomplete)
    return reply


class _Reader(ABC):
    def __init__(
        self, take: Callable[[ParsedRequest], None], fragments: Spool, saved_records: Spool, *, is_named: bool
    ) -> None:
        self._take = take
        self._fragments = fragments
        self._saved_records = saved_records
        self._is_named = is_named
        # Each mark with its position, once.
        self.incomplete: dict[tuple[Incomplete, str], None] = {}
        self._has_traces = self._has_metrics = self._is_console_output = False
        # Content that is not trace data. Whether that is a fault depends on the rest of the file.
        self._unrecognised: list[tuple[str, str]] = []
        self._unrecognised_count = 0

    @abstractmethod
    def _fault(self, where: str, reason: str, number: int = 1) -> None: ...

    @abstractmethod
    def _warn(self, where: str, remark: str) -> None: ...

    def read_content(self, content: Content) -> None:
        self._read_content(content)
        if content.failure:
            self._fault("", content.failure)
        elif not content.head:
            self._warn("", "empty")
        if self._has_metrics:
            self._warn("", "its metrics are passed over")
        self._report_unrecognised()

    def _read_content(self, content: Content) -> None:
        head, stream = content.head, io.BufferedReader(content, _BUFFER_BYTES)
        encoding = json.detect_encoding(head)
        if _ARCHIVE.match(head):
            self._fault("", "an archive: unpack it first")
        elif frames.is_length_prefixed(head):
            self._read_frames(frames.length_prefixed(stream))
        elif frames.is_bare_protobuf(head):
            self._read_frames(frames.resources(stream))
        elif encoding == "utf-8" and b"\0" in head and not head.lstrip().startswith((b"{", b"[")):
            self._note_unrecognised("", "binary data that is not OTLP protobuf")
        else:
            self._read_text(Documents(stream, encoding), encoding)

    def _read_frames(self, found: Iterator[frames.Frame]) -> None:
        try:
            for offset, body in found:
                with self._reporting(where := f": byte {offset}"):
                    self._add([otlp.read_body(decompressed(body))], where)
        except frames.BrokenFraming as error:
            self._fault(f": byte {error.offset}", str(error))

    def _read_text(self, documents: Documents, encoding: str) -> None:
        for found in documents:
            where = f":{found.line}"
            if isinstance(found, Document):
                self._read_document(found.value, where)
            elif found.has_trace_data:
                self._fault(where, found.reason)
            else:
                self._note_unrecognised(where, found.reason)
        if documents.first_replacement_line and self._has_traces:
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
            self._add(otlp.read(value), where)
        elif records.recognises(value):
            self._has_traces = True
            records.spool_record(value, self._saved_records)
        elif jaeger.recognises(value):
            self._add(jaeger.read(value), where)
        elif console.recognises(value):
            self._is_console_output = True
            self._add(console.read(value), where)
        elif zipkin.recognises(value):
            self._has_traces = True
            zipkin.spool_span(value, self._fragments)
        else:
            wrapped = [value[key] for key in _WRAPPERS if type(value.get(key)) in (list, dict)]
            if found := list(marks.of_reply(value)):
                self._add(found, where)
            elif not wrapped:
                self._note_unrecognised(
                    where, f"JSON that is no span, trace or record, with the keys {list(value)[:5]}"
                )
            return wrapped
        return []

    def _add(self, results: Iterable[ParsedRequest | Incomplete | Undecodable], where: str) -> None:
        for result in results:
            self._has_traces = True
            if isinstance(result, Incomplete):
                self.incomplete[result, where] = None
                continue
            if isinstance(result, Undecodable):
                self._fault(where, str(result))
                continue
            if result.signal is TRACES and result.unaddressed:
                self._fault(where, f"spans with no valid trace and span id: {result.unaddressed}")
            self._add(marks.of_request(result), where)
            self._take(result)

    @contextmanager
    def _reporting(self, where: str) -> Iterator[None]:
        try:
            yield
        except otlp.Metrics:
            self._has_metrics = True
        except Undecodable as error:
            self._fault(where, str(error))

    def _note_unrecognised(self, where: str, reason: str) -> None:
        self._unrecognised_count += 1
        if len(self._unrecognised) < _UNRECOGNISED_LISTED:
            self._unrecognised.append((where, reason))

    def _report_unrecognised(self) -> None:
        if not self._unrecognised:
            return
        where, reason = self._unrecognised[0]
        if self._is_console_output:
            self._warn(where, "other output, here and wherever else it is between spans, is passed over")
        elif self._has_traces:
            for where, reason in self._unrecognised:
                self._fault(where, reason)
            if unlisted := self._unrecognised_count - len(self._unrecognised):
                self._fault(where, f"{unlisted} more places after this one hold no trace data", unlisted)
        elif self._is_named:
            self._fault(where, f"not a trace file: {reason}")
        else:
            self._warn(where, f"passed over, as not a trace file: {reason}")


class _ReplyReader(_Reader):
    def __init__(self, reply: Reply, fragments: Spool, saved_records: Spool) -> None:
        super().__init__(reply.requests.append, fragments, saved_records, is_named=True)
        self._reply = reply

    def _fault(self, where: str, reason: str, number: int = 1) -> None:
        self._reply.faults.append(reason)

    def _warn(self, where: str, remark: str) -> None:
        pass


class _FileReader(_Reader):
    def __init__(self, source: Source, conversion: Conversion, fragments: Spool) -> None:
        super().__init__(conversion.add, fragments, conversion.saved_records, is_named=source.is_named)
        self._source = source
        self.faults = 0

    def read(self, on_read: Callable[[int], None]) -> None:
        try:
            with opened(self._source, on_read) as content:
                self.read_content(content)
        except OSError as error:
            self._fault("", error.strerror or str(error))

    def _fault(self, where: str, reason: str, number: int = 1) -> None:
        self.faults += number
        logger.error("%s%s: %s", printable(self._source.name, 1000), where, printable(reason))

    def _warn(self, where: str, remark: str) -> None:
        logger.warning("%s%s: %s", printable(self._source.name, 1000), where, printable(remark))
