"""Tempo's `/api/search`, and its traces by id."""

import json
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import msgspec

from collector.history.selection import SECOND
from collector.history.stores.api import Page, StoreApi, Window
from collector.history.stores.client import Query, Response
from collector.history.stores.listings import Listed, Listing, OtlpTraces, whole
from otel_bridge.log import logger

# A search may show only one block's part of a trace.
_MARGIN_SECONDS = 86400


class _Summary(msgspec.Struct, rename="camel", gc=False):
    trace_id: str = msgspec.field(name="traceID")
    start_time_unix_nano: Any = 0
    duration_ms: Any = 0


class _Metrics(msgspec.Struct, rename="camel"):
    completed_jobs: Any = 0
    total_jobs: Any = 0


class _Found(msgspec.Struct):
    """Tempo leaves out what is empty or zero."""

    traces: list[_Summary] | None = None
    metrics: _Metrics | None = None


class _Trace(OtlpTraces):
    trace: OtlpTraces | None = None


class Tempo(StoreApi):
    UNIT = SECOND
    WIDEST = 6 * 86400 * SECOND
    BLIND_FOR = 30 * SECOND
    PING = "/api/echo"
    _routes: tuple[str, ...] = ("/api/v2/traces/", "/api/traces/")

    def connect(self, services: Sequence[str]) -> Sequence[str]:
        logger.info(
            "%s: by default Tempo cuts attributes at 2,048 bytes as it stores them, with no mark", self.name
        )
        return super().connect(services)

    def search_request(self, service: str, window: Window, limit: int) -> tuple[str, Query]:
        # Tempo may pull the end back, and the start has to stay before it.
        start = min(window.start, time.time_ns() - self.BLIND_FOR - 2 * SECOND)
        selector = f"{{resource.service.name={json.dumps(service, ensure_ascii=False)}}}" if service else "{}"
        query = {"q": selector, "start": max(start // SECOND, 1), "end": window.end // SECOND, "limit": limit}
        return "/api/search", query

    def read_page(self, response: Response) -> Page:
        found, traces = msgspec.json.decode(response.ok(), type=_Found), Listing()
        if (found.traces, found.metrics) == (None, None) and msgspec.json.decode(response.body, type=dict):
            raise ValueError("not a search reply")
        for each in found.traces or ():
            start = whole(each.start_time_unix_nano)
            traces.add(each.trace_id, "", start, start + whole(each.duration_ms) * 10**6)
        metrics = found.metrics or _Metrics()
        done, jobs = whole(metrics.completed_jobs), whole(metrics.total_jobs)
        cut = f"Tempo completed {done} of its {jobs} search jobs" if done < jobs else ""
        return Page(traces, cut)

    def fetch(self, trace: Listed) -> Page:
        # Without times it reads every block. Pruning would merge similar leaf spans, such as retries.
        times = {
            "start": max(trace.start // SECOND - _MARGIN_SECONDS, 1),
            "end": trace.end // SECOND + _MARGIN_SECONDS,
        }
        query = {"span_pruning": "false", **(times if trace.start else {})}
        # An older release has only the second route. The first to give a trace is kept.
        for route in self._routes:
            if fetched := self.client.get(route + quote(trace.written_id, safe=""), query, _one):
                self._routes = (route,)
                return fetched
        return Page()


def _one(response: Response) -> Page | None:
    if response.status == 404:
        return None
    found = msgspec.json.decode(response.ok(), type=_Trace)
    cut = "Tempo answered 206, for a partial trace" if response.status == 206 else ""
    return Page((found.trace or found).add_to(Listing()), cut, response.body)
