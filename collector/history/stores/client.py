"""Requests to one store, with backoff. It tells a store that is down from a request that always fails."""

import base64
import re
import secrets
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import httpx
import msgspec

from collector.history.files import MAX_DOCUMENT
from otel_bridge.backoff import Patience, pause_after
from otel_bridge.delivery.protocol import retry_after_seconds, secrets_of
from otel_bridge.delivery.proxies import environment_proxy, socks_extensions
from otel_bridge.errors import BridgeError
from otel_bridge.log import ThrottledLog, printable

Parsed = TypeVar("Parsed")
Query = Mapping[str, Any]

MAX_IN_FLIGHT = 4
FIRST_PAUSE_SECONDS = 0.25
PATIENT_TRIES = 6
_LONGEST_PAUSE_SECONDS = 15.0
_TIMEOUT_SECONDS = 60.0
_REPLY_SECONDS = 600.0
_API_ROUTE = re.compile(r"/api/(v[23](/traces|/services)?|traces|search|services)$")


class Unavailable(BridgeError):
    """Nothing more can be read from the store."""

    def __init__(self, store: str, reason: str) -> None:
        super().__init__(f"{store}: {reason}")


class Failed(Exception):
    """This request gets no good reply, though others may."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        # 0 where there was no reply.
        self.status = status

    @property
    def is_refusal(self) -> bool:
        """Asking for less may help, and asking again will not."""
        is_search_depth = self.status == 500 and "search depth" in str(self)
        return self.status in (400, 413, 414, 422) or is_search_depth

    @property
    def is_overload(self) -> bool:
        return self.status in (0, 408, 429) or self.status >= 500


class Response(NamedTuple):
    status: int
    headers: httpx.Headers
    body: bytes

    def ok(self) -> bytes:
        if not 200 <= self.status < 300:
            raise ValueError(self.status)
        return self.body


class StoreClient:
    """Safe to share between threads. `ping` is a cheap route of the store."""

    def __init__(
        self, kind: str, url: httpx.URL, headers: Sequence[tuple[str, str]], give_up_after: float, ping: str
    ) -> None:
        base_path = _API_ROUTE.sub("", url.raw_path.decode().partition("?")[0].rstrip("/"))
        self._base = f"{url.scheme}://{url.netloc.decode()}{base_path}"
        # Without credentials or query, for the log.
        self.name = f"{kind}+{self._base}"
        self._query = url.params
        self._give_up_after = give_up_after
        sent = httpx.Headers({"user-agent": "otel-bridge", "accept": "application/json"})
        # Jaeger traces its own queries, which pushes unread traces out of a full memory store. So all are
        # part of one trace, which is not sampled.
        trace, span = secrets.token_hex(16), secrets.token_hex(8)
        sent.update({"traceparent": f"00-{trace}-{span}-00", "uber-trace-id": f"{trace}:{span}:0:0"})
        if url.userinfo:
            basic = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
            sent["authorization"] = f"Basic {basic}"
        sent.update(list(headers))
        proxy = environment_proxy(url)
        self._secrets = sorted(secrets_of(headers, (url, proxy)), key=len, reverse=True)
        self._extensions = socks_extensions(proxy, _TIMEOUT_SECONDS)
        self._http = httpx.Client(
            headers=sent,
            verify=url.scheme == "https" and httpx.create_ssl_context(),
            proxy=proxy,
            trust_env=False,
            timeout=_TIMEOUT_SECONDS,
        )
        self._log = ThrottledLog()
        self._closed = threading.Event()
        self._not_before = 0.0
        self._outage: Patience | None = None
        self._has_answered = False
        self._last_good: tuple[str, Query] = (ping, {})

    def get(
        self, path: str, query: Query, parse: Callable[[Response], Parsed], tries: int = PATIENT_TRIES
    ) -> Parsed:
        """`parse` raises ValueError for a reply that is not the API's. An outage uses up no `tries`."""
        failures, is_store_up = 0, False
        while True:
            try:
                return self.get_once(path, query, parse)
            except Failed as failure:
                failures += 1
                if failure.is_refusal:
                    raise
                if failures >= 3 and not self._has_answered and not (failure.status and failure.is_overload):
                    raise Unavailable(self.name, f"{failure}; check the URL") from None
                if is_store_up and failures >= tries:
                    raise
                self._log.warn("failing", "%s: %s; trying again", self.name, failure)
                self._outage = outage = self._outage or Patience(self._give_up_after)
                self._closed.wait(pause_after(failures, FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS))
                is_late = outage.is_over
                is_store_up = (is_late or failures >= tries - 1) and self._answers_others()
                if is_late and not is_store_up:
                    raise Unavailable(self.name, f"gave up: {failure}") from None

    def get_once(self, path: str, query: Query, parse: Callable[[Response], Parsed]) -> Parsed:
        response = self.request(path, query)
        try:
            parsed = parse(response)
        except (ValueError, RecursionError, msgspec.DecodeError):
            raise self._failure(response) from None
        self._outage, self._has_answered = None, True
        if response.status == 200:
            self._last_good = path, query
        return parsed

    def redact(self, value: object) -> str:
        """The store's text, safe to log even if it echoes our credentials."""
        text = str(value)
        for secret in self._secrets:
            text = text.replace(secret, "[secret]") if len(secret) > 3 else text
        return printable(text)

    def close(self) -> None:
        self._closed.set()
        self._http.close()

    def _answers_others(self) -> bool:
        try:
            response = self.request(*self._last_good)
        except Failed:
            return False
        if response.status != 200 and self._failure(response).is_overload:
            return False
        self._outage = None
        return True

    def request(self, path: str, query: Query) -> Response:
        if self._closed.wait(max(self._not_before - time.monotonic(), 0)):
            raise Unavailable(self.name, "stopped")
        body, deadline = bytearray(), time.monotonic() + _REPLY_SECONDS
        try:
            url, params = self._base + path, self._query.merge(query)
            with self._http.stream("GET", url, params=params, extensions=self._extensions) as reply:
                for chunk in reply.iter_bytes():
                    body += chunk
                    if len(body) > MAX_DOCUMENT:
                        raise Failed(f"its reply has over {MAX_DOCUMENT >> 20} MiB", 413)
                    if time.monotonic() > deadline:
                        raise Failed("its reply does not end")
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise Failed(f"cannot connect: {self.redact(error)}") from None
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            raise Failed(f"{type(error).__name__}: {self.redact(error)}") from None
        return Response(reply.status_code, reply.headers, bytes(body))

    def _failure(self, response: Response) -> Failed:
        status, headers, body = response.status, response.headers, response.body.strip()
        if 300 <= status < 400:
            location = re.sub(r"(?<=//)[^/]*@|[?#].*", "", headers.get("location", ""))
            detail = f"a redirect to {self.redact(location)}, which is not followed"
        else:
            detail = "a web page" if body[:1] == b"<" else self.redact(body[:4096].decode(errors="replace"))
        message = f"it answered {status} with {detail or 'nothing'}"
        if status in (401, 403, 407):
            raise Unavailable(self.name, f"{message}; check source-headers")
        retry_after = retry_after_seconds(headers.get("retry-after", ""), time.time())
        # What a busy store asks of one request holds for all.
        pause = max(retry_after, FIRST_PAUSE_SECONDS if status in (429, 503) else 0)
        self._not_before = max(self._not_before, time.monotonic() + pause)
        return Failed(message, status)
