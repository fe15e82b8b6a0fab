"""For a drain: reads again what a replica that is gone left undelivered, and clears its marks."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from collector.kafka.connecting import connect_to_marks, default_member_name
from collector.kafka.group import KafkaRefused, KafkaUnanswered, MarksGroup
from collector.kafka.parts import Parts
from collector.kafka.publishing import marks_of_others
from collector.kafka.settings import KafkaSettings
from collector.pipeline.wiring import Pipeline
from collector.storage.staged import InheritedMarks
from otel_bridge.backoff import Patience
from otel_bridge.errors import BridgeError, SettingError
from otel_bridge.log import ThrottledLog, logger

# What even a sound broker may take to begin sending.
_FETCH_SECONDS = 10.0

_T = TypeVar("_T")


def require_marks(settings: KafkaSettings, directory: Path, give_up_after: float) -> None:
    """A misspelt name must not pass for a replica that left nothing."""
    marks = connect_to_marks(settings, directory, ThrottledLog())
    if not _patiently(marks.read, give_up_after):
        raise BridgeError(
            f"{directory} has no collector.db, and Kafka has no marks of a replica named "
            f"{settings.kafka_instance}: the group {marks.name} does not exist, or has expired"
        )


def take_over(pipeline: Pipeline, settings: KafkaSettings, give_up_after: float) -> None:
    """Returns once all is on disk. The marks are cleared when the pipeline closes."""
    counters, has_begun = pipeline.store.counters, bool(InheritedMarks(pipeline.store).all())
    if not settings.kafka:
        if has_begun:
            raise SettingError("messages are still to be read again: give the replica's kafka settings")
        return
    marks = connect_to_marks(settings, pipeline.store.directory, pipeline.log)
    # These messages were taken once, so max-request has been applied.
    parts = Parts(pipeline, marks, settings.kafka_spans_topic, sys.maxsize)
    # A backlog on disk must be deliverable with Kafka gone.
    is_needed = has_begun or bool(settings.kafka_instance and not counters.kafka.messages)
    try:
        patience = give_up_after if is_needed else 0
        if not _await_absence(marks, parts.staging.owner, settings, patience, pipeline.log) and not has_begun:
            return
        _patiently(parts.publisher.refresh, patience)
    except BridgeError as error:
        if has_begun or (is_needed and not isinstance(error, KafkaRefused)):
            raise
        logger.warning("leaving the marks in %s as they are: %s", marks.name, error)
        return
    pipeline.after_delivery = parts.publish_last_marks
    if parts.rereader.left:
        if not pipeline.engine.is_alive:
            pipeline.start()
        try:
            _read_rest(pipeline, parts, give_up_after)
        finally:
            marks.stop_fetching()


def _read_rest(pipeline: Pipeline, parts: Parts, give_up_after: float) -> None:
    """The engine must be running, since what is read may not fit on the disk at once."""
    progress, patience = None, Patience(give_up_after + _FETCH_SECONDS)
    while parts.rereader.left:
        try:
            parts.publisher.refresh_if_due({})
            parts.rereader.step()
            trouble = pipeline.backpressure.refusal and (
                pipeline.dispatcher.trouble or "the disk is too small"
            )
        except KafkaUnanswered as error:
            trouble = str(error)
            patience.pause()
        if progress != (latest := (parts.rereader.left, pipeline.dispatcher.successes)):
            progress = latest
            patience.renew()
        elif patience.is_over:
            raise BridgeError(
                f"not drained: up to {sum(mark.messages for mark in parts.rereader.left.values())} messages "
                f"are still to be read again: {trouble or 'Kafka sends none'}"
            )


def _await_absence(
    marks: MarksGroup, owner: str, settings: KafkaSettings, give_up_after: float, log: ThrottledLog
) -> bool:
    """Says whether there are any marks. Raises if they are those of a replica that still runs."""
    patience = Patience(settings.session_timeout + give_up_after)
    while True:
        committed = _patiently(marks.read, give_up_after)
        others = {default_member_name(other) for other, _ in marks_of_others(committed, owner).values()}
        if not others or not {settings.kafka_instance, *others} & _patiently(marks.members, give_up_after):
            return bool(committed)
        log.warn("member", "waiting for the replica's session in the group to time out")
        if not patience.pause():
            raise BridgeError(f"the replica is still in the group {settings.kafka_group}: stop it first")


def _patiently(ask: Callable[[], _T], give_up_after: float) -> _T:
    patience = Patience(give_up_after)
    while True:
        try:
            return ask()
        except KafkaUnanswered as error:
            if isinstance(error, KafkaRefused) or not patience.pause():
                raise
