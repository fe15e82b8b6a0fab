"""Empties a store for good: ends every wait, and delivers every record."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from collector.pipeline.wiring import Pipeline
from collector.storage.rejected import UNPLACED_FOLDER, kept_bytes
from otel_bridge.configuration import duration, setting, switch
from otel_bridge.errors import BridgeError
from otel_bridge.log import logger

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
    reported_at = time.monotonic()
    pipeline.dispatcher.hurry()

    def is_done(done: Callable[[], bool]) -> bool:
        nonlocal reported_at
        if damage := pipeline.store.damage:
            raise damage
        if time.monotonic() >= reported_at + _REPORT_EVERY_SECONDS:
            reported_at = time.monotonic()
            logger.info("%s are left", _backlog(pipeline))
        return done()

    def wait_until(done: Callable[[], bool]) -> None:
        if failure := pipeline.dispatcher.wait_patiently(lambda: is_done(done), give_up_after):
            raise BridgeError(
                f"not drained: the backend took nothing for {give_up_after:g} s: {failure}. "
                f"{_backlog(pipeline)} stay on disk: run otel-bridge drain on this data directory"
            )

    def may_place() -> bool:
        pipeline.backpressure.measure()
        return pipeline.backpressure.allows_placing()

    # No faster than delivery frees space.
    wait_until(may_place)
    for _ in pipeline.placer.place_all():
        pipeline.dispatcher.wake()
        wait_until(may_place)
    wait_until(lambda: not pipeline.outbox.oldest(0, 1))
    after = pipeline.store.counters
    if after.spans.waiting or after.logs.waiting or after.records.waiting:
        raise BridgeError(f"not drained: {_backlog(pipeline)} are left")
    delivered, directory = after.records.delivered - before.records.delivered, pipeline.store.directory
    rejected, unplaced = kept_bytes(directory)
    if rejected:
        logger.warning("the backend has rejected records: otel-bridge resend sends them again")
    if unplaced:
        raise BridgeError(
            f"not drained: {directory / UNPLACED_FOLDER} holds traces that could not be placed: "
            "send them with otel-bridge import, and delete the files"
        )
    logger.info("drained: %d records delivered, and nothing%s is left", delivered, " else" * bool(rejected))


def _backlog(pipeline: Pipeline) -> str:
    counters = pipeline.store.counters
    spans, logs, records = counters.spans.waiting, counters.logs.waiting, counters.records.waiting
    return f"{spans} spans, {logs} log records and {records} records"
