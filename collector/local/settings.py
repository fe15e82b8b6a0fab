"""The settings of the local records server."""

from dataclasses import dataclass
from pathlib import Path

from collector.network.address import Address, address
from collector.report.prices import PriceSettings
from otel_bridge.configuration import at_least, duration, existing_file, setting, size, token


@dataclass(frozen=True)
class ServerSettings(PriceSettings):
    listen: Address = setting("127.0.0.1:4320", address, "where the local server listens")
    server_token: str | None = setting(None, token, "a bearer token for the local server", secret=True)
    server_token_file: Path | None = setting(None, existing_file, "a file with that token, read at start")
    retention: float = setting(
        "7d", at_least("1s", duration), "how long the local server keeps a graph after its last record"
    )
    retention_size: int = setting(
        "1GiB", at_least("1MiB", size), "the most that the local server keeps; the oldest graphs go first"
    )
