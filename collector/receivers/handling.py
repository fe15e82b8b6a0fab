"""What both receivers do with a request, over either transport."""

import threading
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from collector.otlp.requests import Signal, TooLarge, Undecodable, divide
from collector.pipeline.admission import PartialSuccess
from collector.pipeline.backpressure import Busy
from collector.pipeline.tenants import TOP, Pipelines
from collector.receivers.capacity import Capacity, Overloaded, Reservation
from collector.receivers.credentials import Credentials
from collector.receivers.mixed import refusal_of_all, submit_mixed, tenant_named_by
from collector.receivers.settings import ReceiverSettings
from collector.receivers.tokens import Unauthenticated
from otel_bridge.errors import BridgeError
from otel_bridge.log import printable

# Python's exporters drop a batch whose retry would come after their 10 s are up.
RETRY_AFTER_SECONDS = 1
# A sender that stalls in the middle of a request is cut off after this long.
BODY_SECONDS = 60.0
# Protobuf up to this size is checked by the thread that read it, in about the time of a hand-over.
SMALL_BODY_BYTES = 16 << 10
# With the value `true`, a gateway says that all tenants share its queue.
SHARED_HEADER = "otel-bridge-shared"

_NOTHING_TO_STORE: Future[PartialSuccess] = Future()
_NOTHING_TO_STORE.set_result(PartialSuccess())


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


@dataclass
class Export:
    """A request under way."""

    # None while its resources have yet to say.
    tenant: str | None
    is_shared: bool
    # Those whose metrics count it.
    counted_for: Collection[str] = (TOP,)
    held: ExitStack = field(default_factory=ExitStack)
    reservation: Reservation = field(init=False)


class ExportHandler:
    def __init__(
        self,
        pipelines: Pipelines,
        settings: ReceiverSettings,
        credentials: Credentials,
        body_seconds: float = BODY_SECONDS,
    ) -> None:
        self.settings, self.credentials, self.body_seconds = settings, credentials, body_seconds
        # Requests since the start, by tenant, transport and outcome.
        self.outcomes: Counter[tuple[str, str, str]] = Counter()
        self._attribute = settings.tenant_attribute if len(pipelines) > 1 else None
        self.capacities: dict[str | None, Capacity] = {name: Capacity(settings) for name in pipelines}
        if self._attribute:
            # For the requests that are not one tenant's, or not yet.
            self.capacities[None] = Capacity(settings, len(pipelines))
        self.max_requests = sum(capacity.max_requests for capacity in self.capacities.values())
        self._pipelines = pipelines
        self._counting = threading.Lock()

    @contextmanager
    def accept(self, transport: str, headers: Mapping[str, Any]) -> Iterator[Export]:
        """Entered before the body is read, so that a refused request costs no memory."""
        outcome, export = "failed", Export(None, headers.get(SHARED_HEADER) == "true")
        try:
            # First, so that a stranger can neither take a sender's place nor hold up the waits.
            tenant = self.credentials.tokens.tenant_of(headers.get("authorization"))
            with export.held:
                self._assign(export, None if self._attribute and tenant == TOP else tenant)
                yield export
            outcome = "accepted"
        except BridgeError as error:
            if isinstance(error, Overloaded):
                for name in self._pipelines if export.tenant is None else [export.tenant]:
                    self._pipelines[name].clock.wait_for_retry()
            outcome = next(name for kind, name in OUTCOMES.items() if isinstance(error, kind))
            for name in export.counted_for:
                topic = f"request {type(error).__name__}"
                self._pipelines[name].log.warn(topic, "refused a request: %s", printable(str(error)))
            raise
        finally:
            with self._counting:
                for name in export.counted_for:
                    self.outcomes[name, transport, outcome] += 1

    def _assign(self, export: Export, tenant: str | None) -> None:
        """Each tenant has room of its own, so that its flood fills no other's."""
        export.held.close()
        export.tenant, export.counted_for = tenant, [tenant or TOP]
        pipelines = self._pipelines
        if refusal := refusal_of_all(pipelines) if tenant is None else pipelines[tenant].backpressure.refusal:
            raise Busy(refusal)
        export.reservation = export.held.enter_context(self.capacities[tenant].reserve())

    def misdirected(self, target: str, right_ones: str) -> str:
        """Logs a request for a path or method that we do not have, and returns what to tell its sender."""
        # SDKs send metrics unasked, which must not hide a mistake with the spans.
        if "metrics" in target:
            topic, advice = "metrics", "set OTEL_METRICS_EXPORTER=none in the sender"
        else:
            topic, advice = "path", f"send {right_ones}"
        message = f"nothing is received at {printable(target)}: {advice}"
        self._pipelines[TOP].log.warn(f"request for {topic}", "refused a request: %s", message)
        return message

    def too_large(self) -> TooLarge:
        return TooLarge(f"the request is larger than max-request, {self.settings.max_request:,} bytes")

    def submit(self, export: Export, signal: Signal, body: bytes) -> Future[PartialSuccess]:
        """The future ends once the request is on disk."""
        by_attribute = partial(tenant_named_by, self._attribute or "", self._pipelines)
        parts = divide(
            signal, body, by_attribute if export.tenant is None else lambda _: export.tenant or TOP
        )
        if not parts:
            return _NOTHING_TO_STORE
        if export.tenant is None and (len(parts) > 1 or export.is_shared):
            export.counted_for = parts.keys()
            return submit_mixed(parts, self._pipelines, is_shared=export.is_shared)
        [(tenant, request)] = parts.items()
        if export.tenant is None:
            self._assign(export, tenant)
            export.reservation.hold(len(body))
        return self._pipelines[tenant].requests.submit(request)


def response_to(signal: Signal, result: PartialSuccess) -> Any:
    response = signal.response()
    if result.rejected:
        setattr(response.partial_success, signal.rejected_field, result.rejected)
        response.partial_success.error_message = result.message
    return response
