"""What the reader needs of consumer groups, without the library that speaks to Kafka."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from collector.kafka.batch import Message, Partition
from collector.kafka.buffers import PartitionBuffers
from collector.kafka.claims import Position
from collector.kafka.marks import Committed
from otel_bridge.errors import BridgeError


class KafkaUnanswered(BridgeError):
    """Kafka refused or did not answer. A commit may have taken effect all the same."""


class KafkaRefused(KafkaUnanswered):
    """Asking again will not help until someone changes a setting or a right."""


class ConsumerGroup(Protocol):
    """The group that the replicas share."""

    # The partitions that we hold, and what was fetched of them. It is another object after each
    # rebalance, and None during one. By then Kafka refuses any commit that was sent before.
    buffers: PartitionBuffers | None

    def fetch(self, paused: set[Partition]) -> None:
        """Waits a moment for messages, and takes part in any rebalance."""

    def rejoin(self) -> None:
        """Drops all that was fetched. The next `fetch` starts again from the committed offsets."""

    def ends(self, partitions: Sequence[Partition]) -> dict[Partition, int]: ...

    def positions(self, partitions: Sequence[Partition]) -> dict[Partition, Position]: ...

    def commit(self, positions: Mapping[Partition, Position]) -> None: ...

    def retention(self) -> Mapping[str, float]:
        """In seconds, for each topic where it is known."""

    def is_member(self) -> bool:
        """Whether the group still has a member with our name, whichever process that is."""

    def close(self, *, leave: bool) -> None:
        """Without `leave`, our partitions are kept for us until the session times out."""


class MarksGroup(Protocol):
    """The group whose offsets are one replica's marks."""

    name: str

    def read(self) -> dict[Partition, Committed]: ...

    def write(self, marks: Mapping[Partition, Committed]) -> None: ...

    def bounds(self, partition: Partition) -> tuple[int, int]:
        """The first offset that Kafka still has, and the one after the last."""

    def fetch(self, starts: Mapping[Partition, int]) -> Sequence[tuple[Partition, Message | int]]:
        """Waits a moment for messages, which may begin before `starts`. A number is a partition's end."""

    def stop_fetching(self) -> None: ...

    def members(self) -> set[str]:
        """The names in the shared group."""
