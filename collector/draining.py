"""Empties a store for good: ends every wait, and delivers every record."""

import time
from collections.abc import Callable

from collector.engine import Engine
from otel_bridge.errors import BridgeError
from otel_bridge.notices import logger

_LOOK_EVERY_SECONDS = 0.2
_REPORT_EVERY_SECONDS = 10
_WAITING = "spans.waiting", "logs.waiting", "records.waiting"


def drain(engine: Engine, give_up_after: float) -> None:
    """Raises unless nothing is left. What is left stays on disk, and another drain goes on with it."""
    engine.stop_intake()
    before = engine.store.books
    logger.info("draining %s", _backlog(engine))
    watch = _Watch(engine, give_up_after)
    engine.dispatcher.hurry()
    engine.place_everything(watch.wait_until)
    watch.wait_until(lambda: not engine.outbox.labels(0, 1))
    after = engine.store.books
    if any(after[key] for key in _WAITING):
        raise BridgeError(f"not drained: {_backlog(engine)} are left")
    if rejected := after["records.rejected"]:
        logger.warning("the backend has rejected %d records: keep rejected.jsonl to look into them", rejected)
    delivered = after["records.delivered"] - before["records.delivered"]
    logger.info("drained: %d records delivered, and nothing is left", delivered)


class _Watch:
    """Waits on delivery for as long as it gets anywhere."""

    def __init__(self, engine: Engine, give_up_after: float) -> None:
        self._engine = engine
        self._give_up_after = give_up_after
        self._successes = engine.dispatcher.successes
        self._progressed_at = self._reported_at = time.monotonic()

    def wait_until(self, done: Callable[[], bool]) -> None:
        dispatcher = self._engine.dispatcher
        while True:
            now = time.monotonic()
            if now >= self._reported_at + _REPORT_EVERY_SECONDS:
                self._reported_at = now
                logger.info("%s are left", _backlog(self._engine))
            if dispatcher.wait_until(done, _LOOK_EVERY_SECONDS):
                return
            if dispatcher.successes > self._successes:
                self._successes, self._progressed_at = dispatcher.successes, time.monotonic()
            # A slow request is no trouble yet: it ends, or fails at its own timeout.
            elif (trouble := dispatcher.trouble) and now - self._progressed_at >= self._give_up_after:
                raise BridgeError(
                    f"not drained: the backend took nothing for {self._give_up_after:g} s: {trouble}. "
                    f"{_backlog(self._engine)} stay on disk: run otel-bridge drain on this data directory"
                )


def _backlog(engine: Engine) -> str:
    books = engine.store.books
    return "{} spans, {} log records and {} records".format(*(books[key] for key in _WAITING))
