"""Counts of what became of everything taken in.

For spans and log records:  received = placed + waiting + duplicate + filtered + lost.
For records:                queued = delivered + waiting + rejected + lost.
"""

import enum
import traceback
from collections import Counter
from itertools import compress
from typing import Any, Self

import msgspec
from msgspec import field

from otel_bridge.log import ThrottledLog


class Reason(enum.StrEnum):
    """Why a span or log record is in no graph. The value is stored, and is a metric's label."""

    SPAN_FILTER = "span"
    TRACE_FILTER = "trace"
    SAMPLED = "sampled"
    START_NOTICE = "start_notice"
    LOG_SPAN = "log"
    INVALID = "invalid"
    CONFLICTING_ID = "conflicting_id"
    STEP_CAP = "step_cap"
    SPAN_CAP = "span_cap"
    UNTRANSLATABLE = "untranslatable"
    TRACE_TOO_LARGE = "trace_too_large"
    MEMORY = "memory"
    SHUTDOWN = "shutdown"
    QUOTA = "quota"
    LATE = "late"
    NO_SPAN = "no_span"
    DAMAGED = "damaged"


FILTER_REASONS = {
    Reason.SPAN_FILTER: "a filter matched them",
    Reason.TRACE_FILTER: "drop-traces matched their root",
    Reason.SAMPLED: "sampling dropped their graph",
    Reason.START_NOTICE: "they only announce another span's start",
    Reason.LOG_SPAN: "they are log records, and joined their spans as such",
}
LOSS_REASONS = {
    Reason.INVALID: "their trace or span id is not valid",
    Reason.CONFLICTING_ID: "another span of the trace has the same id",
    Reason.STEP_CAP: "their graph has 10,000 steps",
    Reason.SPAN_CAP: "their graph has 100,000 spans",
    Reason.UNTRANSLATABLE: "they could not be translated",
    Reason.TRACE_TOO_LARGE: "too many spans of their trace are waiting",
    Reason.MEMORY: "the memory bound was reached",
    Reason.SHUTDOWN: "they came after shutdown",
    Reason.QUOTA: "their share of the disk was used up",
    Reason.LATE: "their span was already placed",
    Reason.NO_SPAN: "they belong to no span that arrived",
    Reason.DAMAGED: "the store was damaged",
}


class CounterGroup(msgspec.Struct):
    """Its fields are integers, `Counter`s or further groups. The collector stores them by name."""

    def update(self, other: Self) -> None:
        """Adds the other's counts to these."""
        values = msgspec.structs.astuple(other)
        for name, theirs in compress(zip(other.__struct_fields__, values, strict=True), values):
            if type(theirs) is int:
                setattr(self, name, getattr(self, name) + theirs)
            elif type(theirs) is str:
                setattr(self, name, theirs)
            else:
                getattr(self, name).update(theirs)

    def by_name(self, prefix: str = "") -> dict[str, int]:
        """The counts that are not 0, under names such as `spans.lost.step_cap`."""
        counts = {}
        for name in self.__struct_fields__:
            if not (value := getattr(self, name)):
                continue
            if type(value) is int:
                counts[prefix + name] = value
            elif isinstance(value, Counter):
                counts |= {f"{prefix}{name}.{key}": number for key, number in value.items() if number}
            elif isinstance(value, CounterGroup):
                counts |= value.by_name(f"{prefix}{name}.")
        return counts

    @classmethod
    def from_names(cls, counts: dict[str, int]) -> Self:
        counters = cls()
        for name, number in counts.items():
            *outer, last = name.split(".")
            group: Any = counters
            for part in outer:
                group = getattr(group, part)
            if isinstance(group, Counter):
                group[last] = number
            else:
                setattr(group, last, number)
        return counters


class ItemCounters(CounterGroup):
    """Of spans, or of log records."""

    received: int = 0
    placed: int = 0
    duplicate: int = 0
    waiting: int = 0
    waiting_bytes: int = 0
    filtered: Counter[Reason] = field(default_factory=Counter)
    lost: Counter[Reason] = field(default_factory=Counter)

    def leave_out(self, reason: Reason, number: int = 1) -> None:
        if number:
            (self.filtered if reason in FILTER_REASONS else self.lost)[reason] += number


class RecordCounters(CounterGroup):
    queued: int = 0
    delivered: int = 0
    rejected: int = 0
    # Records that should have been kept to be sent again, and were not.
    rejected_dropped: int = 0
    # In a damaged part of the collector's store.
    lost: int = 0
    waiting: int = 0
    waiting_bytes: int = 0


class GraphCounters(CounterGroup):
    closed: int = 0
    retries: int = 0
    missing_spans: int = 0
    # Loss that was found after its graph's trace-close was built.
    late_loss: int = 0


class Counters(CounterGroup):
    spans: ItemCounters = field(default_factory=ItemCounters)
    logs: ItemCounters = field(default_factory=ItemCounters)
    records: RecordCounters = field(default_factory=RecordCounters)
    graphs: GraphCounters = field(default_factory=GraphCounters)
    # By `GraphSettings.named_rules`. Only the file commands count them.
    matched_rules: Counter[str] = field(default_factory=Counter)
    # Why something was untranslatable. It is logged with the counts, when no lock is held.
    error: str = ""

    def note_error(self) -> None:
        """Call it while handling the exception. It is kept as text, which can pass between processes."""
        self.error = traceback.format_exc().rstrip()

    def report_losses(self, log: ThrottledLog) -> None:
        if self.error:
            log.warn("untranslatable", "could not translate a span or log record\n%s", self.error)
        for reason, number in self.spans.lost.items():
            log.tally(f"%d spans lost: {LOSS_REASONS[reason]}", number)
        for reason, number in self.logs.lost.items():
            log.tally(f"%d log records left out: {LOSS_REASONS[reason]}", number)
        if number := self.graphs.late_loss:
            log.tally("%d spans are missing from graphs whose trace-close was already built", number)
