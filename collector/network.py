"""Listening addresses, and a thread that runs aiohttp applications."""

import asyncio
import hmac
import ipaddress
import os
import re
import ssl
import threading
from typing import Any, NamedTuple

from aiohttp import web

from otel_bridge.errors import BridgeError

_STOP_SECONDS = 2.0


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


def address(written: Any) -> Address:
    """Parses `HOST:PORT`. A bare port is on loopback; port 0 lets the system choose."""
    match = re.fullmatch(r"(?:(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):)?(\d{1,5})", str(written))
    if not match or int(match[3]) > 65535:
        raise ValueError("expected HOST:PORT")
    return Address(match[1] or match[2] or "127.0.0.1", int(match[3]))


def bears_token(authorization: str | None, token: str) -> bool:
    scheme, _, offered = (authorization or "").partition(" ")
    matches = hmac.compare_digest(offered.strip().encode(errors="replace"), token.encode())
    return matches and scheme.lower() == "bearer"


def listen_failure(at: Address, error: Exception) -> BridgeError:
    number = getattr(error, "errno", None) or 0
    return BridgeError(f"cannot listen on {at}: {os.strerror(number) if number > 0 else error}")


class WebServer:
    """Serves one application from a thread of its own. `address` has the port that was bound."""

    def __init__(self, app: web.Application, at: Address, tls: ssl.SSLContext | None = None) -> None:
        self._loop = asyncio.new_event_loop()
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=_STOP_SECONDS)
        self._loop.run_until_complete(self._runner.setup())
        try:
            self._loop.run_until_complete(web.TCPSite(self._runner, *at, ssl_context=tls).start())
        except OSError as error:
            self._close()
            raise listen_failure(at, error) from None
        self.address = Address(at.host, self._runner.addresses[0][1])
        self._thread = threading.Thread(target=self._loop.run_forever, name=f"http-{at}", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._close()

    def _close(self) -> None:
        self._loop.run_until_complete(self._runner.cleanup())
        self._loop.close()
