"""Middleware for every route: JSON errors, the Host check and the token."""

import re
import sqlite3

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from collector.local.refusals import Refusal
from collector.network.address import Address
from collector.network.tokens import bears_token
from otel_bridge.log import ThrottledLog

_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::\d*)?")
_REPLY_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def guard(listen: Address, token: str | None) -> Middleware:
    log = ThrottledLog()

    @web.middleware
    async def answer(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if listen.is_loopback:
                _check_host(request)
            if token is not None:
                _check_token(request, token)
            response = await handler(request)
        except Exception as error:
            refusal = _as_refusal(error, log)
            body = {"error": {"code": refusal.code, "message": str(refusal)}}
            response = web.json_response(body, status=refusal.status, headers=refusal.headers)
        response.headers.update(_REPLY_HEADERS)
        return response

    return answer


def _as_refusal(error: Exception, log: ThrottledLog) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, web.HTTPException):
        allowed = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else None
        return Refusal(error.status, error.reason.lower().replace(" ", "_"), error.reason.lower(), allowed)
    if isinstance(error, sqlite3.OperationalError):
        log.warn("storage", "the local server cannot use its database: %s", error)
        return Refusal(503, "storage_unavailable", str(error), {"Retry-After": "5"})
    log.warn("fault", "the local server failed on a request", exc_info=True)
    return Refusal(500, "internal_error", "the server failed; its log has the cause")


def _check_host(request: web.Request) -> None:
    """A web page can point its own name at 127.0.0.1, but its requests still carry that name."""
    match = _HOST_HEADER.fullmatch(request.headers.get("Host", "").lower())
    host = (match[1] or match[2]) if match else ""
    if not (Address(host, 0).is_loopback or host.endswith(".localhost")):
        raise Refusal(403, "forbidden_host", "this server answers only to localhost and loopback addresses")


def _check_token(request: web.Request, token: str) -> None:
    if request.path.startswith("/v1/") and not bears_token(request.headers.get("Authorization"), token):
        message = "send the server's token as `Authorization: Bearer TOKEN`"
        raise Refusal(401, "unauthorized", message, {"WWW-Authenticate": "Bearer"})
