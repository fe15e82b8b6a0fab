"""The clock that waits are measured on. It stands still whenever senders cannot reach us."""

import math
import threading
import time
from collections.abc import Callable

_BACKOFF_FACTOR = 3


class WaitClock:
    def __init__(self, start: float, settle: float, monotonic: Callable[[], float] = time.monotonic) -> None:
        self._settle = settle
        self._monotonic = monotonic
        self._reading = start
        self._runs_from = monotonic()
        self._limit = math.inf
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

    def allow(self, seconds: float, most: float) -> None:
        """From the first call on, it runs only for the seconds given here, and saves up `most` of them."""
        with self._lock:
            self.pause(self.paused_for())
            saved = self._limit - self._reading if math.isfinite(self._limit) else 0
            self._limit = self._reading + min(saved + seconds, most)

    def paused_for(self) -> float:
        return max(0.0, self._runs_from - self._monotonic())
