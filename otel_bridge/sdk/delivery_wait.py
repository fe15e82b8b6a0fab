"""Holds an export until its records are delivered, for as long as the stock OTLP exporter would.

A span processor flushes only by calling `export`, and the process may be frozen as soon as that returns.
"""

import threading
import time
from collections.abc import Callable, Sized
from operator import attrgetter

from otel_bridge.delivery.dispatcher import Dispatcher
from otel_bridge.delivery.outbox import MemoryOutbox
from otel_bridge.delivery.protocol import Backend

# The stock exporter's last try, and its timeout. Both count from the latest answer, since a graph takes
# up to three requests: for the format version, its steps and its close.
_LAST_TRY_SECONDS, _TIMEOUT_SECONDS, _REQUESTS = 7.0, 10.0, 3
_PAUSE_SECONDS, _POLL_SECONDS = 1.0, 0.05


class DeliveryWait:
    def __init__(self, outbox: MemoryOutbox, dispatcher: Dispatcher, backend: Backend) -> None:
        self._outbox, self._dispatcher, self._backend = outbox, dispatcher, backend
        # Entries up to this id have had their wait, so one that always fails delays only one export.
        self._awaited_to = 0
        self._silent_at_successes = -1

    def for_export(self, longest: float = float("inf")) -> bool:
        """False if it gave up on records. They are still tried in the background."""
        ids, queued = range(self._awaited_to + 1, self._outbox.last_id + 1), _batch_processors_queue()
        # Its next export will wait for these too. Waiting now would fill its queue, which drops spans.
        is_done = self._wait(
            lambda: bool(queued) or not self._outbox.holds_any(ids), _LAST_TRY_SECONDS, longest
        )
        if not (is_done and self._outbox.holds_any(ids)):
            self._awaited_to = max(self._awaited_to, ids.stop - 1)
        return is_done

    def at_exit(self, longest: float) -> bool:
        """What earlier exports gave up on gets one more try: a brief one, if the backend is still silent."""
        deadline = time.monotonic() + longest
        if self.for_export(longest):
            is_silent = self._dispatcher.successes == self._silent_at_successes
            self._wait(self._is_empty, 0, _PAUSE_SECONDS / 2 if is_silent else deadline - time.monotonic())
        return self._is_empty()

    def _is_empty(self) -> bool:
        return not self._outbox.oldest(0, 1)

    def _wait(self, done: Callable[[], bool], last_try: float, longest: float) -> bool:
        dispatcher, since = self._dispatcher, time.monotonic()
        successes, failures = dispatcher.successes, dispatcher.failures
        deadline, next_try = since + min(longest, _REQUESTS * _TIMEOUT_SECONDS), since
        while not dispatcher.wait_until(done, 0 if next_try == since else _POLL_SECONDS):
            now, (failure, failed_id) = time.monotonic(), dispatcher.latest_failure
            since = now if dispatcher.successes > successes else max(since, self._backend.first_answer_at)
            if dispatcher.failures > failures:
                next_try = max(now + failure.retry_after, min(now + _PAUSE_SECONDS, since + last_try))
                may_pass = failure.is_transient or (failure.may_be_content and failed_id <= self._awaited_to)
                if not may_pass or now >= since + last_try or next_try >= since + _TIMEOUT_SECONDS:
                    return False
            successes, failures = dispatcher.successes, dispatcher.failures
            if now >= min(deadline, since + _TIMEOUT_SECONDS) or not dispatcher.can_send:
                self._silent_at_successes = successes
                return False
            if now >= next_try:
                dispatcher.hurry()
                next_try = deadline
        return True


def _batch_processors_queue() -> Sized:
    """Empty unless this is a `BatchSpanProcessor`'s own thread. No public name leads to its queue."""
    thread = threading.current_thread()
    try:
        return attrgetter("_target.__self__._queue")(thread) if thread.name.startswith("OtelBatch") else ()
    except AttributeError:
        return ()
