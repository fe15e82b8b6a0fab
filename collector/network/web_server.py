"""A thread that runs an aiohttp application."""

import asyncio
import socket
import ssl
import threading

from aiohttp import web

from collector.network.address import Address, listen_failure

_STOP_SECONDS = 2.0


class WebServer:
    """Serves one application from a thread of its own. `address` has the port that was bound."""

    def __init__(self, app: web.Application, at: Address, tls: ssl.SSLContext | None = None) -> None:
        self._loop = asyncio.new_event_loop()
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=_STOP_SECONDS)
        self._loop.run_until_complete(self._runner.setup())
        try:
            self._loop.run_until_complete(self._site(at, tls).start())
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

    def _site(self, at: Address, tls: ssl.SSLContext | None) -> web.BaseSite:
        if at.host != "::":
            return web.TCPSite(self._runner, *at, ssl_context=tls)
        # Every address that the host has, as gRPC takes it. asyncio would leave IPv4 out.
        has_ipv6 = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if has_ipv6 else socket.AF_INET
        listener = socket.create_server(("", at.port), family=family, dualstack_ipv6=has_ipv6)
        return web.SockSite(self._runner, listener, ssl_context=tls)

    def _close(self) -> None:
        self._loop.run_until_complete(self._runner.cleanup())
        self._loop.close()
