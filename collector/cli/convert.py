import sys

from collector.cli import file_run
from collector.cli.flags import Given
from otel_bridge.assembly.outbox_entries import OutboxEntry, lines_of

SUMMARY = "Turn the traces of files or stores into records, one a line on standard output."
SETTINGS = file_run.SETTINGS
add_operands = file_run.add_operands


def run(given: Given) -> int:
    return 0 if file_run.FileRun(given, prints=True).pass_on(_write) else 1


def _write(entries: list[OutboxEntry]) -> None:
    sys.stdout.buffer.write(lines_of(entries))
    sys.stdout.flush()
