"""The `/v1/records` protocol: one request, and what its answer means."""

import base64
import logging
import re
import ssl
import threading
import time
from collections.abc import Iterable, Iterator
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import NamedTuple, TypeVar
from urllib.parse import quote
from urllib.request import url2pathname

import httpx
import msgspec
from isal import igzip

from otel_bridge.configuration import read_token
from otel_bridge.delivery.proxies import environment_proxy, socks_extensions
from otel_bridge.delivery.receipts import NotAReceipt, Receipt, Rejection, read_receipt
from otel_bridge.delivery.record_file import append
from otel_bridge.errors import BridgeError, SettingError
from otel_bridge.log import printable
from otel_bridge.records.kinds import FORMAT_VERSION
from otel_bridge.settings import DEFAULT_ENDPOINT, DeliverySettings

_Body = TypeVar("_Body")

SENDER_THREAD = "otel-bridge-sender"
_CHUNK_BYTES = 120 << 10
_MAX_REPLY_BYTES = 16 << 20
_MAX_RETRY_AFTER_SECONDS = 600.0
_HINTS = {
    401: "check the API key",
    403: "check the API key and its permissions",
    404: "check the endpoint's path",
    407: "check the proxy's credentials",
}
# Statuses that the batch's content cannot cause.
_NOT_CAUSED_BY_CONTENT = (401, 404, 405, 407, 429, 503)

# httpx logs every request at INFO. An app that sends its logs to us must not hear about our sending.
logging.getLogger("httpx").addFilter(lambda _: not threading.current_thread().name.startswith(SENDER_THREAD))


