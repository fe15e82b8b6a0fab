import argparse
import sys
from pathlib import Path

from collector.cli.flags import Given
from collector.conversion import Conversion
from collector.importers.otlp import read_body
from collector.otlp.intake import Undecodable
from otel_bridge.notices import Notices
from otel_bridge.settings import GraphSettings

SUMMARY = "Turn trace files into records, one a line on standard output."
SETTINGS = (GraphSettings,)


def add_operands(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="all are assembled together")


def run(given: Given) -> int:
    notices = Notices()
    with Conversion(given.settings(GraphSettings), notices) as conversion:
        for file in map(Path, given.arguments.files):
            try:
                conversion.add(read_body(file.read_bytes()))
            except Undecodable as error:
                raise Undecodable(f"{file}: {error}") from None
        sys.stdout.buffer.writelines(conversion.record_lines())
        sys.stdout.flush()
    notices.flush(everything=True)
    return 0
