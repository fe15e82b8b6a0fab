from collector.cli.flags import Given
from collector.cli.signals import stop_event, wait_for
from collector.local.server import LocalServer
from collector.local.settings import ServerSettings
from collector.settings import DataSettings
from otel_bridge.notices import logger

SUMMARY = "Run the local records server and its viewer."
SETTINGS = (ServerSettings, DataSettings)


def run(given: Given) -> int:
    stop = stop_event()
    server = LocalServer(given.settings(ServerSettings), given.settings(DataSettings).directory)
    try:
        logger.info("graphs are at %s", server.url)
        logger.info("ready")
        wait_for(stop)
    finally:
        server.stop()
    return 0
