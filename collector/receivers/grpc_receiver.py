"""OTLP over gRPC, and the gRPC health service."""

import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import grpc
from google.rpc import error_details_pb2, status_pb2
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from collector.network.address import Address, listen_failure
from collector.network.reloading import Reloading
from collector.otlp.requests import SIGNALS, Signal, TooLarge, Undecodable
from collector.pipeline.backpressure import Busy
from collector.receivers.credentials import Certificates
from collector.receivers.handling import (
    RETRY_AFTER_SECONDS,
    Cancelled,
    ExportHandler,
    Unsupported,
    response_to,
)
from collector.receivers.tokens import Unauthenticated
from otel_bridge.errors import BridgeError

_STOP_SECONDS = 2.0
_WATCH_SECONDS = 0.5
# Threads beyond the handler's limit, to answer health checks and the requests that it refuses.
_SPARE_THREADS = 8
_LARGEST_MESSAGE = 2**31 - 1
# What gRPC takes in of a call that we have not begun to read.
_WINDOW_BYTES = 512 << 10
# How long a call waits for memory before it is asked to retry.
_ROOM_SECONDS = 1.0
# A sender rounds its timeout up, so it gives up a little before the deadline that we see.
_DEADLINE_SLACK_SECONDS = 0.2
# A call that ends sooner than this was dead when it reached us.
_AT_ONCE_SECONDS = 0.25
_METHODS = " and ".join(f"{signal.subject} to /{signal.service}/Export" for signal in SIGNALS)


class GrpcReceiver:
    """Serves from its construction until `stop`. `address` has the port that was bound."""

    def __init__(self, handler: ExportHandler, at: Address, is_ready: Callable[[], bool]) -> None:
        self._handler = handler
        settings = handler.settings
        self._server = grpc.server(
            ThreadPoolExecutor(handler.max_requests + _SPARE_THREADS, "otel-bridge-grpc"),
            handlers=[self._service(signal) for signal in SIGNALS],
            options=[
                # Otherwise a second collector would bind the same port and take half of each trace.
                ("grpc.so_reuseport", 0),
                ("grpc.max_receive_message_length", min(settings.max_request, _LARGEST_MESSAGE)),
                # Left to probe, gRPC widens the window until it buffers whole messages unasked.
                ("grpc.http2.bdp_probe", 0),
                ("grpc.http2.lookahead_bytes", _WINDOW_BYTES),
            ],
        )
        self._health = _Health(is_ready)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        self._server.add_generic_rpc_handlers([_UnknownMethods(handler)])
        # The calls whose message has not arrived yet, and when each is given up.
        self._deadlines: dict[grpc.ServicerContext, float] = {}
        self._stopped = threading.Event()
        self.address = Address(at.host, self._bind(at))
        self._server.start()
        threading.Thread(target=self._watch, name="otel-bridge-grpc-watch", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._health.enter_graceful_shutdown()
        self._server.stop(_STOP_SECONDS).wait()

    def _watch(self) -> None:
        while not self._stopped.wait(_WATCH_SECONDS):
            self._health.refresh()
            for context, deadline in self._deadlines.copy().items():
                if time.monotonic() > deadline:
                    context.cancel()

    def _bind(self, at: Address) -> int:
        try:
            # gRPC does not say why a bind failed, and is content with one of a name's addresses.
            family, _, _, _, place = socket.getaddrinfo(*at, type=socket.SOCK_STREAM)[0]
            socket.create_server(place, family=family).close()
            if tls := self._handler.credentials.tls:
                return self._server.add_secure_port(str(at), _server_credentials(tls))
            return self._server.add_insecure_port(str(at))
        except (OSError, RuntimeError) as error:
            raise listen_failure(at, error) from None

    def _service(self, signal: Signal) -> grpc.GenericRpcHandler:
        # On the wire a unary call is a stream of one. Taken as a stream, it is read only when we ask.
        export: Any = grpc.stream_unary_rpc_method_handler(partial(self._export, signal))
        return grpc.method_handlers_generic_handler(signal.service, {"Export": export})

    def _export(self, signal: Signal, messages: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        began = time.monotonic()
        try:
            with self._handler.accept("grpc", dict(context.invocation_metadata())) as export:
                with export.reservation.unread_message(_ROOM_SECONDS):
                    body = self._read(messages, context, began)
                    export.reservation.hold(len(body), _ROOM_SECONDS)
                result = self._handler.submit(export, signal, body).result()
                response: bytes = response_to(signal, result).SerializeToString()
                return response
        except Busy as busy:
            context.set_trailing_metadata(_retry_trailers(str(busy)))
            context.abort(grpc.StatusCode.UNAVAILABLE, str(busy))
        except Unauthenticated as error:
            context.abort(grpc.StatusCode.UNAUTHENTICATED, str(error))
        except Cancelled as error:
            context.abort(grpc.StatusCode.CANCELLED, str(error))
        except TooLarge as error:
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, str(error))
        except Undecodable as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))

    def _read(self, messages: Iterator[bytes], context: grpc.ServicerContext, began: float) -> bytes:
        deadline = self._deadlines[context] = time.monotonic() + self._handler.body_seconds
        try:
            return next(messages)
        except (StopIteration, grpc.RpcError):
            if time.monotonic() > deadline:
                raise Busy("the message did not arrive in time") from None
            raise _why_unread(context, time.monotonic() - began) from None
        finally:
            del self._deadlines[context]


