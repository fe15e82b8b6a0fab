"""Says what became of everything that was read."""

from collections.abc import Iterable

import msgspec

from collector.history.conversion import Conversion, TraceCounters
from collector.history.formats.zipkin import FragmentCounters
from collector.wording import counted
from otel_bridge.counters import FILTER_REASONS, LOSS_REASONS, Counters
from otel_bridge.log import ThrottledLog, logger, printable

_NAMED_AT_THE_END = 1000


class LogWithoutTallies(ThrottledLog):
    """A run ends with its totals, so it needs no running counts."""

    def tally(self, message: str, number: int) -> None:
        pass


class Totals(msgspec.Struct):
    """Of all that was read. It is stored."""

    # `Counters`, by name.
    counts: dict[str, int] = {}
    traces: TraceCounters = msgspec.field(default_factory=TraceCounters)
    fragments: FragmentCounters = msgspec.field(default_factory=FragmentCounters)
    incomplete: list[str] = []
    # Further marks, which were logged at once so that they do not fill the memory.
    incomplete_logged: int = 0

    @property
    def counters(self) -> Counters:
        return Counters.from_names(self.counts)

    def add(self, conversion: Conversion) -> None:
        counters = self.counters
        counters.spans.update(conversion.store.counters.spans)
        counters.logs.update(conversion.store.counters.logs)
        counters.graphs.update(conversion.store.counters.graphs)
        counters.matched_rules.update(conversion.store.counters.matched_rules)
        self.counts = counters.by_name()
        self.fragments.update(conversion.fragments)
        self.traces.update(conversion.traces)

    def note_incomplete(self, marks: list[str]) -> None:
        free = _NAMED_AT_THE_END - len(self.incomplete)
        self.incomplete += marks[:free]
        self.incomplete_logged += len(marks[free:])
        log_incomplete(marks[free:])

    def log_incomplete(self) -> None:
        log_incomplete(self.incomplete)
        if self.incomplete_logged:
            log_incomplete([f"{self.incomplete_logged:,} more, which were named as they were found"])


def log_summary(totals: Totals, saved_records: int, faults: int, claim: str) -> None:
    """`claim` is made if nothing here speaks against it."""
    counters = totals.counters
    lost, missing = counters.spans.lost, counters.graphs.missing_spans
    left_out = counters.logs.lost
    if counters.spans.received or counters.logs.received:
        read = counted(counters.spans.received + totals.fragments.merged + totals.fragments.duplicate, "span")
        if counters.logs.received:
            read += " and " + counted(counters.logs.received, "log record")
        logger.info(
            "read %s of %s: %s in %s, %s%s",
            read,
            counted(totals.traces.read, "trace"),
            counted(counters.spans.placed, "attempt"),
            counted(counters.graphs.closed, "graph"),
            counted(counters.graphs.retries, "retry", "retries"),
            f", {claim}"
            if claim and not (lost or missing or left_out or faults or totals.incomplete)
            else "",
        )
    if others := totals.traces.not_selected:
        spans = counted(counters.spans.waiting, "span")
        logger.info("%s of %s not selected by since, until or service", spans, counted(others, "trace"))
    if saved_records:
        logger.info("read %s, to be passed on unchanged", counted(saved_records, "saved record"))
    if merged := totals.fragments.merged:
        logger.info("%s merged: they are parts of others", counted(merged, "span"))
    if duplicates := counters.spans.duplicate + totals.fragments.duplicate:
        logger.info("%s skipped", counted(duplicates, "duplicate span"))
    for reason, number in sorted((+counters.spans.filtered).items()):
        logger.info("%s filtered: %s", counted(number, "span"), FILTER_REASONS[reason])
    if missing:
        logger.warning("%s missing: named as a parent, but not in the input", counted(missing, "span"))
    for reason, number in sorted((+lost).items()):
        logger.warning("%s lost: %s", counted(number, "span"), LOSS_REASONS[reason])
    for reason, number in sorted((+left_out).items()):
        logger.warning("%s left out: %s", counted(number, "log record"), LOSS_REASONS[reason])
    if faults:
        logger.error("%s in the input, named above; all else was read", counted(faults, "fault"))


def log_incomplete(marks: Iterable[str]) -> None:
    for mark in marks:
        logger.error("incomplete: %s", printable(mark, 1000))
