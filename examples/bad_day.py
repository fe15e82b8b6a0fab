"""A shop on a bad day: 60 orders, with retry loops at two layers. It prints its spans.

python examples/bad_day.py | otel-bridge report -
"""

import random
import time
from collections.abc import Callable
from contextlib import suppress

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
from opentelemetry.trace import get_current_span

provider = TracerProvider(resource=Resource.create({"service.name": "shop"}))
provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter()))
tracer = provider.get_tracer("shop")
luck = random.Random(3)


class CardDeclined(Exception):
    pass


def thrice(name: str, work: Callable[[], object], backoff: float, **attributes: str) -> None:
    for pause in (backoff, 2 * backoff, None):
        try:
            with tracer.start_as_current_span(name, attributes=attributes):
                work()
            return
        except Exception:
            if pause is None:
                raise
            time.sleep(pause)


def fail(probability: float, error: Exception) -> None:
    time.sleep(0.004)
    if luck.random() < probability:
        raise error


def ask_model() -> None:
    usage = {"gen_ai.usage.input_tokens": 850, "gen_ai.usage.output_tokens": luck.randrange(60, 200)}
    get_current_span().set_attributes({"gen_ai.request.model": "gpt-4o", **usage})
    fail(0.2, ValueError("the answer is not JSON"))


def place_order(number: int) -> None:
    def query() -> None:
        overload = 1 if 21 <= number <= 26 else 0.1
        thrice("SELECT stock", lambda: fail(overload, TimeoutError("timed out")), 0.015)

    thrice("GET /stock", query, 0.05)
    thrice("charge card", lambda: fail(number % 10 == 0, CardDeclined("no funds")), 0.05, order=str(number))
    thrice("write note", ask_model, 0.02, order=str(number))


for order in range(1, 61):
    with suppress(Exception), tracer.start_as_current_span("checkout"):
        place_order(order)

provider.shutdown()
