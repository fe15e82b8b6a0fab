"""Ends the placing of a trace that takes too long, even in the middle of a user's regular expression."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_TICK_SECONDS = 0.05


class OutOfTime(BaseException):
    """Not an `Exception`, which would pass for the fault of one span."""


class TimeLimit:
    """Counts CPU time, so a busy or paused machine costs no trace. `on_tick` is called while that passes."""

    def __init__(self, on_tick: Callable[[], None] = lambda: None) -> None:
        self._on_tick = on_tick
        # In `time.thread_time`. While it is infinite, nothing is interrupted.
        self._deadline = math.inf

    @contextmanager
    def ticking(self) -> Iterator[None]:
        """Only a main thread can be interrupted, and none on Windows."""
        if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "setitimer"):
            yield
            return
        signal.signal(signal.SIGVTALRM, self._tick)
        signal.setitimer(signal.ITIMER_VIRTUAL, _TICK_SECONDS, _TICK_SECONDS)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def of(self, seconds: float) -> "TimeLimit":
        """For a `with` statement, which `OutOfTime` ends after so long."""
        self._deadline = time.thread_time() + seconds
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._deadline = math.inf

    @contextmanager
    def paused(self) -> Iterator[None]:
        deadline, self._deadline = self._deadline, math.inf
        yield
        self._deadline = deadline

    def _tick(self, *_: object) -> None:
        if (deadline := self._deadline) < math.inf:
            with self.paused():
                if time.thread_time() > deadline:
                    raise OutOfTime
                self._on_tick()
