"""Waits for delivery, and gives up on a backend that keeps failing."""

import time
from collections.abc import Callable

from otel_bridge.delivery.dispatcher import Dispatcher

_POLL_SECONDS = 0.2


class DeliveryWatch:
    def __init__(self, dispatcher: Dispatcher, give_up_after: float) -> None:
        self._dispatcher = dispatcher
        self._give_up_after = give_up_after
        self._successes, self._succeeded_at = dispatcher.successes, time.monotonic()

    def wait_until(self, done: Callable[[], bool], on_poll: Callable[[], None] = lambda: None) -> str | None:
        """Returns None once `done`, or the last failure if nothing succeeded for `give_up_after` seconds."""
        dispatcher = self._dispatcher
        while True:
            on_poll()
            if dispatcher.wait_until(done, _POLL_SECONDS):
                return None
            if dispatcher.successes > self._successes:
                self._successes, self._succeeded_at = dispatcher.successes, time.monotonic()
            # A slow request is not a failure until its own timeout.
            elif (
                failure := dispatcher.trouble
            ) and time.monotonic() - self._succeeded_at >= self._give_up_after:
                return failure
