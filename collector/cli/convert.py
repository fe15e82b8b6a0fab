import sys

from collector.cli import file_run
from collector.cli.flags import Given
from otel_bridge.assembly.outbox_entries import OutboxEntry, lines_of

SUMMARY = "Turn the traces of files or stores into records, one a line on standard output."
SETTINGS = file_run.SETTINGS
add_operands = file_run.add_operands


def run(given: Given) -> int:
    succeeded = file_run.run_over(file_run.Input(given), _write, prints=True)
    return 0 if succeeded else 1


def _write(entries: list[OutboxEntry]) -> None:
    sys.stdout.buffer.write(lines_of(entries))
    sys.stdout.flush()
