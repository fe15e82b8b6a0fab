"""Warnings that may repeat without flooding the log."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable

logger = logging.getLogger("otel_bridge")

QUIET_SECONDS = 60.0


def printable(text: str, limit: int = 300) -> str:
    """Someone else's text, made safe for one line of a log or a terminal."""
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text[:limit])
    return shown + "…" if len(text) > limit else shown


class Notices:
    """Logs each topic at most once a minute."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._quiet_until: dict[str, float] = {}
        self._untold: Counter[str] = Counter()

    def warn(self, topic: str, message: str, *arguments: object, exc_info: bool = False) -> None:
        if self._may_speak(topic):
            logger.warning(message, *arguments, exc_info=exc_info)

    def tally(self, message: str, number: int) -> None:
        """Logs `message % n`. What is held back now is added to the next line, so nothing goes untold."""
        with self._lock:
            self._untold[message] += number
        self.flush()

    def flush(self, *, everything: bool = False) -> None:
        for message in list(self._untold):
            if everything or self._may_speak(message):
                with self._lock:
                    number = self._untold.pop(message, 0)
                if number:
                    logger.warning(message, number)

    def _may_speak(self, topic: str) -> bool:
        with self._lock:
            now = self._clock()
            if now < self._quiet_until.get(topic, now):
                return False
            self._quiet_until[topic] = now + QUIET_SECONDS
            return True
