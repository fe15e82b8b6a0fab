"""Reads the topics' retention, and reports compaction, which keeps only the last message of each trace."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from collector.kafka.librdkafka import admin
from otel_bridge.log import logger

_CHECK_EVERY_SECONDS = 300.0
_ANSWER_SECONDS = 30.0


class TopicWatch:
    """Reading goes on all the same, since compaction takes the more the longer messages stay unread."""

    def __init__(self, new_client: Callable[[], Any], redacted: Callable[[object], str]) -> None:
        self._new_client, self._redacted = new_client, redacted
        self._client: Any = None
        self._answers: dict[Any, Any] = {}
        self._asked_at: dict[str, float] = {}
        self._unchecked: set[str] = set()
        # In seconds, by topic. Replaced whole, so any thread may read it.
        self.retention: dict[str, float] = {}

    def poll(self, topics: Sequence[str]) -> None:
        """Never waits for Kafka."""
        if not self._answers:
            self._ask(topics)
        elif all(answer.done() for answer in self._answers.values()):
            answers, self._answers, self._client = self._answers, {}, None
            for topic, answer in answers.items():
                self._report(topic.name, answer)

    def _ask(self, topics: Sequence[str]) -> None:
        now, asked_at = time.monotonic(), self._asked_at
        if due := {t for t in topics if t not in asked_at or now - asked_at[t] >= _CHECK_EVERY_SECONDS}:
            asked_at.update(dict.fromkeys(due, now))
            self._client = self._new_client()
            resources = [admin.ConfigResource("topic", topic) for topic in due]
            self._answers = self._client.describe_configs(resources, request_timeout=_ANSWER_SECONDS)

    def _report(self, topic: str, answer: Any) -> None:
        error = answer.exception()
        config = {} if error else answer.result()
        if (kept := config.get("retention.ms")) and kept.value:
            seconds = int(kept.value) / 1000
            self.retention = self.retention | {topic: math.inf if seconds < 0 else seconds}
        policy = config.get("cleanup.policy")
        if policy and "compact" in (policy.value or ""):
            logger.error(
                "the Kafka topic %s is compacted, so Kafka deletes all but the last message of each trace, "
                "and no metric counts that loss: set its cleanup.policy to delete",
                topic,
            )
        elif not policy and topic not in self._unchecked:
            self._unchecked.add(topic)
            reason = self._redacted(error or "Kafka does not say")
            logger.warning("make sure that %s is not compacted: cannot read its policy: %s", topic, reason)
