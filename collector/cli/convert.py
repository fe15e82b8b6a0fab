import sys

from collector.cli import file_run
from collector.cli.flags import Given
from collector.history.conversion import lines_of
from collector.history.files import find_sources
from otel_bridge.assembly.outbox_entries import OutboxEntry
from otel_bridge.settings import GraphSettings

SUMMARY = "Turn trace files into records, one a line on standard output."
SETTINGS = (GraphSettings,)
add_operands = file_run.add_operands


def run(given: Given) -> int:
    settings = given.settings(GraphSettings)
    succeeded = file_run.run_over(find_sources(given.arguments.files), settings, _write, prints=True)
    return 0 if succeeded else 1


def _write(entries: list[OutboxEntry]) -> None:
    sys.stdout.buffer.write(lines_of(entries))
    sys.stdout.flush()
