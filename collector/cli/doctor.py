from contextlib import closing

from collector.cli.flags import Given
from collector.cli.tenant_settings import TenantChoice, require_own_topics
from collector.doctor.examination import FAILED, examine
from collector.kafka.settings import KafkaSettings
from collector.pipeline.tenants import TOP, backends_of
from collector.receivers.settings import ReceiverSettings
from collector.receivers.tokens import Tokens
from otel_bridge.settings import DeliverySettings

SUMMARY = "Send each backend one small probe graph, and say what it accepts."
SETTINGS = (DeliverySettings, TenantChoice)


def run(given: Given) -> int:
    tenants, has_failed = given.chosen_tenants(), False
    options = {name: each.options for name, each in tenants.items()}
    if len(everyone := given.tenants()) > 1:
        # Any tenant's mistake here would keep the whole collector from starting.
        Tokens({name: each.settings(ReceiverSettings) for name, each in everyone.items()})
        require_own_topics({name: each.settings(KafkaSettings) for name, each in everyone.items()})
        if TOP in options and not options[TOP].delivery.endpoint:
            del options[TOP]  # The collector runs the local server for it.
    for name, backend in backends_of(options).items():
        if len(tenants) > 1:
            print(f"tenant {name}" if name else "top level")
        with closing(backend):
            for verdict, topic, detail, advice in examine(backend, options[name].delivery):
                print(f"{verdict:<8}{topic:<12}{detail}", *advice, sep="\n" + " " * 20, flush=True)
                has_failed |= verdict == FAILED
    return int(has_failed)