def _why_unread(context: grpc.ServicerContext, seconds: float) -> BridgeError:
    """gRPC has dropped the message and answered the sender itself, and does not tell us why."""
    if context.time_remaining() < _DEADLINE_SLACK_SECONDS:
        return Cancelled("the sender's deadline passed before its message had arrived: raise its timeout")
    # A call forgets its peer when gRPC refuses its message, but not when it ends in any other way.
    if not context.peer():
        return TooLarge("the message is larger than max-request, or its compression is damaged")
    # gRPC hides `grpc-encoding`, and ends a call at once if it does not know the value.
    if seconds < _AT_ONCE_SECONDS:
        return Unsupported("a gRPC call ended at its headers: its compression must be gzip, deflate or none")
    return Cancelled("the sender cancelled the call before its message had arrived")


def _server_credentials(tls: Reloading[Certificates]) -> grpc.ServerCredentials:
    in_use = tls.value

    def configuration() -> grpc.ServerCertificateConfiguration:
        return grpc.ssl_server_certificate_configuration([(in_use.key, in_use.chain)], in_use.client_ca)

    def if_changed() -> Any:
        nonlocal in_use
        before, in_use = in_use, tls.value
        return None if in_use is before else configuration()

    return grpc.dynamic_ssl_server_credentials(configuration(), if_changed, in_use.client_ca is not None)


class _UnknownMethods(grpc.GenericRpcHandler):
    """Asked last. It logs the call, and leaves gRPC to answer UNIMPLEMENTED."""

    def __init__(self, handler: ExportHandler) -> None:
        self._handler = handler

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> None:
        self._handler.misdirected(handler_call_details.method, _METHODS)


def _retry_trailers(message: str) -> tuple[tuple[str, bytes], ...]:
    """Python's exporter reads the first, and the Go Collector the second."""
    retry = error_details_pb2.RetryInfo(retry_delay={"seconds": RETRY_AFTER_SECONDS})
    status = status_pb2.Status(code=grpc.StatusCode.UNAVAILABLE.value[0], message=message)
    status.details.add().Pack(retry)
    return (
        ("google.rpc.retryinfo-bin", retry.SerializeToString()),
        ("grpc-status-details-bin", status.SerializeToString()),
    )


class _Health(health.HealthServicer):
    def __init__(self, is_ready: Callable[[], bool]) -> None:
        super().__init__()
        self._is_ready = is_ready
        self._was_ready: bool | None = None
        self._refreshing = threading.Lock()
        self.refresh()

    def refresh(self) -> None:
        """Tells those who watch, if readiness has changed."""
        statuses = health_pb2.HealthCheckResponse
        with self._refreshing:
            if (is_ready := self._is_ready()) != self._was_ready:
                self._was_ready = is_ready
                for service in ("", *(signal.service for signal in SIGNALS)):
                    self.set(service, statuses.SERVING if is_ready else statuses.NOT_SERVING)

    def Check(self, request: health_pb2.HealthCheckRequest, context: grpc.ServicerContext) -> Any:
        self.refresh()
        return super().Check(request, context)
