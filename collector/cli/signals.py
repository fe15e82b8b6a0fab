"""The signals of a command that serves: SIGINT and SIGTERM stop it, and SIGHUP reloads its files."""

import itertools
import signal
import threading
from collections.abc import Iterator
from queue import SimpleQueue

_TICKS_PER_SECOND = 5


def stop_event() -> threading.Event:
    """Set by the first SIGINT or SIGTERM. A second one ends the process at once, which loses nothing."""
    event = threading.Event()

    def on_signal(*_: object) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        event.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    return event


def hangups() -> SimpleQueue[int]:
    """Gets each SIGHUP, which no longer ends the process. Unlike an event, a queue is safe in a handler."""
    received: SimpleQueue[int] = SimpleQueue()
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, lambda number, _: received.put(number))
    return received


def until_stopped(stop: threading.Event, received: SimpleQueue[int]) -> Iterator[bool]:
    """Yields False once a second, and True after a SIGHUP."""
    # A signal that lands on another thread does not interrupt an endless wait.
    for tick in itertools.count(1):
        if stop.wait(1 / _TICKS_PER_SECOND):
            return
        if not received.empty():
            received.get()
            yield True
        elif tick % _TICKS_PER_SECOND == 0:
            yield False
