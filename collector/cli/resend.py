import signal

from collector.cli.flags import Given
from collector.cli.tenant_settings import TenantChoice
from collector.history.resending import resend
from collector.history.sending import ImportSettings
from collector.pipeline.tenants import TOP, for_each, name_removed
from collector.storage.rejected import kept_files
from collector.storage.settings import DataSettings
from otel_bridge.errors import BridgeError, SettingError
from otel_bridge.settings import DeliverySettings

SUMMARY = "Send the rejected records of a data directory again, and clear those that are taken."
SETTINGS = (DeliverySettings, DataSettings, ImportSettings, TenantChoice)


def run(given: Given) -> int:
    tenants = given.chosen_tenants()
    deliveries = {name: each.settings(DeliverySettings) for name, each in tenants.items()}
    # What is taken is deleted, so it never guesses where the records go.
    if not any(each.endpoint for each in deliveries.values()):
        raise SettingError("resend needs --endpoint")
    if not given.directory.is_dir():
        raise BridgeError(f"{given.directory} is not a data directory")
    left = name_removed(given.directory, tenants) if TOP in tenants else []

    def send(name: str) -> None:
        directory, delivery = tenants[name].directory, deliveries[name]
        if not delivery.endpoint and kept_files(directory):
            raise SettingError("resend needs --endpoint for the top level's records")
        if directory.is_dir() and not resend(directory, delivery, given.settings(ImportSettings)):
            left.append(name)

    # A container's first process gets no signal that it has no handler for.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for_each(tenants, send)
    return 1 if left else 0