class Unanswered(BridgeError):
    """The server did not answer for the records, so they wait. `may_be_content`: they may be the cause."""

    def __init__(
        self, message: str, *, status: int = 0, retry_after: float = 0.0, may_be_content: bool = False
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after
        self.may_be_content = may_be_content

    @property
    def is_transient(self) -> bool:
        """As OTLP defines it."""
        return self.status in (429, 502, 503, 504) or isinstance(self.__cause__, httpx.HTTPError | OSError)


class BatchRefused(Unanswered):
    """The server refused the batch as a whole, as too large or malformed."""


class _Limits(msgspec.Struct):
    record_format_versions: list[int]


class _Capabilities(msgspec.Struct):
    limits: _Limits


class StoredGraph(msgspec.Struct):
    closed: bool
    records_lost: int
    truncated: bool
    attempt_count: int


class _Evicted(msgspec.Struct):
    up_to: float


class ServerStatus(msgspec.Struct):
    """Times are on the server's clock."""

    now: float
    evicted: _Evicted


def is_conflict(code: str) -> bool:
    """Whether a rejection says that the graph already has another record in that place."""
    return "conflict" in code.lower()


class Reply(NamedTuple):
    status: int
    headers: httpx.Headers
    body: bytes

    @property
    def is_html(self) -> bool:
        return "html" in self.headers.get("content-type", "") or self.body.lstrip().startswith(b"<")


class Backend:
    """Safe to share between threads."""

    def __init__(self, settings: DeliverySettings, *, direct: bool = False) -> None:
        endpoint = settings.endpoint or httpx.URL(DEFAULT_ENDPOINT)
        base_path = endpoint.raw_path.decode().partition("?")[0].rstrip("/").removesuffix("/v1/records")
        self._url = lru_cache(lambda route: endpoint.copy_with(path=f"{base_path}/v1/{route}"))
        # Without credentials or query, for the log.
        self.name = f"{endpoint.scheme}://{endpoint.netloc.decode()}{base_path}"
        self.file = url2pathname(endpoint.raw_path.decode()) if endpoint.scheme == "file" else None
        self._settings = settings
        self._accepts_our_version = False
        proxy = settings.proxy or (None if direct or self.file else environment_proxy(endpoint))
        self._other_secrets = secrets_of(settings.headers, (settings.endpoint, proxy))
        self._extensions = socks_extensions(proxy, settings.timeout)
        # The start of the first reply that was not of the shape that we assume.
        self.unfamiliar_reply: str | None = None
        self.first_answer_at = 0.0
        self._key = self._current_key()
        self._client = httpx.Client(
            headers=[("user-agent", "otel-bridge"), *settings.headers],
            verify=_tls_context(settings, endpoint),
            proxy=proxy,
            trust_env=False,
            timeout=settings.timeout,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=settings.max_in_flight),
        )

    def format_versions(self) -> list[int] | None:
        """The versions that the server lists; None if it gives no readable list."""
        reply = self._request("GET", self._url("capabilities"), None)
        self.first_answer_at = self.first_answer_at or time.monotonic()
        try:
            return msgspec.json.decode(reply.body, type=_Capabilities).limits.record_format_versions
        except (ValueError, RecursionError, msgspec.DecodeError):
            return None

    def check_version(self) -> None:
        if self._accepts_our_version:
            return
        try:
            versions = self.format_versions()
        except Unanswered as failure:
            if not failure.may_be_content:
                raise
            return  # The route may be broken while records are taken.
        if versions is not None and FORMAT_VERSION not in versions:
            raise Unanswered(f"it accepts format versions {versions[:10]}, and we write {FORMAT_VERSION}")
        # With no list, the server is asked again until it gives one or accepts records.
        self._accepts_our_version = versions is not None

    def post(self, lines: bytes, count: int) -> Receipt:
        """Sends `count` records, given one a line."""
        reply = self._request("POST", self._url("records"), lines)
        if not 200 <= reply.status < 300:
            raise self._failure(reply)
        self._accepts_our_version = True
        try:
            receipt = read_receipt(reply.body, count)
        except NotAReceipt as fault:
            if fault.reports_error:
                found = f"an error: {self._excerpt(reply)}"
            else:
                found = f"{'a web page' if reply.is_html else 'something'} that is not a receipt"
            raise Unanswered(f"it answered {reply.status} with {found}", may_be_content=True) from None
        if not (receipt.is_familiar or self.unfamiliar_reply):
            self.unfamiliar_reply = self._excerpt(reply)
        named = [Rejection(r.position, self._redact(r.code), self._redact(r.message)) for r in receipt.named]
        return receipt._replace(named=named)

    def stored_graph(self, graph_id: str) -> StoredGraph | None:
        """None if the server lacks the graph, or the local server's route for reading it."""
        url = self._url("traces/" + quote(graph_id, safe=""))
        # No step is newer than this revision, so only the summary comes.
        return self._get(url.copy_add_param("since", 10**17), StoredGraph)

    def status(self) -> ServerStatus | None:
        """None unless it is the local server."""
        return self._get(self._url("status"), ServerStatus)

    def _get(self, url: httpx.URL, kind: type[_Body]) -> _Body | None:
        reply = self._request("GET", url, None)
        if reply.status == 429 or (reply.status >= 500 and reply.status != 501):
            raise self._failure(reply)
        try:
            return msgspec.json.decode(reply.body, type=kind)
        except (ValueError, RecursionError, msgspec.DecodeError):
            return None

    def close(self) -> None:
        self._client.close()

    def _current_key(self) -> str:
        file = self._settings.api_key_file
        return self._settings.api_key or (read_token(file) if file else "")

    def _request(self, method: str, url: httpx.URL, lines: bytes | None) -> Reply:
        if self.file:
            return self._append(self.file, lines)
        headers, body = {}, None
        if lines is not None:
            body, size = _as_array(lines), max(len(lines) + 1, 2)
            if self._settings.compression == "gzip":
                packed = igzip.compress(b"".join(body), 1)
                body, size, headers["content-encoding"] = iter([packed]), len(packed), "gzip"
            headers |= {"content-type": "application/json", "content-length": str(size)}
        try:
            key = self._key = self._current_key()
            if key:
                headers["authorization"] = f"Bearer {key}"
            with self._client.stream(
                method, url, content=body, headers=headers, extensions=self._extensions
            ) as response:
                return Reply(response.status_code, response.headers, self._read(response))
        except SettingError as error:
            raise Unanswered(str(error)) from error
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            self._accepts_our_version = False  # It may come back as another release.
            raise Unanswered(f"cannot connect: {self._redact(error)}") from error
        except (httpx.HTTPError, OSError) as error:
            raise Unanswered(f"{type(error).__name__}: {self._redact(error)}", may_be_content=True) from error

    def _append(self, file: str, lines: bytes | None) -> Reply:
        try:
            append(file, lines or b"")
        except OSError as error:
            raise Unanswered(f"cannot write to it: {error.strerror}") from None
        return Reply(404 if lines is None else 200, httpx.Headers(), b"")

    def _read(self, response: httpx.Response) -> bytes:
        body, deadline = bytearray(), time.monotonic() + self._settings.timeout
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > _MAX_REPLY_BYTES or time.monotonic() > deadline:
                raise httpx.ReadTimeout("the reply does not end")
        return bytes(body)

    def _failure(self, reply: Reply) -> Unanswered:
        status = reply.status
        detail = "a web page" if reply.is_html else self._excerpt(reply)
        if is_redirect := 300 <= status < 400:
            location = re.sub(r"(?<=//)[^/]*@|[?#].*", "", reply.headers.get("location", ""))
            detail = f"a redirect to {self._redact(location)}, which is not followed; correct the endpoint"
        message = "; ".join(filter(None, (f"it answered {status}", detail, _HINTS.get(status))))
        # A page with a 400 comes from a proxy that has not read the records.
        is_refusal = status == 413 or (status in (400, 422) and not reply.is_html)
        return (BatchRefused if is_refusal else Unanswered)(
            message,
            status=status,
            retry_after=retry_after_seconds(reply.headers.get("retry-after", ""), time.time()),
            may_be_content=not is_redirect and status not in _NOT_CAUSED_BY_CONTENT,
        )

    def _excerpt(self, reply: Reply) -> str:
        return self._redact(reply.body.decode(errors="replace").strip())

    def _redact(self, value: object) -> str:
        """The server's text, safe to log even if it echoes our credentials."""
        text = str(value)
        for secret in sorted({self._key, *self._other_secrets}, key=len, reverse=True):
            text = text.replace(secret, "[secret]") if len(secret) > 3 else text
        return printable(text)


