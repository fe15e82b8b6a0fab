"""What the reader needs of a consumer group, without the library that speaks to Kafka."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from collector.kafka.batch import Partition
from collector.kafka.buffers import PartitionBuffers
from collector.kafka.claims import Position
from otel_bridge.errors import BridgeError


class Unanswered(BridgeError):
    """Kafka refused or did not answer. A commit may have taken effect all the same."""


class Group(Protocol):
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

    def is_member(self) -> bool:
        """Whether the group still has a member with our name, whichever process that is."""

    def close(self, *, leave: bool) -> None:
        """Without `leave`, our partitions are kept for us until the session times out."""
