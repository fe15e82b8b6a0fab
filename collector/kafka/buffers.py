"""Holds fetched messages, and releases them in the order of their times across all partitions.

Otherwise a spans partition read ahead of the matching logs partition would lose its traces' logs.
"""

import heapq
import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping

from collector.kafka.batch import Message, Partition

_HELD_BYTES = 64 << 20
_LEAST_SHARE_BYTES = 2 << 20
_MESSAGE_OVERHEAD = 300


class _Buffer:
    def __init__(self) -> None:
        self.held: deque[Message] = deque()
        self.bytes = 0
        # The offset that is fetched next, and the partition's end. Negative until they are known.
        self.next = -1
        self.end = -1
        # The offset after the last message that was released.
        self.released = -1
        self.end_seen_at = -math.inf
        # All that was written before this time has been fetched.
        self.fetched_until = -math.inf

    def catch_up(self) -> None:
        if self.next >= self.end >= 0:
            self.fetched_until = max(self.fetched_until, self.end_seen_at)


class PartitionBuffers:
    """Times are seconds since the epoch."""

    def __init__(self, partitions: Iterable[Partition] = ()) -> None:
        self._buffers = {partition: _Buffer() for partition in partitions}
        self._share = max(_LEAST_SHARE_BYTES, _HELD_BYTES // max(1, len(self._buffers)))

    @property
    def partitions(self) -> list[Partition]:
        return list(self._buffers)

    def next_offset(self, partition: Partition) -> int:
        return self._buffers[partition].next

    def add(self, partition: Partition, offset: int, time: float, key: bytes, value: bytes) -> None:
        buffer = self._buffers[partition]
        buffer.fetched_until = max(buffer.fetched_until, time)
        buffer.held.append(Message(offset, buffer.fetched_until, key, value))
        buffer.bytes += len(value) + _MESSAGE_OVERHEAD
        buffer.next = offset + 1
        buffer.catch_up()

    def reached(self, partition: Partition, offset: int) -> None:
        """Nothing is left to fetch before `offset`, though the last offsets may have held no message."""
        buffer = self._buffers[partition]
        buffer.next = offset
        buffer.catch_up()

    def finish(self, partition: Partition) -> None:
        """No more of it will be added, so the others need not wait for it."""
        self._buffers[partition].fetched_until = math.inf

    def saw_ends(self, ends: Mapping[Partition, int], asked_at: float) -> None:
        for partition, end in ends.items():
            buffer = self._buffers[partition]
            buffer.end, buffer.end_seen_at = end, asked_at
            buffer.catch_up()

    def lag(self, partition: Partition, committed: int) -> int | None:
        """Offsets that were fetched and held no message, such as transaction markers, do not count."""
        buffer = self._buffers[partition]
        fetched = max(buffer.next, committed)
        if min(fetched, buffer.end) < 0:
            return None
        uncommitted = max(0, buffer.released - committed) if committed >= 0 else 0
        return uncommitted + len(buffer.held) + max(0, buffer.end - fetched)

    def taken_until(self) -> float:
        """All that was written before this time has been released. Infinite with no partitions."""
        times = (
            buffer.held[0].time if buffer.held else buffer.fetched_until for buffer in self._buffers.values()
        )
        return min(times, default=math.inf)

    def has_ready(self) -> bool:
        limit = self._fetched_until()
        return any(buffer.held and buffer.held[0].time <= limit for buffer in self._buffers.values())

    def ready(self) -> Iterator[tuple[Partition, Message]]:
        """Releases, oldest first, the messages that no unfetched one can precede."""
        limit = self._fetched_until()
        heads = [
            (buffer.held[0].time, partition) for partition, buffer in self._buffers.items() if buffer.held
        ]
        heapq.heapify(heads)
        while heads and heads[0][0] <= limit:
            partition = heapq.heappop(heads)[1]
            buffer = self._buffers[partition]
            message = buffer.held.popleft()
            buffer.released = message.offset + 1
            buffer.bytes -= len(message.value) + _MESSAGE_OVERHEAD
            if buffer.held:
                heapq.heappush(heads, (buffer.held[0].time, partition))
            yield partition, message

    def full(self, paused: set[Partition]) -> set[Partition]:
        """The partitions to pause. Pausing drops prefetched data, so one resumes only when half empty."""
        return {
            p
            for p, buffer in self._buffers.items()
            if buffer.bytes > self._share // (2 if p in paused else 1)
        }

    def _fetched_until(self) -> float:
        return min((buffer.fetched_until for buffer in self._buffers.values()), default=math.inf)
