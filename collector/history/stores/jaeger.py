"""Jaeger's `/api/v3`, and the older API of its UI."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import quote

import msgspec

from collector.history.selection import SECOND, format_time
from collector.history.stores.api import Page, StoreApi, Window
from collector.history.stores.client import Failed, Query, Response, Unavailable
from collector.history.stores.listings import Listed, Listing, OtlpTraces, whole
from otel_bridge.log import logger, printable

_NOT_FOUND = re.compile(rb"no traces found|trace not found", re.IGNORECASE)


class _Services(msgspec.Struct, forbid_unknown_fields=True):
    services: list[str] | None = None


class _OlderServices(msgspec.Struct):
    services: list[str] | None = msgspec.field(name="data")


class _Envelope(msgspec.Struct):
    result: OtlpTraces


class _Span(msgspec.Struct, rename="camel", gc=False):
    span_id: str = msgspec.field(name="spanID", default="")
    start_time: Any = 0
    duration: Any = 0


class _Trace(msgspec.Struct):
    trace_id: str = msgspec.field(name="traceID")
    spans: list[_Span] | None = None


class _OlderReply(msgspec.Struct):
    data: list[_Trace] | None
    errors: Any = None


class Jaeger(StoreApi):
    UNIT = 1000
    WIDEST = 30 * 86400 * SECOND
    PING = "/api/services"
    _is_v3 = True
    # The first releases of v3 answer an empty search with an empty body.
    _is_early_v3 = False

    def connect(self, services: Sequence[str]) -> Sequence[str]:
        try:
            known = self._choose_api()
        except Failed as failure:
            raise Unavailable(self.name, f"cannot list its services: {failure}") from None
        self.fetches_several = not self._is_v3
        if unknown := [service for service in services if service not in known]:
            lists = (printable(", ".join(names)) for names in (unknown, sorted(known)))
            logger.warning("%s does not list the service %s; it lists: %s", self.name, *lists)
        return services or sorted(set(filter(None, known)))

    def _choose_api(self) -> list[str]:
        known = self.client.get("/api/v3/services", {}, partial(_services, _Services))
        if known:
            request = self.search_request(known[0], Window(SECOND, 2 * SECOND), 1)
            self._is_early_v3 = self.client.get(*request, _is_blank)
        if known is None or self._is_early_v3:
            # Early v3 also loses tags and references on the way to OTLP.
            older = self.client.get("/api/services", {}, partial(_services, _OlderServices))
            self._is_v3, known = older is None, known if older is None else older
        if known is None:
            raise Unavailable(self.name, "it has neither of Jaeger's query APIs; give the UI's URL")
        return known

    def search_request(self, service: str, window: Window, limit: int) -> tuple[str, Query]:
        # Cassandra leaves out both ends.
        start = max(window.start - self.UNIT, self.UNIT)
        if not self._is_v3:
            times = {"start": start // 1000, "end": window.end // 1000}
            return "/api/traces", {"service": service, "limit": limit, **times}
        return "/api/v3/traces", {
            "query.service_name": service,
            "query.start_time_min": format_time(start),
            "query.start_time_max": format_time(window.end),
            # Each release ignores the name that it does not know.
            "query.num_traces": limit,
            "query.search_depth": limit,
            "query.raw_traces": "true",
        }

    def fetch(self, trace: Listed) -> Page:
        # Older releases adjust traces on one route only, and every run must get the same spans.
        if fetched := self.fetch_together([trace.written_id]):
            return fetched
        path = f"/api{'/v3' if self._is_v3 else ''}/traces/{quote(trace.written_id, safe='')}"
        # A raw trace is neither cut nor moved in time. But only Jaeger can part spans that share an id.
        fetched = self.client.get(path, {"raw_traces" if self._is_v3 else "raw": "true"}, self.read_page)
        if fetched.traces.repeats_a_span_id:
            fetched = self.client.get(path, {}, self.read_page)
        # The reader finds the older API's errors in the body.
        return replace(fetched, cut="")

    def _fetch_batch(self, trace_ids: Sequence[str]) -> Page | None:
        page = self.client.get_once("/api/traces", {"traceID": trace_ids, "raw": "true"}, self.read_page)
        return None if page.traces.repeats_a_span_id else page

    def read_page(self, response: Response) -> Page:
        listing = Listing()
        if response.status in (404, 500) and _NOT_FOUND.search(response.body):
            return Page()
        if self._is_v3:
            for envelope in [] if self._is_early_v3 and _is_blank(response) else _envelopes(response.ok()):
                envelope.result.add_to(listing)
            return Page(listing, body=response.body)
        reply = msgspec.json.decode(response.ok(), type=_OlderReply)
        if reply.errors and not reply.data:
            raise ValueError("only errors")
        for trace in reply.data or ():
            for span in trace.spans or ():
                start = whole(span.start_time) * 1000
                listing.add(trace.trace_id, span.span_id, start, start + whole(span.duration) * 1000)
        cut = f"Jaeger answered with errors: {json.dumps(reply.errors)}" if reply.errors else ""
        return Page(listing, cut, response.body)


def _envelopes(body: bytes) -> list[_Envelope]:
    """One, or one a line where the reply was streamed."""
    try:
        return [msgspec.json.decode(body, type=_Envelope)]
    except msgspec.DecodeError:
        if not body.strip():
            raise
        return msgspec.json.Decoder(_Envelope).decode_lines(body)


def _is_blank(response: Response) -> bool:
    if response.status in (429, 503):
        raise ValueError("busy")
    return response.status == 200 and not response.body.strip()


def _services(shape: type[_Services | _OlderServices], response: Response) -> list[str] | None:
    """None if Jaeger lacks the route. It serves its UI for a path that it does not know."""
    is_page = response.status == 200 and response.body.lstrip().startswith(b"<")
    if is_page or response.status in (400, 404, 405, 501):
        return None
    return msgspec.json.decode(response.ok(), type=shape).services or []
