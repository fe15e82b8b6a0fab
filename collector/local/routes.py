"""The HTTP API under /v1."""

import asyncio
import re
import sqlite3
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from aiohttp import web

from collector.local import batches, listing, reading
from collector.local.refusals import Refusal
from collector.local.retries import answers
from collector.local.store import RecordStore
from collector.local.validation import FORMAT_VERSIONS

_NUMBER = "[0-9]{1,18}"


def api_routes(
    store: RecordStore, describe_collector: Callable[[], dict[str, Any]] | None
) -> list[web.RouteDef]:
    def read(path: str, answer: Callable[..., dict[str, Any]], *, counted: bool = False) -> web.RouteDef:
        """`answer` is given the database, the query and the parts of the path."""

        async def handle(request: web.Request) -> web.Response:
            query, parts = dict(request.query), request.match_info
            return _json(await store.read(lambda sql: answer(sql, query, **parts), counted=counted))

        return web.get(path, handle)

    def cost(sql: sqlite3.Connection, query: Mapping[str, str], trace_id: str) -> dict[str, Any]:
        return answers.cost(sql, trace_id.lower(), store.settings)

    async def records(request: web.Request) -> web.Response:
        # A browser sends this type across sites only after a preflight, which is never granted.
        if request.content_type != "application/json":
            raise Refusal(415, "unsupported_media_type", "send `Content-Type: application/json`")
        encoding = request.headers.get("Content-Encoding", "").strip().lower()
        if encoding not in ("", "identity", "gzip"):
            raise Refusal(415, "unsupported_media_type", "the only Content-Encoding accepted is gzip")
        return _json(await store.write(await _body(request), gzipped=encoding == "gzip"))

    async def status(request: web.Request) -> web.Response:
        # The collector may have to wait for a lock of its own.
        collector = await asyncio.to_thread(describe_collector) if describe_collector else None
        return _json(msgspec.json.encode({"collector": collector} | store.status()))

    trace = "/v1/traces/{trace_id}"
    return [
        web.get("/v1/capabilities", _capabilities),
        web.get("/v1/status", status),
        web.post("/v1/records", records),
        read("/v1/traces", listing.list_graphs),
        read(trace, _graph),
        read(trace + "/cost", cost),
        read(trace + "/steps/{path}/attempts/{attempt:" + _NUMBER + "}/slots/{slot}", _slot),
        read("/v1/totals", listing.count_graphs),
        read("/v1/retries", answers.report, counted=True),
        read("/v1/retries/operation", answers.operation, counted=True),
        read("/v1/services", listing.list_services),
    ]


async def _capabilities(request: web.Request) -> web.Response:
    limits = {
        "record_format_versions": FORMAT_VERSIONS,
        "max_request_bytes": batches.MAX_BODY_BYTES,
        "max_request_records": batches.MAX_RECORDS,
    }
    return _json(msgspec.json.encode({"limits": limits}))


def _graph(sql: sqlite3.Connection, query: Mapping[str, str], trace_id: str) -> dict[str, Any]:
    if not re.fullmatch(_NUMBER, since := query.get("since") or "0"):
        raise Refusal(400, "invalid_query", "bad `since`: expected the `revision` of an earlier reply")
    return reading.read_graph(sql, trace_id.lower(), int(since))


def _slot(sql: sqlite3.Connection, query: Mapping[str, str], **at: str) -> dict[str, Any]:
    return reading.read_slot(sql, at["trace_id"].lower(), at["path"], int(at["attempt"]), at["slot"])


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
