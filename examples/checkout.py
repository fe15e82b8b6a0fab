"""A small instrumented app. Its payment fails twice and is retried, and nothing in it says "retry".

python examples/checkout.py              sends OTLP/gRPC, with the stock exporter, to a collector
python examples/checkout.py --exporter   sends graphs itself, with ExecutionGraphExporter
"""

import sys
import time

from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from otel_bridge import ExecutionGraphExporter

exporter = ExecutionGraphExporter() if "--exporter" in sys.argv else OTLPSpanExporter()
provider = TracerProvider(resource=Resource.create({"service.name": "shop"}))
provider.add_span_processor(BatchSpanProcessor(exporter))
tracer = provider.get_tracer("checkout")
gateway_is_up = iter([False, False, True])


def charge(cents: int) -> None:
    with tracer.start_as_current_span("charge card", attributes={"amount.cents": cents}):
        time.sleep(0.02)
        if not next(gateway_is_up):
            raise TimeoutError("the payment gateway did not answer")


with tracer.start_as_current_span("checkout", attributes={"order.id": "A-1042"}) as checkout:
    with tracer.start_as_current_span("load cart", attributes={"cart.items": 3}):
        time.sleep(0.01)
    for backoff in (0.05, 0.1, 0.2):
        try:
            charge(4999)
            break
        except TimeoutError:
            time.sleep(backoff)
    with tracer.start_as_current_span("send receipt"):
        time.sleep(0.01)

provider.shutdown()
print(f"{checkout.get_span_context().trace_id:032x}")
