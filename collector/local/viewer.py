"""Serves the viewer's files. They hold no data, so they need no token."""

from importlib.resources import files
from pathlib import PurePath

from aiohttp import web
from aiohttp.typedefs import Handler

# Not `mimetypes`: a system's own table can name a type for `.js` that browsers refuse to run.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {"Content-Security-Policy": "; ".join(_POLICY), "Referrer-Policy": "no-referrer"}


def viewer_routes() -> list[web.RouteDef]:
    """One route a file, so that no request ever names a path on disk."""
    return [
        web.get("/" if file.name == "index.html" else f"/{file.name}", _serving(file.read_bytes(), kind))
        for file in (files("collector.local") / "static").iterdir()
        if (kind := _TYPES.get(PurePath(file.name).suffix))
    ]


def _serving(body: bytes, content_type: str) -> Handler:
    async def serve(request: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8", headers=_HEADERS)

    return serve
