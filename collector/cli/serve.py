from collector.cli.flags import Given
from collector.cli.signals import hangups, stop_event, until_stopped
from collector.local.settings import ServerSettings
from collector.storage.settings import DataSettings
from otel_bridge.log import logger

SUMMARY = "Run the local records server and its viewer."
SETTINGS = (ServerSettings, DataSettings)


def run(given: Given) -> int:
    received = hangups()
    from collector.local.server import LocalServer  # It loads aiohttp, which the file commands do not need.

    stop = stop_event()
    server = LocalServer(given.settings(ServerSettings), given.directory)
    try:
        logger.info("graphs are at %s", server.url)
        logger.info("ready")
        for is_hangup in until_stopped(stop, received):
            if is_hangup:
                logger.info("SIGHUP: the local server reads its settings only at start")
    finally:
        server.stop()
    return 0
