"""A workload of real captures, repeated with fresh ids, so that nothing is tuned to synthetic shapes."""

import random
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any, NamedTuple

from collector.history.conversion import Conversion
from collector.otlp.requests import TRACES, split
from otel_bridge.assembly.outbox_entries import lines_of
from otel_bridge.log import ThrottledLog
from otel_bridge.settings import GraphSettings
from support.reference import CAPTURES
from support.workloads import REQUEST_SPANS


class Captured(NamedTuple):
    resource: Any
    scope: Any
    span: Any


def requests(spans: int) -> list[bytes]:
    remaining = islice(_endless(_whole_traces()), spans)
    return [_request(batch) for batch in iter(lambda: list(islice(remaining, REQUEST_SPANS)), [])]


def _whole_traces() -> list[list[Captured]]:
    """Those with a root, in which each span gives one step. The others would wait, or upset the count."""
    traces = defaultdict(list)
    for file in sorted(CAPTURES.glob("*/*.traces.pb")):
        for resource in TRACES.request.FromString(file.read_bytes()).resource_spans:
            for scope in resource.scope_spans:
                for span in scope.spans:
                    traces[span.trace_id].append(Captured(resource.resource, scope.scope, span))
    return [trace for trace in traces.values() if _is_whole(trace)]


def _is_whole(trace: list[Captured]) -> bool:
    if {each.span.parent_span_id for each in trace} - {each.span.span_id for each in trace} != {b""}:
        return False
    with Conversion(GraphSettings(), ThrottledLog()) as conversion:
        conversion.add(split(TRACES, _request(trace)))
        return b"".join(map(lines_of, conversion.entries())).count(b'{"kind":"step",') == len(trace)


def _endless(traces: list[list[Captured]]) -> Iterator[Captured]:
    """Each trace has its parents first, so that the last, which is cut short, has no orphans."""
    draw = random.Random(1)
    while True:
        for trace in traces:
            trace_id = draw.randbytes(16)
            ids = {each.span.span_id: draw.randbytes(8) for each in trace}
            for each in _parents_first(trace):
                span = type(each.span).FromString(each.span.SerializeToString())
                span.trace_id, span.span_id = trace_id, ids[span.span_id]
                span.parent_span_id = ids.get(span.parent_span_id, b"")
                yield each._replace(span=span)


def _parents_first(trace: list[Captured]) -> list[Captured]:
    ordered = [each for each in trace if not each.span.parent_span_id]
    for parent in ordered:
        ordered += [each for each in trace if each.span.parent_span_id == parent.span.span_id]
    return ordered


def _request(spans: list[Captured]) -> bytes:
    """As a gateway batches them: the spans of one resource and scope together."""

    def origin(each: Captured) -> tuple[bytes, bytes]:
        return each.resource.SerializeToString(), each.scope.SerializeToString()

    request = TRACES.request()
    for _, (first, *others) in groupby(sorted(spans, key=origin), origin):
        scope = request.resource_spans.add(resource=first.resource).scope_spans.add(scope=first.scope)
        scope.spans.extend(each.span for each in (first, *others))
    return request.SerializeToString()
