"""Reads only ids and times from a store's reply. That also tells a reply from an error page."""

import base64
from collections.abc import Iterable
from typing import Any

import msgspec

from collector.history.formats.building import id_of


class Listed(msgspec.Struct, gc=False):
    # In hex, as the store knows it.
    written_id: str
    # The earliest start and the latest end of the spans shown; 0 if they have no time.
    start: int = 0
    end: int = 0
    # Each span's id and start.
    spans: set[tuple[str, int]] = set()


class Listing(dict[str, Listed]):
    """By trace id, padded to 32 digits."""

    def __init__(self) -> None:
        super().__init__()
        self.span_starts: list[int] = []
        self._by_written_id: dict[str, Listed] = {}

    @staticmethod
    def keys_of(trace_ids: Iterable[str]) -> set[str]:
        return {id_of(trace_id, 16).hex() for trace_id in trace_ids}

    @property
    def repeats_a_span_id(self) -> bool:
        return sum(len(dict(trace.spans)) for trace in self.values()) < len(self.span_starts)

    def add(self, trace_id: str, span_id: str, start: int, end: int) -> None:
        if not (trace := self._by_written_id.get(trace_id)):
            in_hex = base64.b64decode(trace_id, b"-_").hex() if trace_id.endswith("=") else trace_id
            trace = self.setdefault(id_of(in_hex, 16).hex(), Listed(in_hex))
            self._by_written_id[trace_id] = trace
        self.span_starts.append(start)
        trace.spans.add((span_id, start))
        if start:
            trace.start, trace.end = min(trace.start or start, start), max(trace.end, start, end)


def whole(written: Any) -> int:
    """A time that cannot be read is for the format's reader to report."""
    try:
        return max(int(written), 0)
    except (TypeError, ValueError, OverflowError):
        return 0


class _OtlpSpan(msgspec.Struct, rename="camel", gc=False):
    trace_id: str = ""
    span_id: str = ""
    start_time_unix_nano: Any = 0
    end_time_unix_nano: Any = 0


class _Scope(msgspec.Struct):
    spans: list[_OtlpSpan] | None = None


class _Resource(msgspec.Struct, rename="camel"):
    scope_spans: list[_Scope] | None = None
    instrumentation_library_spans: list[_Scope] | None = None


class OtlpTraces(msgspec.Struct, rename="camel"):
    resource_spans: list[_Resource] | None = None
    batches: list[_Resource] | None = None

    def add_to(self, listing: Listing) -> Listing:
        for resource in self.resource_spans or self.batches or ():
            for scope in resource.scope_spans or resource.instrumentation_library_spans or ():
                for span in scope.spans or ():
                    start, end = whole(span.start_time_unix_nano), whole(span.end_time_unix_nano)
                    listing.add(span.trace_id, span.span_id, start, end)
        return listing
