"""What both receivers do with a request, over either transport."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from collector.otlp.requests import Signal, TooLarge, Undecodable, split
from collector.pipeline.backpressure import Busy
from collector.pipeline.wiring import Pipeline
from collector.receivers.credentials import Credentials
from collector.receivers.settings import ReceiverSettings
from otel_bridge.errors import BridgeError
from otel_bridge.log import printable

# Python's exporters drop a batch whose retry would come after their 10 s are up.
RETRY_AFTER_SECONDS = 1
# A sender that stalls in the middle of a request is cut off after this long.
BODY_SECONDS = 60.0
_LEAST_HELD_BYTES = 32 << 20


class Unauthenticated(BridgeError):
    """The request lacks the receiver's token."""


OUTCOMES = {
    Busy: "retry",
    Unauthenticated: "unauthenticated",
    TooLarge: "too_large",
    Undecodable: "malformed",
}


class ExportHandler:
    def __init__(
        self, pipeline: Pipeline, settings: ReceiverSettings, body_seconds: float = BODY_SECONDS
    ) -> None:
        self.settings = settings
        self.body_seconds = body_seconds
        # Requests since the start, by transport and outcome.
        self.outcomes: Counter[tuple[str, str]] = Counter()
        self._pipeline = pipeline
        self.credentials = Credentials(settings)
        self._lock = threading.Lock()
        self._requests = 0
        self._held_bytes = 0
        self._max_held_bytes = max(2 * settings.max_request, _LEAST_HELD_BYTES)

    @contextmanager
    def accept(self, transport: str, authorization: str | None) -> Iterator["Reservation"]:
        """Entered before the body is read, so that a refused request costs no memory."""
        reservation, outcome = Reservation(self), "failed"
        with self._lock:
            self._requests += 1
            is_over_limit = self._requests > self.settings.max_concurrent_requests
        try:
            # First, so that a stranger can neither take a sender's place nor hold up the waits.
            if not self.credentials.admits(authorization):
                raise Unauthenticated("send the receiver's token as `Authorization: Bearer TOKEN`")
            if is_over_limit:
                raise Busy(f"more than {self.settings.max_concurrent_requests} requests are under way")
            if refusal := self._pipeline.backpressure.refusal:
                raise Busy(refusal)
            yield reservation
            outcome = "accepted"
        except BridgeError as error:
            outcome = next(name for kind, name in OUTCOMES.items() if isinstance(error, kind))
            self._pipeline.log.warn(f"request {outcome}", "refused a request: %s", printable(str(error)))
            raise
        finally:
            with self._lock:
                self._requests -= 1
                self._held_bytes -= reservation.held_bytes
                self.outcomes[transport, outcome] += 1

    def too_large(self) -> TooLarge:
        return TooLarge(f"the request is larger than max-request, {self.settings.max_request:,} bytes")

    def hold(self, reservation: "Reservation", size: int) -> None:
        """Counts bytes that a request has in memory against the bound that all of them share."""
        with self._lock:
            if self._held_bytes + size > self._max_held_bytes and self._held_bytes > reservation.held_bytes:
                raise Busy("too many large requests are under way")
            self._held_bytes += size
            reservation.held_bytes += size

    def export(self, signal: Signal, body: bytes) -> Any:
        """Returns the OTLP response once the request is on disk."""
        request, response = split(signal, body), signal.response()
        if request.received:
            rejected, reason = self._pipeline.requests.submit(request).result()
            if rejected:
                setattr(response.partial_success, signal.rejected_field, rejected)
                response.partial_success.error_message = reason
        return response


class Reservation:
    """The memory that one request holds."""

    def __init__(self, handler: ExportHandler) -> None:
        self._handler = handler
        self.held_bytes = 0

    def hold(self, size: int) -> None:
        self._handler.hold(self, size)
