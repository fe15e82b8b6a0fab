import signal

from collector.cli.flags import Given
from collector.history.resending import resend
from collector.history.sending import ImportSettings
from collector.storage.settings import DataSettings
from otel_bridge.errors import BridgeError, SettingError
from otel_bridge.settings import DeliverySettings

SUMMARY = "Send the rejected records of a data directory again, and clear those that are taken."
SETTINGS = (DeliverySettings, DataSettings, ImportSettings)


def run(given: Given) -> int:
    delivery, directory = given.settings(DeliverySettings), given.settings(DataSettings).directory
    # What is taken is deleted, so it never guesses where the records go.
    if not delivery.endpoint:
        raise SettingError("resend needs --endpoint")
    if not directory.is_dir():
        raise BridgeError(f"{directory} is not a data directory")
    # A container's first process gets no signal that it has no handler for.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return 0 if resend(directory, delivery, given.settings(ImportSettings)) else 1
    finally:
        signal.signal(signal.SIGTERM, before)
