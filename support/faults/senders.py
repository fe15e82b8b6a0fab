"""Senders that resend each request until it is acknowledged, half over gRPC and half over HTTP."""

import gzip
import queue
import random
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

import grpc
import httpx

from support.faults.report import wait_until
from support.faults.workload import Request

_SENDERS = 4
_PAUSE_SECONDS = 0.05
_TIMEOUT_SECONDS = 60
_RETRYABLE = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.DEADLINE_EXCEEDED)
_CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
]


class Senders:
    """`repeats` is the share of requests sent once more, as if the acknowledgement had been lost."""

    def __init__(self, grpc_port: int, http_port: int, seed: int, repeats: float = 0.0) -> None:
        self._channel = grpc.insecure_channel(f"127.0.0.1:{grpc_port}", _CHANNEL_OPTIONS)
        self._client = httpx.Client(
            base_url=f"http://127.0.0.1:{http_port}", trust_env=False, timeout=_TIMEOUT_SECONDS
        )
        self._repeats = repeats
        self._rounds: queue.Queue[list[Request] | None] = queue.Queue()
        self._closed = threading.Event()
        self._counting = threading.Lock()
        self._error: Exception | None = None
        self.acknowledged: Counter[str] = Counter()
        for number in range(_SENDERS):
            transport, send = (("gRPC", self._over_grpc), ("HTTP", self._over_http))[number % 2]
            work = partial(self._run, transport, send, random.Random(f"{seed} {number}"))
            threading.Thread(target=work, daemon=True).start()

    def release(self, rounds: Iterable[list[Request]]) -> None:
        for requests in rounds:
            self._rounds.put(requests)

    @property
    def are_busy(self) -> bool:
        return self._rounds.unfinished_tasks > 0

    def finish(self) -> None:
        wait_until(lambda: self._error or not self.are_busy, "every request is acknowledged")
        if self._error:
            raise self._error

    def close(self) -> None:
        self._closed.set()
        for _ in range(_SENDERS):
            self._rounds.put(None)
        self._channel.close()
        self._client.close()

    def _run(self, transport: str, send: Callable[[Request], bytes | None], chance: random.Random) -> None:
        try:
            while requests := self._rounds.get():
                for request in requests:
                    for _ in range(1 + (chance.random() < self._repeats)):
                        self._deliver(send, request)
                        with self._counting:
                            self.acknowledged[transport] += 1
                self._rounds.task_done()
        except Exception as error:
            self._error = error

    def _deliver(self, send: Callable[[Request], bytes | None], request: Request) -> None:
        while (reply := send(request)) is None:
            if self._closed.wait(_PAUSE_SECONDS):
                raise InterruptedError("the senders were closed")
        # The Go Collector says that it refused nothing with an empty `partial_success`.
        if (refused := request.signal.response.FromString(reply).partial_success).ByteSize():
            raise RuntimeError(f"a request was partly refused: {refused}")

    def _over_grpc(self, request: Request) -> bytes | None:
        export: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        export = self._channel.unary_unary(f"/{request.signal.service}/Export")
        try:
            return export(request.body, timeout=_TIMEOUT_SECONDS, compression=grpc.Compression.Gzip)
        except grpc.RpcError as error:
            if error.code() not in _RETRYABLE:
                raise
            return None

    def _over_http(self, request: Request) -> bytes | None:
        headers = {"Content-Type": "application/x-protobuf", "Content-Encoding": "gzip"}
        try:
            reply = self._client.post(
                request.signal.route, content=gzip.compress(request.body, 1), headers=headers
            )
        except httpx.TransportError:
            return None
        return None if reply.status_code == 503 else reply.raise_for_status().content
