"""Says what became of everything that was read."""

from otel_bridge.books import LOGS, LOSS_REASONS, SPANS, Books
from otel_bridge.notices import logger

_FILTER_REASONS = {
    "span": "a filter matched them",
    "trace": "drop-traces matched their root",
    "start_notice": "they only announce another span's start",
    "log": "they are log records, and joined their spans as such",
}


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def log_summary(books: Books, saved_records: int, faults: int, *, all_taken: bool) -> None:
    lost, missing = books.by_reason(SPANS, "lost"), books["graphs.missing_spans"]
    left_out = books.by_reason(LOGS, "lost")
    if books["spans.received"] or books["logs.received"]:
        read = counted(books["spans.received"], "span")
        if books["logs.received"]:
            read += " and " + counted(books["logs.received"], "log record")
        logger.info(
            "read %s: %s in %s, %s%s",
            read,
            counted(books["spans.placed"], "attempt"),
            counted(books["graphs.closed"], "graph"),
            counted(books["graphs.retries"], "retry", "retries"),
            ", nothing lost" if all_taken and not (lost or missing or left_out or faults) else "",
        )
    if saved_records:
        logger.info("read %s, to be passed on unchanged", counted(saved_records, "saved record"))
    if duplicates := books["spans.duplicate"]:
        logger.info("%s skipped", counted(duplicates, "duplicate span"))
    for reason, number in books.by_reason(SPANS, "filtered").items():
        logger.info("%s filtered: %s", counted(number, "span"), _FILTER_REASONS[reason])
    if missing:
        logger.warning("%s missing: named as a parent, but in no file", counted(missing, "span"))
    for reason, number in lost.items():
        logger.warning("%s lost: %s", counted(number, "span"), LOSS_REASONS[reason])
    for reason, number in left_out.items():
        logger.warning("%s left out: %s", counted(number, "log record"), LOSS_REASONS[reason])
    if faults:
        logger.error("%s in the input, named above; all else was read", counted(faults, "fault"))
