"""Kafka in memory, and replicas that read it on a clock that the test moves."""

from collections import defaultdict

from collector.kafka.batch import Message, Partition
from collector.kafka.buffers import PartitionBuffers
from collector.kafka.claims import Position
from collector.kafka.group import KafkaUnanswered
from collector.kafka.parts import Parts
from collector.kafka.reader import Reader
from support import otlp

SPANS, LOGS = Partition("spans", 0), Partition("logs", 0)
EPOCH = 1_000_000.0
TICK = 0.25


class Kafka:
    def __init__(self):
        self.messages = {SPANS: [], LOGS: []}
        self.committed = dict.fromkeys(self.messages, Position(-1))
        # By replica name.
        self.marks = defaultdict(dict)
        # Retention has deleted the messages before these offsets.
        self.starts = dict.fromkeys(self.messages, 0)

    def write(self, partition, *items, at=0):
        key = items[0].trace_id.hex().encode()
        self.messages[partition].append((EPOCH + at, key, otlp.request(*items)))


class Marks:
    """One replica's group of marks. `fault` is raised by each write."""

    def __init__(self, kafka, name):
        self.kafka, self.name, self.fault, self.at_once = kafka, name, None, 1000

    def read(self):
        return dict(self.kafka.marks[self.name])

    def write(self, marks):
        if self.fault:
            raise self.fault
        self.kafka.marks[self.name] |= marks

    def bounds(self, partition):
        return self.kafka.starts[partition], len(self.kafka.messages[partition])

    def fetch(self, starts):
        if any(start < self.kafka.starts[partition] for partition, start in starts.items()):
            raise KafkaUnanswered("offset out of range")
        return [
            (partition, Message(offset, *message))
            for partition, start in starts.items()
            for offset, message in enumerate(
                self.kafka.messages[partition][start : start + self.at_once], start
            )
        ]

    def stop_fetching(self):
        pass


class Member:
    """A replica, and its side of the group. `visible` bounds how far each partition can be fetched."""

    def __init__(self, kafka, bench, name=None):
        self.kafka, self.bench, self.marks = kafka, bench, Marks(kafka, name or bench.directory.name)
        self.visible, self.commit_fault, self.is_away, self.is_listed = {}, None, False, False
        self._join()

    def _join(self):
        self.parts = Parts(self.bench.pipeline, self.marks, "spans", 1 << 20, self._wall)
        self.staging, self.reader = self.parts.staging, Reader(self.parts, self, self._wall)
        self.assign(SPANS, LOGS)

    def _wall(self):
        return EPOCH + self.bench.now

    def assign(self, *partitions):
        self.buffers = PartitionBuffers(partitions)
        self._next = {partition: max(0, self.kafka.committed[partition].offset) for partition in partitions}

    def crash(self):
        self.bench.restart()
        self.commit_fault = None
        self._join()

    def run(self, seconds, *, delivers=True):
        for _ in range(round(seconds / TICK)):
            try:
                self.reader.step()
            except KafkaUnanswered:
                assert self.is_away or self.commit_fault or self.marks.fault
            self.bench.advance(TICK)
        if delivers:
            self.bench.deliver()

    def fetch(self, paused):
        for partition in self._next.keys() - paused:
            fetchable = self.kafka.messages[partition][: self.visible.get(partition)]
            for offset in range(self._next[partition], len(fetchable)):
                self.buffers.add(partition, offset, *fetchable[offset])
            self._next[partition] = len(fetchable)
            self.buffers.reached(partition, len(fetchable))

    def ends(self, partitions):
        return self._answer({partition: len(self.kafka.messages[partition]) for partition in partitions})

    def positions(self, partitions):
        return self._answer({partition: self.kafka.committed[partition] for partition in partitions})

    def commit(self, positions):
        fault = self.commit_fault if self.staging.staged else None
        if fault != "refused":
            self.kafka.committed |= {p: Position.read(at.offset, at.metadata) for p, at in positions.items()}
        if fault:
            raise KafkaUnanswered(fault)

    def is_member(self):
        return self.is_listed

    def _answer(self, answer):
        if self.is_away:
            raise KafkaUnanswered("the broker is away")
        return answer
