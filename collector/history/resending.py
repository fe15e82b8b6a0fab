"""Sends kept rejected records again, and clears those that the backend takes."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import msgspec

from collector.history.formats import records
from collector.history.sending import ImportSettings, Sender
from collector.storage.rejected import claim_files, replace_lines
from collector.storage.spool import Spool
from collector.wording import counted
from otel_bridge.delivery.outbox import Rejected
from otel_bridge.errors import BridgeError
from otel_bridge.log import logger
from otel_bridge.settings import DeliverySettings


class _Line(msgspec.Struct):
    record: msgspec.Raw


class _Record(msgspec.Struct):
    trace_id: str


def resend(directory: Path, delivery: DeliverySettings, settings: ImportSettings) -> bool:
    """Returns whether all that was kept at the start is cleared."""
    rejected_again: set[bytes] = set()

    def note(rejected: Sequence[Rejected]) -> None:
        rejected_again.update(each.record for each in rejected)

    left = 0
    with claim_files(directory) as files:
        for file in files:
            rejected_again.clear()
            with closing(Sender(delivery, settings, note, trusts_refusals=True)) as sender:
                try:
                    lines, unreadable = _send(file, sender)
                    replace_lines(
                        file, [lines[each] for each in lines if each in rejected_again] + unreadable
                    )
                    left += len(lines.keys() & rejected_again) + len(unreadable)
                except BridgeError as error:
                    if not sender.may_fail_for_content:
                        raise
                    logger.error("%s: %s", file, error)  # Later files may fare better.
                    left += file.read_bytes().count(b"\n")
    if left:
        logger.error("still kept in %s: %s", directory, counted(left, "record"))
    else:
        logger.info("no rejected records are left in %s", directory)
    return not left


def _send(file: Path, sender: Sender) -> tuple[dict[bytes, bytes], list[bytes]]:
    """Returns, once all is answered, the line of each record and the lines that hold none."""
    lines, unreadable, placeholders = {}, [], 0
    with closing(Spool()) as spool:
        for line in filter(bytes.strip, file.read_bytes().splitlines()):
            try:
                record = bytes(msgspec.json.decode(line, type=_Line).record)
                # Older files have null for a record that was too large to keep.
                if record == b"null":
                    placeholders += 1
                    continue
                spool.add(msgspec.json.decode(record, type=_Record).trace_id, record + b"\n")
                lines[record] = line + b"\n"
            except (ValueError, RecursionError, msgspec.DecodeError):
                unreadable.append(line + b"\n")
        for entries in records.entries(spool):
            sender.send(entries)
    sender.finish()
    if placeholders:
        logger.warning("%s: %s had been too large to keep", file, counted(placeholders, "record"))
    if unreadable:
        logger.error("%s: cannot read %s; correct or delete by hand", file, counted(len(unreadable), "line"))
    return lines, unreadable
