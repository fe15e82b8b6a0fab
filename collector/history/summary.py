"""Says what became of everything that was read."""

from collections.abc import Iterable

from otel_bridge.counters import FILTER_REASONS, LOSS_REASONS, Counters
from otel_bridge.log import ThrottledLog, logger, printable


class LogWithoutTallies(ThrottledLog):
    """A run ends with its totals, so it needs no running counts."""

    def tally(self, message: str, number: int) -> None:
        pass


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def log_summary(counters: Counters, saved_records: int, faults: int, *, all_taken: bool) -> None:
    lost, missing = counters.spans.lost, counters.graphs.missing_spans
    left_out = counters.logs.lost
    if counters.spans.received or counters.logs.received:
        read = counted(counters.spans.received, "span")
        if counters.logs.received:
            read += " and " + counted(counters.logs.received, "log record")
        logger.info(
            "read %s: %s in %s, %s%s",
            read,
            counted(counters.spans.placed, "attempt"),
            counted(counters.graphs.closed, "graph"),
            counted(counters.graphs.retries, "retry", "retries"),
            ", nothing lost" if all_taken and not (lost or missing or left_out or faults) else "",
        )
    if saved_records:
        logger.info("read %s, to be passed on unchanged", counted(saved_records, "saved record"))
    if duplicates := counters.spans.duplicate:
        logger.info("%s skipped", counted(duplicates, "duplicate span"))
    for reason, number in sorted((+counters.spans.filtered).items()):
        logger.info("%s filtered: %s", counted(number, "span"), FILTER_REASONS[reason])
    if missing:
        logger.warning("%s missing: named as a parent, but in no file", counted(missing, "span"))
    for reason, number in sorted((+lost).items()):
        logger.warning("%s lost: %s", counted(number, "span"), LOSS_REASONS[reason])
    for reason, number in sorted((+left_out).items()):
        logger.warning("%s left out: %s", counted(number, "log record"), LOSS_REASONS[reason])
    if faults:
        logger.error("%s in the input, named above; all else was read", counted(faults, "fault"))


def log_incomplete(marks: Iterable[str]) -> None:
    for mark in marks:
        logger.error("incomplete: %s", printable(mark, 1000))
