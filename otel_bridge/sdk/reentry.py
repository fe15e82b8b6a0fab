"""A signal handler, a finalizer or a logging handler can call us from the middle of our own code."""

import contextlib
import threading
from collections.abc import Callable
from typing import TypeVar

from otel_bridge.delivery.protocol import SENDER_THREAD

Argument = TypeVar("Argument")
Outcome = TypeVar("Outcome")

PLACER_THREAD = "otel-bridge-placer"


class Callers:
    """The app's threads that are inside a call of ours, and so may hold one of our locks."""

    def __init__(self) -> None:
        self._inside: set[int] = set()

    def is_reentry(self) -> bool:
        is_our_thread = threading.current_thread().name.startswith((PLACER_THREAD, SENDER_THREAD))
        return is_our_thread or threading.get_ident() in self._inside

    def enter(self, call: Callable[[Argument], Outcome], argument: Argument) -> Outcome:
        try:
            self._inside.add(threading.get_ident())
            return call(argument)
        finally:
            self._inside.discard(threading.get_ident())


def on_another_thread(call: Callable[[float], Outcome], timeout: float) -> Outcome | None:
    """None if time runs out, as when the interrupted code holds a lock that `call` needs."""
    outcomes: list[Outcome] = []
    thread = threading.Thread(target=lambda: outcomes.append(call(timeout)), name=PLACER_THREAD, daemon=True)
    with contextlib.suppress(RuntimeError):  # None can start while the interpreter exits.
        thread.start()
        thread.join(timeout)
    return outcomes[0] if outcomes else None
