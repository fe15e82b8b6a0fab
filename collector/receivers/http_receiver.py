"""OTLP over HTTP: protobuf and JSON, compressed or not."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from google.protobuf import json_format
from google.rpc import code_pb2, status_pb2

from collector.network.compression import ENCODINGS, decompress
from collector.otlp import json_reading
from collector.otlp.requests import SIGNALS, Signal, TooLarge, Undecodable
from collector.pipeline.admission import PartialSuccess
from collector.pipeline.backpressure import Busy
from collector.receivers.capacity import Reservation
from collector.receivers.handling import (
    RETRY_AFTER_SECONDS,
    SMALL_BODY_BYTES,
    Cancelled,
    Export,
    ExportHandler,
    Unsupported,
    response_to,
)
from collector.receivers.tokens import Unauthenticated

PROTOBUF, JSON = "application/x-protobuf", "application/json"
_ROUTES = " and ".join(f"{signal.subject} to {signal.route}" for signal in SIGNALS)


class _Answer(NamedTuple):
    http_status: int
    rpc_code: int
    headers: dict[str, str]


# Throttling is 503, because some releases of Python's exporter do not retry a 429.
_ANSWERS = {
    Busy: _Answer(503, code_pb2.UNAVAILABLE, {"Retry-After": str(RETRY_AFTER_SECONDS)}),
    Unauthenticated: _Answer(401, code_pb2.UNAUTHENTICATED, {"WWW-Authenticate": "Bearer"}),
    Cancelled: _Answer(400, code_pb2.CANCELLED, {}),
    Unsupported: _Answer(415, code_pb2.INVALID_ARGUMENT, {}),
    TooLarge: _Answer(413, code_pb2.RESOURCE_EXHAUSTED, {}),
    Undecodable: _Answer(400, code_pb2.INVALID_ARGUMENT, {}),
}


class HttpReceiver:
    def __init__(self, handler: ExportHandler) -> None:
        self._handler = handler
        self._workers = ThreadPoolExecutor(handler.max_requests, "otel-bridge-http")
        # We inflate bodies ourselves, off the event loop and within the size limit.
        self.app = web.Application(
            middlewares=[self._explain_wrong_path, self._cors], handler_args={"auto_decompress": False}
        )
        self.app.add_routes(web.post(signal.route, partial(self._receive, signal)) for signal in SIGNALS)

    async def _receive(self, signal: Signal, request: web.Request) -> web.Response:
        is_json = request.content_type == JSON
        encoding = request.headers.get("Content-Encoding", "").strip().lower() or "identity"
        try:
            with self._handler.accept("http", request.headers) as export:
                if not is_json and request.content_type not in (PROTOBUF, "application/protobuf"):
                    raise Unsupported(f"send Content-Type {PROTOBUF} or {JSON}")
                if encoding != "identity" and encoding not in ENCODINGS:
                    raise Unsupported(f"Content-Encoding {encoding[:40]!a} is none of {', '.join(ENCODINGS)}")
                body = await self._read(request, export.reservation)
                submit = partial(self._submit, signal, body, export, is_json, encoding)
                is_quick = len(body) <= SMALL_BODY_BYTES and encoding == "identity" and not is_json
                in_thread = partial(asyncio.get_running_loop().run_in_executor, self._workers)
                result = await asyncio.wrap_future(submit() if is_quick else await in_thread(submit))
            return _reply(response_to(signal, result), is_json, 200, {})
        except (Busy, Cancelled, Unauthenticated, Undecodable) as error:
            status, code, headers = next(a for kind, a in _ANSWERS.items() if isinstance(error, kind))
            return _reply(status_pb2.Status(code=code, message=str(error)), is_json, status, headers)

    async def _read(self, request: web.Request, reservation: Reservation) -> bytes:
        limit, chunks = self._handler.settings.max_request, []
        if (request.content_length or 0) > limit:
            raise self._handler.too_large()
        try:
            async with asyncio.timeout(self._handler.body_seconds):
                async for chunk in request.content.iter_any():
                    if reservation.held_bytes + len(chunk) > limit:
                        raise self._handler.too_large()
                    reservation.hold(len(chunk))
                    chunks.append(chunk)
        except TimeoutError:
            raise Busy("the body did not arrive in time") from None
        except ConnectionError:
            raise Cancelled("the sender closed the connection before the body had arrived") from None
        except (web.RequestPayloadError, HttpProcessingError):
            raise Undecodable("the body ended early") from None
        return b"".join(chunks)

    def _submit(
        self, signal: Signal, body: bytes, export: Export, is_json: bool, encoding: str
    ) -> Future[PartialSuccess]:
        if encoding != "identity":
            body = self._inflated(body, encoding, export.reservation)
        if is_json:
            export.reservation.hold(len(body))  # It counts twice, since parsing it takes more memory.
            body = json_reading.to_protobuf(signal, json_reading.parse_body(body))
        return self._handler.submit(export, signal, body)

    def _inflated(self, body: bytes, encoding: str, reservation: Reservation) -> bytes:
        try:
            plain = decompress(encoding, body, self._handler.settings.max_request, reservation.hold)
        except ValueError as error:
            raise Undecodable(str(error)) from None
        if plain is None:
            raise self._handler.too_large()
        return plain

    @web.middleware
    async def _explain_wrong_path(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.method != "POST" or not (error := request.match_info.http_exception):
            return await handler(request)
        # Without the query, which may hold a key.
        message = self._handler.misdirected(request.rel_url.raw_path, _ROUTES)
        headers = {"X-Content-Type-Options": "nosniff"}
        if allowed := error.headers.get("Allow"):
            headers["Allow"] = allowed
        return web.Response(text=f"{message}\n", status=error.status, headers=headers)

    @web.middleware
    async def _cors(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        origin = request.headers.get("Origin", "")
        is_allowed = origin and any(pattern.match(origin) for pattern in self._handler.settings.cors_origins)
        if not is_allowed or request.path not in [signal.route for signal in SIGNALS]:
            return await handler(request)
        response: web.StreamResponse
        if request.method == "OPTIONS":
            response = web.Response(status=204)
            response.headers["Access-Control-Allow-Methods"] = "POST"
            asked = request.headers.get("Access-Control-Request-Headers", "")
            response.headers["Access-Control-Allow-Headers"] = asked
            response.headers["Access-Control-Max-Age"] = "7200"
        else:
            response = await handler(request)
            response.headers["Access-Control-Expose-Headers"] = "Retry-After"
        response.headers["Access-Control-Allow-Origin"] = origin
        # `sendBeacon`, which the browser SDK uses as a page closes, always sends credentials.
        response.headers["Access-Control-Allow-Credentials"] = "true"
        response.headers["Vary"] = "Origin"
        return response


def _reply(message: Any, is_json: bool, status: int, headers: dict[str, str]) -> web.Response:
    body = (
        json_format.MessageToJson(message, indent=None).encode() if is_json else message.SerializeToString()
    )
    return web.Response(body=body, status=status, headers=headers, content_type=JSON if is_json else PROTOBUF)
