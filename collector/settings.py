"""The settings that only the program has."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from collector.network import Address, address
from otel_bridge.configuration import (
    at_least,
    count,
    duration,
    existing_file,
    one_of,
    path,
    read_token,
    setting,
    size,
    switch,
    token,
)
from otel_bridge.errors import SettingError
from otel_bridge.settings import Patterns, caseless_glob


def address_or_off(written: Any) -> Address | None:
    return None if written == "off" else address(written)


@dataclass(frozen=True)
class LogSettings:
    log_level: str = setting("info", one_of("debug", "info", "warning", "error"), "the least level logged")
    log_format: str = setting("text", one_of("text", "json"), "text or json")


@dataclass(frozen=True)
class DataSettings:
    data_dir: Path | None = setting(None, path, "where state is kept; by default the user's state folder")

    @property
    def directory(self) -> Path:
        return self.data_dir or platformdirs.user_state_path("otel-bridge")


@dataclass(frozen=True)
class StoreSettings:
    max_disk: int = setting("2GiB", at_least("1MiB", size), "the most that the backlog takes on disk")
    max_trace_spans: int = setting(200_000, count, "the most spans of one trace that may wait")


@dataclass(frozen=True)
class DrainSettings:
    give_up_after: float = setting("1m", duration, "how long a drain goes on trying while nothing is taken")


@dataclass(frozen=True)
class ExitSettings(DrainSettings):
    drain_on_exit: bool = setting(False, switch, "when told to stop, first place and deliver everything")


@dataclass(frozen=True)
class ReceiverSettings:
    grpc: Address | None = setting("127.0.0.1:4317", address_or_off, "where OTLP/gRPC is received, or off")
    http: Address | None = setting("127.0.0.1:4318", address_or_off, "where OTLP/HTTP is received, or off")
    admin: Address | None = setting(
        "off", address_or_off, "a further address for health and metrics, without TLS"
    )
    max_request: int = setting("64MiB", at_least("1KiB", size), "the largest request, after decompression")
    max_concurrent_requests: int = setting(64, count, "more requests than this are asked to retry")
    cors_origins: Patterns = setting(
        (), caseless_glob, "a browser origin that may send, as a glob", many=True
    )
    receiver_token: str | None = setting(None, token, "the bearer token that senders must show", secret=True)
    receiver_token_file: Path | None = setting(None, existing_file, "a file with that token")
    tls_cert: Path | None = setting(None, existing_file, "a PEM certificate; turns TLS on for both receivers")
    tls_key: Path | None = setting(None, existing_file, "its PEM key")
    tls_client_ca: Path | None = setting(None, existing_file, "senders must show a certificate from this CA")

    def __post_init__(self) -> None:
        if bool(self.tls_cert) != bool(self.tls_key) or (self.tls_client_ca and not self.tls_cert):
            raise SettingError("TLS needs both tls-cert and tls-key")

    def token(self) -> str | None:
        file = self.receiver_token_file
        return self.receiver_token or (read_token(file) if file else None)
