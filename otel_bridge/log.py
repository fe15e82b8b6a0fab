"""The logger, and messages that may repeat without flooding it."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar

logger = logging.getLogger("otel_bridge")
# The collector's tenant that this thread is working for.
tenant_in_log = ContextVar("tenant", default="")

_PERIOD_SECONDS = 60.0


def printable(text: str, limit: int = 300) -> str:
    """Someone else's text, made safe for one line of a log or a terminal."""
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text[:limit])
    return shown + "…" if len(text) > limit else shown


class ThrottledLog:
    """Logs each topic at most once a minute."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self.tenant = tenant_in_log.get()
        self._logger = logging.LoggerAdapter(
            logger, {"otel_bridge_tenant": self.tenant} if self.tenant else {}
        )
        self._lock = threading.Lock()
        self._next_allowed: dict[str, float] = {}
        self._held_back: Counter[str] = Counter()

    def warn(self, topic: str, message: str, *arguments: object, exc_info: bool | Exception = False) -> None:
        if self._is_due(topic):
            self._logger.warning(message, *arguments, exc_info=exc_info)

    def info(self, topic: str, message: str, *arguments: object) -> None:
        if self._is_due(topic):
            self._logger.info(message, *arguments)

    def tally(self, message: str, number: int) -> None:
        """Logs `message % n`. A number that is held back is added to the next such line."""
        with self._lock:
            self._held_back[message] += number
        self.flush()

    def flush(self, *, everything: bool = False) -> None:
        for message in list(self._held_back):
            if everything or self._is_due(message):
                with self._lock:
                    number = self._held_back.pop(message, 0)
                if number:
                    self._logger.warning(message, number)

    def _is_due(self, topic: str) -> bool:
        with self._lock:
            now = self._clock()
            if now < self._next_allowed.get(topic, now):
                return False
            self._next_allowed[topic] = now + _PERIOD_SECONDS
            return True
