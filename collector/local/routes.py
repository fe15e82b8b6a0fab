"""The HTTP API under /v1."""

import asyncio
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from aiohttp import web

from collector.local import batches, listing, reading
from collector.local.refusals import Refusal
from collector.local.retries import answers
from collector.local.store import RecordStore
from collector.local.validation import FORMAT_VERSIONS

_NUMBER = "[0-9]{1,18}"


class Api:
    def __init__(self, store: RecordStore, describe_collector: Callable[[], dict[str, Any]] | None) -> None:
        self._store = store
        self._describe_collector = describe_collector

    def routes(self) -> list[web.RouteDef]:
        trace = "/v1/traces/{trace_id}"
        return [
            web.get("/v1/capabilities", self._capabilities),
            web.post("/v1/records", self._records),
            web.get("/v1/traces", self._traces),
            web.get(trace, self._trace),
            web.get(trace + "/cost", self._cost),
            web.get(trace + "/steps/{path}/attempts/{attempt:" + _NUMBER + "}/slots/{slot}", self._slot),
            web.get("/v1/totals", self._totals),
            web.get("/v1/retries", self._retries),
            web.get("/v1/retries/operation", self._operation),
            web.get("/v1/services", self._services),
            web.get("/v1/status", self._status),
        ]

    async def _capabilities(self, request: web.Request) -> web.Response:
        limits = {
            "record_format_versions": FORMAT_VERSIONS,
            "max_request_bytes": batches.MAX_BODY_BYTES,
            "max_request_records": batches.MAX_RECORDS,
        }
        return _json(msgspec.json.encode({"limits": limits}))

    async def _records(self, request: web.Request) -> web.Response:
        # A browser sends this type across sites only after a preflight, which is never granted.
        if request.content_type != "application/json":
            raise Refusal(415, "unsupported_media_type", "send `Content-Type: application/json`")
        encoding = request.headers.get("Content-Encoding", "").strip().lower()
        if encoding not in ("", "identity", "gzip"):
            raise Refusal(415, "unsupported_media_type", "the only Content-Encoding accepted is gzip")
        return _json(await self._store.write(await _body(request), gzipped=encoding == "gzip"))

    async def _traces(self, request: web.Request) -> web.Response:
        query = dict(request.query)
        # Work ids are noted as graphs are counted.
        read = self._store.read_retries if query.get("work_id") else self._store.read
        return _json(await read(lambda sql, *_: listing.list_graphs(sql, query)))

    async def _totals(self, request: web.Request) -> web.Response:
        query = dict(request.query)
        return _json(await self._store.read(lambda sql: listing.count_graphs(sql, query)))

    async def _trace(self, request: web.Request) -> web.Response:
        trace_id, since = request.match_info["trace_id"].lower(), request.query.get("since") or "0"
        if not re.fullmatch(_NUMBER, since):
            raise Refusal(400, "invalid_query", "bad `since`: expected the `revision` of an earlier reply")
        return _json(await self._store.read(lambda sql: reading.read_graph(sql, trace_id, int(since))))

    async def _cost(self, request: web.Request) -> web.Response:
        trace_id, prices = request.match_info["trace_id"].lower(), self._store.settings
        return _json(await self._store.read(lambda sql: answers.cost(sql, trace_id, prices)))

    async def _slot(self, request: web.Request) -> web.Response:
        named = request.match_info
        place = (named["trace_id"].lower(), named["path"], int(named["attempt"]), named["slot"])
        return _json(await self._store.read(lambda sql: reading.read_slot(sql, *place)))

    async def _retries(self, request: web.Request) -> web.Response:
        return _json(await self._store.read_retries(partial(answers.report, dict(request.query))))

    async def _operation(self, request: web.Request) -> web.Response:
        return _json(await self._store.read_retries(partial(answers.operation, dict(request.query))))

    async def _services(self, request: web.Request) -> web.Response:
        return _json(await self._store.read(listing.list_services))

    async def _status(self, request: web.Request) -> web.Response:
        # The collector may have to wait for a lock of its own.
        collector = await asyncio.to_thread(self._describe_collector) if self._describe_collector else None
        return _json(msgspec.json.encode({"collector": collector} | self._store.status()))


async def _body(request: web.Request) -> bytes:
    if (request.content_length or 0) > batches.MAX_BODY_BYTES:
        raise batches.too_large()
    try:
        return await request.clone(client_max_size=batches.MAX_BODY_BYTES).read()
    except web.HTTPRequestEntityTooLarge:
        raise batches.too_large() from None
    except (ConnectionError, web.RequestPayloadError):
        raise Refusal(400, "invalid_body", "the body ended early") from None


def _json(body: bytes) -> web.Response:
    return web.Response(body=body, content_type="application/json")
