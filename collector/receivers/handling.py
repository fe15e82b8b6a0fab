"""What both receivers do with a request, over either transport."""

import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from collector.otlp.requests import Signal, TooLarge, Undecodable, split
from collector.pipeline.admission import PartialSuccess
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
# Protobuf up to this size is checked by the thread that read it, in about the time of a hand-over.
SMALL_BODY_BYTES = 16 << 10

_NOTHING_TO_STORE: Future[PartialSuccess] = Future()
_NOTHING_TO_STORE.set_result(PartialSuccess())


class Unauthenticated(BridgeError):
    """The request lacks the receiver's token."""


class Cancelled(BridgeError):
    """The sender gave up before its request had arrived."""


class Unsupported(Undecodable):
    """The content type or compression is not one that we take."""


OUTCOMES = {
    Busy: "retry",
    Unauthenticated: "unauthenticated",
    Cancelled: "cancelled",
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
            topic = f"request {type(error).__name__}"
            self._pipeline.log.warn(topic, "refused a request: %s", printable(str(error)))
            raise
        finally:
            with self._counting:
                self.outcomes[transport, outcome] += 1

    def misdirected(self, target: str, right_ones: str) -> str:
        """Logs a request for a path or method that we do not have, and returns what to tell its sender."""
        # SDKs send metrics unasked, which must not hide a mistake with the spans.
        if "metrics" in target:
            topic, advice = "metrics", "set OTEL_METRICS_EXPORTER=none in the sender"
        else:
            topic, advice = "path", f"send {right_ones}"
        message = f"nothing is received at {printable(target)}: {advice}"
        self._pipeline.log.warn(f"request for {topic}", "refused a request: %s", message)
        return message

    def too_large(self) -> TooLarge:
        return TooLarge(f"the request is larger than max-request, {self.settings.max_request:,} bytes")

    def submit(self, signal: Signal, body: bytes) -> Future[PartialSuccess]:
        """The future ends once the request is on disk."""
        request = split(signal, body)
        return self._pipeline.requests.submit(request) if request.received else _NOTHING_TO_STORE


def response_to(signal: Signal, result: PartialSuccess) -> Any:
    response = signal.response()
    if result.rejected:
        setattr(response.partial_success, signal.rejected_field, result.rejected)
        response.partial_success.error_message = result.message
    return response