def secrets_of(headers: Iterable[tuple[str, str]], urls: Iterable[httpx.URL | None]) -> set[str]:
    """Each in the forms in which it is sent, and in which a server might repeat it."""
    secrets = {form for _, value in headers for form in (value, value.rpartition(" ")[2])}
    for url in filter(None, urls):
        secrets |= {url.query.decode(), *(value for _, value in url.params.multi_items())}
        if url.userinfo:
            basic = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
            secrets |= {url.password or url.username, basic}
    return secrets


def _as_array(lines: bytes) -> Iterator[bytes]:
    """In chunks: httpx copies a whole body several times, and keeps it until the next garbage collection."""
    end = max(len(lines) - 1, 0)
    for start in range(0, end + 1, _CHUNK_BYTES):
        chunk = lines[start : min(start + _CHUNK_BYTES, end)].replace(b"\n", b",")
        yield (b"" if start else b"[") + chunk + (b"]" if start + _CHUNK_BYTES > end else b"")


def retry_after_seconds(header: str, now: float) -> float:
    try:
        seconds = float(header) if header[:1].isdigit() else parsedate_to_datetime(header).timestamp() - now
    except (ValueError, OverflowError):
        return 0.0
    return min(max(seconds, 0.0), _MAX_RETRY_AFTER_SECONDS)


def _tls_context(settings: DeliverySettings, endpoint: httpx.URL) -> ssl.SSLContext:
    if settings.client_key and not settings.client_cert:
        raise SettingError("client-key needs client-cert")
    try:
        if settings.ca_file:
            context = ssl.create_default_context(cafile=settings.ca_file)
        elif endpoint.scheme == "https":
            context = httpx.create_ssl_context()
        else:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Never used; spares loading the CA bundle.
        if settings.client_cert:
            context.load_cert_chain(settings.client_cert, settings.client_key, password="")
    except OSError as error:
        raise SettingError(f"cannot load ca-file, client-cert or client-key: {error}") from None
    return context
