"""Empties a store for good: ends every wait, and delivers every record."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from collector.pipeline.wiring import Pipeline
from otel_bridge.configuration import duration, setting, switch
from otel_bridge.errors import BridgeError
from otel_bridge.log import logger

_LOOK_EVERY_SECONDS = 0.2
_REPORT_EVERY_SECONDS = 10


@dataclass(frozen=True)
class DrainSettings:
    give_up_after: float = setting("1m", duration, "how long a drain goes on trying while nothing is taken")


@dataclass(frozen=True)
class ExitSettings(DrainSettings):
    drain_on_exit: bool = setting(False, switch, "when told to stop, first place and deliver everything")


def drain(pipeline: Pipeline, give_up_after: float) -> None:
    """Raises unless nothing is left. What is left stays on disk, and another drain goes on with it."""
    pipeline.engine.stop()
    before = pipeline.store.counters
    logger.info("draining %s", _backlog(pipeline))
    watch = _Watch(pipeline, give_up_after)
    pipeline.dispatcher.hurry()

    def may_place() -> bool:
        pipeline.backpressure.measure()
        return pipeline.backpressure.allows_placing()

    # No faster than delivery frees space.
    watch.wait_until(may_place)
    for _ in pipeline.placer.place_all():
        pipeline.dispatcher.wake()
        watch.wait_until(may_place)
    watch.wait_until(lambda: not pipeline.outbox.oldest(0, 1))
    after = pipeline.store.counters
    if after.spans.waiting or after.logs.waiting or after.records.waiting:
        raise BridgeError(f"not drained: {_backlog(pipeline)} are left")
    if rejected := after.records.rejected:
        logger.warning("the backend has rejected %d records: keep rejected.jsonl to look into them", rejected)
    delivered = after.records.delivered - before.records.delivered
    logger.info("drained: %d records delivered, and nothing is left", delivered)


class _Watch:
    """Waits on delivery for as long as it gets anywhere."""

    def __init__(self, pipeline: Pipeline, give_up_after: float) -> None:
        self._pipeline = pipeline
        self._give_up_after = give_up_after
        self._successes = pipeline.dispatcher.successes
        self._progressed_at = self._reported_at = time.monotonic()

    def wait_until(self, done: Callable[[], bool]) -> None:
        dispatcher = self._pipeline.dispatcher
        while True:
            now = time.monotonic()
            if now >= self._reported_at + _REPORT_EVERY_SECONDS:
                self._reported_at = now
                logger.info("%s are left", _backlog(self._pipeline))
            if dispatcher.wait_until(done, _LOOK_EVERY_SECONDS):
                return
            if dispatcher.successes > self._successes:
                self._successes, self._progressed_at = dispatcher.successes, time.monotonic()
            # A slow request is no trouble yet: it ends, or fails at its own timeout.
            elif (trouble := dispatcher.trouble) and now - self._progressed_at >= self._give_up_after:
                raise BridgeError(
                    f"not drained: the backend took nothing for {self._give_up_after:g} s: {trouble}. "
                    f"{_backlog(self._pipeline)} stay on disk: run otel-bridge drain on this data directory"
                )


def _backlog(pipeline: Pipeline) -> str:
    counters = pipeline.store.counters
    spans, logs, records = counters.spans.waiting, counters.logs.waiting, counters.records.waiting
    return f"{spans} spans, {logs} log records and {records} records"
