from contextlib import ExitStack, closing

from collector.cli import file_run
from collector.cli.flags import Given
from collector.cli.tenant_settings import TenantChoice
from collector.history.checkpoint import Checkpoint
from collector.history.live_graphs import GuardedSender
from collector.history.selection import SelectionSettings
from collector.history.sending import ImportSettings, RejectionKeeper
from collector.storage.settings import DataSettings, StoreSettings
from otel_bridge.settings import DeliverySettings

SUMMARY = "Turn the traces of files or stores into records, and send them to the backend."
SETTINGS = (DeliverySettings, DataSettings, TenantChoice, *file_run.SETTINGS)
add_operands = file_run.add_operands


def run(given: Given) -> int:
    given = next(iter(given.chosen_tenants().values()))
    source, delivery = file_run.FileRun(given), given.settings(DeliverySettings)
    directory = given.directory
    keeper = RejectionKeeper(directory, given.settings(StoreSettings).max_disk)
    sender = GuardedSender(delivery, given.settings(ImportSettings), keeper.keep)
    checkpoint = None
    with ExitStack() as stack:
        if source.stores:
            # Credentials may choose a tenant, at either end.
            reading = source.stores, source.files, source.source_settings, given.settings(SelectionSettings)
            writing = delivery.endpoint, delivery.headers, delivery.api_key, delivery.api_key_file
            checkpoint = Checkpoint(directory, (reading, source.graph_settings, writing), sender)
            stack.callback(checkpoint.say_if_kept)
        stack.enter_context(closing(keeper))
        stack.enter_context(closing(sender))
        sender.warn_if_unreachable()
        return 0 if source.pass_on(sender.send, sender.finish, checkpoint) else 1
