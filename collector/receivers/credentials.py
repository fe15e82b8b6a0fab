"""The receivers' tokens and certificates, which follow their files."""

import ssl
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from collector.network.reloading import Reloading
from collector.pipeline.tenants import TOP
from collector.receivers.settings import ReceiverSettings
from collector.receivers.tokens import Tokens
from otel_bridge.errors import SettingError


class Certificates(NamedTuple):
    """As PEM for gRPC, and loaded for HTTP."""

    chain: bytes
    key: bytes
    client_ca: bytes | None
    context: ssl.SSLContext


class Credentials:
    def __init__(self, tenants: Mapping[str, ReceiverSettings]) -> None:
        self.tokens, settings = Tokens(tenants), tenants[TOP]
        self.tls: Reloading[Certificates] | None = None
        if settings.tls_cert and settings.tls_key:
            files = settings.tls_cert, settings.tls_key, settings.tls_client_ca
            load = partial(_load_certificates, *files)
            self.tls = Reloading("TLS certificates", [file for file in files if file], load)

    def refresh(self, *, at_once: bool = False) -> None:
        self.tokens.refresh(at_once=at_once)
        if self.tls:
            self.tls.refresh(at_once=at_once)

    def http_context(self) -> ssl.SSLContext | None:
        if not (tls := self.tls):
            return None
        context = _CurrentContext(ssl.PROTOCOL_TLS_SERVER)
        context.current = lambda: tls.value.context
        return context


class _CurrentContext(ssl.SSLContext):
    """Hands each connection to the latest context. A context can neither forget a CA nor its sessions."""

    current: Callable[[], ssl.SSLContext]

    def wrap_bio(self, *arguments: Any, **options: Any) -> ssl.SSLObject:
        return self.current().wrap_bio(*arguments, **options)


def _load_certificates(chain: Path, key: Path, client_ca: Path | None) -> Certificates:
    context, loading = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), f"tls-cert, tls-key ({chain}, {key})"
    try:
        context.load_cert_chain(chain, key, password="")
        certificates = Certificates(chain.read_bytes(), key.read_bytes(), None, context)
        if not client_ca:
            return certificates
        loading = f"tls-client-ca ({client_ca})"
        context.load_verify_locations(client_ca)
        context.verify_mode = ssl.CERT_REQUIRED
        return certificates._replace(client_ca=client_ca.read_bytes())
    except OSError as error:
        raise SettingError(f"cannot load {loading}: {error}") from None
