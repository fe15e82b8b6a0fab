"""Generated histories of traces, and their spans as Zipkin, Jaeger and OTLP write them."""

import base64
import random
from typing import NamedTuple

from collector.history.selection import format_time

SECOND, HOUR = 10**6, 3600 * 10**6
# 2025-06-15T15:06:40Z
EPOCH = 1_750_000_000 * SECOND


class Span(NamedTuple):
    trace_id: str
    id: str
    parent_id: str
    service: str
    # In microseconds.
    start: int
    duration: int = 900


def time_of(microseconds):
    return format_time(microseconds * 1000)


def trace(number, start, services=("shop", "stock", "shop"), gap=1000):
    """A span for each service, `gap` apart, the first being the root. Some ids have leading zeros."""
    chance = random.Random(number)
    trace_id = f"{chance.getrandbits((128, 120, 64)[number % 3]):032x}"
    ids = [f"{chance.getrandbits(64):016x}" for _ in services]
    return [
        Span(trace_id, ids[index], ids[0] if index else "", service, start + index * gap)
        for index, service in enumerate(services)
    ]


def history(traces, burst=0, start=EPOCH, length=24 * HOUR):
    """Of the traces, `burst` start within one second, and every 100th of the others lasts an hour."""
    chance, second = random.Random(traces), start + length // 2 // SECOND * SECOND
    for number in range(traces):
        if number < burst:
            yield trace(number, second + chance.randrange(SECOND))
        else:
            yield trace(number, start + chance.randrange(length), gap=1000 if number % 100 else HOUR // 2)


def zipkin_span(span):
    ids = {"traceId": span.trace_id.removeprefix("0" * 16), "id": span.id}
    fields = {"name": span.id, "timestamp": span.start, "duration": span.duration}
    parent = {"parentId": span.parent_id} if span.parent_id else {}
    tags = {"http.method": "GET", "http.url": f"http://{span.service}/items/{span.id}"}
    return ids | parent | fields | {"localEndpoint": {"serviceName": span.service}, "tags": tags}


def jaeger_trace(spans):
    trace_id = spans[0].trace_id.removeprefix("0" * 16)

    def written(span):
        parents = [{"refType": "CHILD_OF", "traceID": trace_id, "spanID": span.parent_id}]
        return {
            "traceID": trace_id,
            "spanID": span.id,
            "operationName": span.id,
            "references": parents if span.parent_id else [],
            "startTime": span.start,
            "duration": span.duration,
            "processID": span.service,
        }

    processes = {span.service: {"serviceName": span.service, "tags": []} for span in spans}
    return {"traceID": trace_id, "spans": list(map(written, spans)), "processes": processes}


def resource_spans(spans, *, in_base64=False):
    def id_of(digits):
        return base64.b64encode(bytes.fromhex(digits)).decode() if in_base64 else digits

    def written(span):
        return {
            "traceId": id_of(span.trace_id),
            "spanId": id_of(span.id),
            "parentSpanId": id_of(span.parent_id),
            "name": span.id,
            "startTimeUnixNano": str(span.start * 1000),
            "endTimeUnixNano": str((span.start + span.duration) * 1000),
        }

    return [
        {
            "resource": {"attributes": [{"key": "service.name", "value": {"stringValue": service}}]},
            "scopeSpans": [{"spans": [written(span) for span in spans if span.service == service]}],
        }
        for service in dict.fromkeys(span.service for span in spans)
    ]


def span_ids(traces):
    """A span is named after its id, so these are also the names of the steps."""
    return sorted(span.id for spans in traces for span in spans)
