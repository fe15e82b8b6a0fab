"""Zipkin's `/api/v2`."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import msgspec

from collector.history.selection import SECOND
from collector.history.stores.api import Page, StoreApi, Window
from collector.history.stores.client import Failed, Query, Response
from collector.history.stores.listings import Listed, Listing, whole

_ELASTICSEARCH_SPANS = 10_000
# By default its index lives for 3 days, and its spans for 7.
_CASSANDRA_REACH = 3 * 86400 * SECOND


class _Span(msgspec.Struct, rename="camel", gc=False):
    trace_id: str
    id: str = ""
    timestamp: Any = 0
    duration: Any = 0


class Zipkin(StoreApi):
    UNIT = SECOND // 1000
    WIDEST = 30 * 86400 * SECOND
    PING = "/api/v2/services"
    fetches_several = True

    def connect(self, services: Sequence[str]) -> Sequence[str]:
        with suppress(Failed):  # The searches will meet that fault.
            if b"CassandraStorage" in self.client.request("/health", {}).body:
                self.reach = _CASSANDRA_REACH
        return super().connect(services)

    def search_request(self, service: str, window: Window, limit: int) -> tuple[str, Query]:
        query = {"endTs": window.end // self.UNIT, "lookback": window.width // self.UNIT, "limit": limit}
        return "/api/v2/traces", query | ({"serviceName": service.lower()} if service else {})

    def read_page(self, response: Response) -> Page:
        traces = msgspec.json.decode(response.ok(), type=list[list[_Span]])
        return _page(response.body, (span for trace in traces for span in trace))

    def fetch(self, trace: Listed) -> Page:
        return self.client.get(f"/api/v2/trace/{quote(trace.written_id, safe='')}", {}, _one)

    def _fetch_batch(self, trace_ids: Sequence[str]) -> Page:
        return self.client.get_once("/api/v2/traceMany", {"traceIds": ",".join(trace_ids)}, self.read_page)


def _one(response: Response) -> Page:
    if response.status == 404:
        return Page()
    return _page(response.body, msgspec.json.decode(response.ok(), type=list[_Span]))


def _page(body: bytes, spans: Iterable[_Span]) -> Page:
    listing = Listing()
    for span in spans:
        start = whole(span.timestamp) * 1000
        listing.add(span.trace_id, span.id, start, start + whole(span.duration) * 1000)
    cut = "the reply has 10,000 spans, where Zipkin on Elasticsearch cuts it off"
    return Page(listing, cut if len(listing.span_starts) == _ELASTICSEARCH_SPANS else "", body)
