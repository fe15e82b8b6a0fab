from contextlib import closing

from collector.cli.display.terminal import escape_what_stdout_cannot_show
from collector.cli.flags import Given
from collector.doctor.examination import FAILED, examine
from otel_bridge.delivery.protocol import Backend
from otel_bridge.settings import DeliverySettings

SUMMARY = "Send the backend one small probe graph, and say what it accepts."
SETTINGS = (DeliverySettings,)


def run(given: Given) -> int:
    settings, has_failed = given.settings(DeliverySettings), False
    escape_what_stdout_cannot_show()
    with closing(Backend(settings)) as backend:
        for verdict, topic, detail, advice in examine(backend, settings):
            print(f"{verdict:<8}{topic:<12}{detail}", *advice, sep="\n" + " " * 20, flush=True)
            has_failed |= verdict == FAILED
    return int(has_failed)
