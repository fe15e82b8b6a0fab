from contextlib import closing

from collector.cli import operands
from collector.cli.file_run import run_over
from collector.cli.flags import Given
from collector.history.files import find_sources
from collector.history.sending import ImportSettings, Sender
from otel_bridge.settings import DeliverySettings, GraphSettings

SUMMARY = "Turn trace files into records, and send them to the backend."
SETTINGS = (DeliverySettings, ImportSettings, GraphSettings)
add_operands = operands.add_operands


def run(given: Given) -> int:
    settings, sources = given.settings(GraphSettings), find_sources(given.arguments.files)
    with closing(Sender(given.settings(DeliverySettings), given.settings(ImportSettings))) as sender:
        sender.warn_if_unreachable()
        return 0 if run_over(sources, settings, sender.send, prints=False, finish=sender.finish) else 1
