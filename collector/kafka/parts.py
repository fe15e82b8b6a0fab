"""Builds what a replica and a drain both need to take messages from Kafka."""

import time
from collections.abc import Callable

from collector.kafka.admission import BatchAdmission
from collector.kafka.group import KafkaUnanswered, MarksGroup
from collector.kafka.pacing import Pacer
from collector.kafka.publishing import MarkPublisher
from collector.kafka.rereading import Rereader
from collector.kafka.staging import Staging
from collector.pipeline.backpressure import Busy
from collector.pipeline.wiring import Pipeline
from collector.storage.store import STORAGE_ERRORS
from otel_bridge.log import logger


class Parts:
    def __init__(
        self,
        pipeline: Pipeline,
        marks: MarksGroup,
        spans_topic: str,
        max_request: int,
        wall: Callable[[], float] = time.time,
    ) -> None:
        self.admission = BatchAdmission(pipeline)
        self.pacer = Pacer(pipeline, spans_topic, max_request)
        self.staging = Staging(pipeline, self.admission)
        self.rereader = Rereader(pipeline, self.admission, self.pacer, marks)
        self.publisher = MarkPublisher(pipeline, self.staging, self.rereader, marks, wall)

    def publish_last_marks(self) -> None:
        try:
            self.publisher.refresh()
        except (KafkaUnanswered, Busy, *STORAGE_ERRORS) as error:
            logger.warning(
                "a new data directory for this replica may read delivered messages again: %s", error
            )
