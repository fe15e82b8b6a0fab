"""The clock that waits are measured on. It stands still whenever senders cannot reach us."""

import math
import time
from collections.abc import Callable


class WaitClock:
    def __init__(self, start: float, monotonic: Callable[[], float] = time.monotonic) -> None:
        self._monotonic = monotonic
        self._reading = start
        self._runs_from = monotonic()

    def now(self) -> float:
        return self._reading + max(0.0, self._monotonic() - self._runs_from)

    def pause(self, seconds: float = math.inf) -> None:
        """Stands still for `seconds` from now, whatever pause was under way."""
        self._reading = self.now()
        self._runs_from = self._monotonic() + seconds

    def paused_for(self) -> float:
        return max(0.0, self._runs_from - self._monotonic())
