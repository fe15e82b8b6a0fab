"""The settings of the OTLP receivers."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from collector.network.address import Address, address
from otel_bridge.configuration import at_least, count, existing_file, setting, size, text, token
from otel_bridge.errors import SettingError
from otel_bridge.settings import Patterns
from otel_bridge.span_rules import caseless_glob


def address_or_off(written: Any) -> Address | None:
    return None if str(written).strip().lower() == "off" else address(written)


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
    receiver_token: str | None = setting(None, token, "a bearer token that senders may show", secret=True)
    receiver_token_file: Path | None = setting(None, existing_file, "a file of such tokens, one on a line")
    tenant_attribute: str | None = setting(None, text, "the resource attribute that names a span's tenant")
    tls_cert: Path | None = setting(None, existing_file, "a PEM certificate; turns TLS on for both receivers")
    tls_key: Path | None = setting(None, existing_file, "its PEM key")
    tls_client_ca: Path | None = setting(None, existing_file, "senders must show a certificate from this CA")

    def __post_init__(self) -> None:
        if bool(self.tls_cert) != bool(self.tls_key) or (self.tls_client_ca and not self.tls_cert):
            raise SettingError("TLS needs both tls-cert and tls-key")
