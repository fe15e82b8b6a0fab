import sys

from collector.cli import operands
from collector.cli.flags import Given
from collector.conversion import lines_of
from collector.importers.files import find_sources
from collector.migration.run import run_over
from otel_bridge.assembly.parcels import Parcel
from otel_bridge.settings import GraphSettings

SUMMARY = "Turn trace files into records, one a line on standard output."
SETTINGS = (GraphSettings,)
add_operands = operands.add_operands


def run(given: Given) -> int:
    settings = given.settings(GraphSettings)
    return 0 if run_over(find_sources(given.arguments.files), settings, _write, prints=True) else 1


def _write(parcels: list[Parcel]) -> None:
    sys.stdout.buffer.write(lines_of(parcels))
    sys.stdout.flush()
