"""Tempo's `/api/search`, and its traces by id."""

import json
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import msgspec

from collector.history.selection import SECOND
from collector.history.stores.api import Fetched, Page, StoreApi, Window
from collector.history.stores.client import Query, Response
from collector.history.stores.listings import Listing, OtlpTraces, whole


class _Summary(msgspec.Struct, rename="camel", gc=False):
    trace_id: str = msgspec.field(name="traceID")
    start_time_unix_nano: Any = 0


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
        self.fetches_several = False
        return super().connect(services)

    def search_request(self, service: str, window: Window, limit: int) -> tuple[str, Query]:
        # Tempo may pull the end back, and the start has to stay before it.
        start = min(window.start, time.time_ns() - self.BLIND_FOR - 2 * SECOND)
        selector = f"{{resource.service.name={json.dumps(service, ensure_ascii=False)}}}" if service else "{}"
        query = {"q": selector, "start": max(start // SECOND, 1), "end": window.end // SECOND, "limit": limit}
        return "/api/search", query

    def read_page(self, response: Response, window: Window) -> Page:
        found, traces = msgspec.json.decode(response.ok(), type=_Found), Listing()
        if (found.traces, found.metrics) == (None, None) and msgspec.json.decode(response.body, type=dict):
            raise ValueError("not a search reply")
        for each in found.traces or ():
            traces.add(each.trace_id, "", whole(each.start_time_unix_nano), 0)
        metrics = found.metrics or _Metrics()
        done, jobs = whole(metrics.completed_jobs), whole(metrics.total_jobs)
        cut = f"Tempo completed {done} of its {jobs} search jobs" if done < jobs else ""
        return Page(traces, len(traces), cut)

    def fetch(self, trace_id: str) -> Fetched:
        # An older release has only the second route. The first to give a trace is kept.
        for route in self._routes:
            if fetched := self.client.get(route + quote(trace_id, safe=""), {}, _one):
                self._routes = (route,)
                return fetched
        return Fetched(b"", Listing())


def _one(response: Response) -> Fetched | None:
    if response.status == 404:
        return None
    found = msgspec.json.decode(response.ok(), type=_Trace)
    cut = "Tempo answered 206, for a partial trace" if response.status == 206 else ""
    return Fetched(response.body, (found.trace or found).add_to(Listing()), cut)
