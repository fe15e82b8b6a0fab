"""A signal handler, a finalizer or a logging handler can call us from the middle of our own code."""

import threading
from collections.abc import Callable
from typing import TypeVar

from otel_bridge.delivery.protocol import SENDER_THREAD
from otel_bridge.log import logger

Argument = TypeVar("Argument")
Outcome = TypeVar("Outcome")

WORKER_THREAD = "otel-bridge-placer"
_warned_of: set[str] = set()


class ReentryGuard:
    """The app's threads that are inside a call of ours, and so may hold one of our locks."""

    def __init__(self) -> None:
        self._inside: set[int] = set()

    def is_reentry(self) -> bool:
        is_our_thread = threading.current_thread().name.startswith((WORKER_THREAD, SENDER_THREAD))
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
    if thread := start_worker(lambda: outcomes.append(call(timeout)), "flush or shut down"):
        thread.join(timeout)
    return outcomes[0] if outcomes else None


def start_worker(target: Callable[[], None], purpose: str) -> threading.Thread | None:
    thread = threading.Thread(target=target, name=WORKER_THREAD, daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        # Once, so that a logging handler that flushes cannot recurse. Not through a ThrottledLog,
        # whose lock the interrupted code may hold.
        if purpose not in _warned_of:
            _warned_of.add(purpose)
            logger.warning("cannot start a thread to %s: %s", purpose, error)
        return None
    return thread
