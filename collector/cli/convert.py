import sys

from collector.cli import operands
from collector.cli.file_run import run_over
from collector.cli.flags import Given
from collector.history.conversion import lines_of
from collector.history.files import find_sources
from otel_bridge.assembly.outbox_entries import OutboxEntry
from otel_bridge.settings import GraphSettings

SUMMARY = "Turn trace files into records, one a line on standard output."
SETTINGS = (GraphSettings,)
add_operands = operands.add_operands


def run(given: Given) -> int:
    settings = given.settings(GraphSettings)
    return 0 if run_over(find_sources(given.arguments.files), settings, _write, prints=True) else 1


def _write(entries: list[OutboxEntry]) -> None:
    sys.stdout.buffer.write(lines_of(entries))
    sys.stdout.flush()
