"""What both receivers do with a request, over either transport."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from collector.otlp.requests import Signal, TooLarge, Undecodable, split
from collector.pipeline.backpressure import Busy
from collector.pipeline.wiring import Pipeline
from collector.receivers.capacity import Capacity, Overloaded, Reservation
from collector.receivers.credentials import Credentials
from collector.receivers.settings import ReceiverSettings
from otel_bridge.errors import BridgeError
from otel_bridge.log import printable

# Python's exporters drop a batch whose retry would come after their 10 s are up.
RETRY_AFTER_SECONDS = 1
# A sender that stalls in the middle of a request is cut off after this long.
BODY_SECONDS = 60.0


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
        self.credentials = Credentials(settings)
        self.capacity = Capacity(settings)
        self._pipeline = pipeline
        self._counting = threading.Lock()

    @contextmanager
    def accept(self, transport: str, authorization: str | None) -> Iterator[Reservation]:
        """Entered before the body is read, so that a refused request costs no memory."""
        outcome = "failed"
        try:
            # First, so that a stranger can neither take a sender's place nor hold up the waits.
            if not self.credentials.admits(authorization):
                raise Unauthenticated("send the receiver's token as `Authorization: Bearer TOKEN`")
            if refusal := self._pipeline.backpressure.refusal:
                raise Busy(refusal)
            with self.capacity.reserve() as reservation:
                yield reservation
            outcome = "accepted"
        except BridgeError as error:
            if isinstance(error, Overloaded):
                self._pipeline.clock.wait_for_retry()
            outcome = next(name for kind, name in OUTCOMES.items() if isinstance(error, kind))
            self._pipeline.log.warn(f"request {outcome}", "refused a request: %s", printable(str(error)))
            raise
        finally:
            with self._counting:
                self.outcomes[transport, outcome] += 1

    def too_large(self) -> TooLarge:
        return TooLarge(f"the request is larger than max-request, {self.settings.max_request:,} bytes")

    def export(self, signal: Signal, body: bytes) -> Any:
        """Returns the OTLP response once the request is on disk."""
        request, response = split(signal, body), signal.response()
        if request.received:
            rejected, reason = self._pipeline.requests.submit(request).result()
            if rejected:
                setattr(response.partial_success, signal.rejected_field, rejected)
                response.partial_success.error_message = reason
        return response
