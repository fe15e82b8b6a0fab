"""Waits for the signal to stop."""

import signal
import threading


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


def wait_for(event: threading.Event) -> None:
    # A signal that lands on another thread does not interrupt an endless wait.
    while not event.wait(0.2):
        pass
