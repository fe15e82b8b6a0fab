"""Starts and stops the local records server."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from aiohttp import web

from collector.local.guards import guard
from collector.local.routes import api_routes
from collector.local.settings import ServerSettings
from collector.local.store import RecordStore
from collector.local.viewer import viewer_routes
from collector.network.address import Address
from collector.network.web_server import WebServer
from otel_bridge.configuration import read_token
from otel_bridge.errors import SettingError
from otel_bridge.log import logger

_LOOPBACK_OF_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class LocalServer:
    """Serves from its construction until `stop`."""

    def __init__(
        self,
        settings: ServerSettings,
        data_dir: Path,
        describe_collector: Callable[[], dict[str, Any]] | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.token = _token(settings)
        self._store = RecordStore(data_dir, settings, clock)
        try:
            # Bodies are decompressed on the store's thread, where their size is bounded.
            app = web.Application(
                middlewares=[guard(settings.listen, self.token)], handler_args={"auto_decompress": False}
            )
            app.add_routes(api_routes(self._store, describe_collector) + viewer_routes())
            app.cleanup_ctx.append(self._in_background)
            self._web = WebServer(app, settings.listen)
        except BaseException:
            self._store.close()
            raise
        self._stopped = False
        host, port = bound = self._web.address
        self.url = f"http://{Address(_LOOPBACK_OF_WILDCARD.get(host, host), port)}"
        if self.token is None and not settings.listen.is_loopback:
            logger.warning("anyone who can reach %s can read and write graphs: set --server-token", bound)

    def stop(self) -> None:
        if not self._stopped:
            self._stopped = True
            self._web.stop()
            self._store.close()

    async def _in_background(self, app: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(self._store.keep_up())
        yield
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


def _token(settings: ServerSettings) -> str | None:
    if settings.server_token_file is None:
        return settings.server_token
    if settings.server_token is not None:
        raise SettingError("give server-token or server-token-file, not both")
    return read_token(settings.server_token_file)
