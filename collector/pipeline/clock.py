"""The clock that waits are measured on. It stands still whenever senders cannot reach us."""

import math
import threading
import time
from collections.abc import Callable

_BACKOFF_FACTOR = 3
# Senders are told to retry after a second, however short `settle` is.
_LEAST_RETRY_SECONDS = 3.0
# The Go Collector gives a request up after this long, and the SDKs sooner.
_LONGEST_OVERLOAD_SECONDS = 300.0


class WaitClock:
    def __init__(self, start: float, settle: float, monotonic: Callable[[], float] = time.monotonic) -> None:
        self._settle = settle
        self._monotonic = monotonic
        self._reading = start
        self._runs_from = monotonic()
        self._limit = math.inf
        # The seconds that overload may still stop the clock for, as of the reading `_allowance_at`.
        self._allowance = _LONGEST_OVERLOAD_SECONDS
        self._allowance_at = start
        self._lock = threading.RLock()

    def now(self) -> float:
        with self._lock:
            return min(self._limit, self._reading + max(0.0, self._monotonic() - self._runs_from))

    def pause(self, seconds: float = math.inf) -> None:
        """Stands still for `seconds` from now, whatever pause was under way."""
        with self._lock:
            self._reading = self.now()
            self._runs_from = self._monotonic() + seconds

    def wait_for_senders(self) -> None:
        """Senders back off while we are away or refusing, and need time to return."""
        self.pause(_BACKOFF_FACTOR * self._settle)

    def wait_for_retry(self) -> None:
        """Gives a sender that was refused for overload the time to return, and shortens no pause.

        Each second of this is earned back by a second of running, so endless overload only doubles the waits.
        """
        with self._lock:
            now, paused_for = self.now(), self.paused_for()
            self._allowance = min(self._allowance + now - self._allowance_at, _LONGEST_OVERLOAD_SECONDS)
            self._allowance_at = now
            wanted = max(_BACKOFF_FACTOR * self._settle, _LEAST_RETRY_SECONDS)
            if (more := min(wanted - paused_for, self._allowance)) > 0:
                self._allowance -= more
                self.pause(paused_for + more)

    def allow(self, seconds: float, most: float) -> None:
        """From the first call on, it runs only for the seconds given here, and saves up `most` of them."""
        with self._lock:
            self.pause(self.paused_for())
            saved = self._limit - self._reading if math.isfinite(self._limit) else 0
            self._limit = self._reading + min(saved + seconds, most)

    def paused_for(self) -> float:
        return max(0.0, self._runs_from - self._monotonic())
