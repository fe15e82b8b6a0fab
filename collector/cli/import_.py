from contextlib import closing

from collector.cli import file_run
from collector.cli.flags import Given
from collector.history.files import find_sources
from collector.history.sending import ImportSettings, RejectionKeeper, Sender
from collector.storage.settings import DataSettings, StoreSettings
from otel_bridge.settings import DeliverySettings, GraphSettings

SUMMARY = "Turn trace files into records, and send them to the backend."
SETTINGS = (DeliverySettings, ImportSettings, DataSettings, GraphSettings)
add_operands = file_run.add_operands


def run(given: Given) -> int:
    settings, sources = given.settings(GraphSettings), find_sources(given.arguments.files)
    keeper = RejectionKeeper(given.settings(DataSettings).directory, given.settings(StoreSettings).max_disk)
    sender = Sender(given.settings(DeliverySettings), given.settings(ImportSettings), keeper.keep)
    with closing(keeper), closing(sender):
        sender.warn_if_unreachable()
        succeeded = file_run.run_over(sources, settings, sender.send, prints=False, finish=sender.finish)
    return 0 if succeeded else 1
