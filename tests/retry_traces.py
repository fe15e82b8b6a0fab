"""Traces with retries in them, and a count of their records that shares no code with the product."""

import json
import random
import re
from collections import Counter, defaultdict
from itertools import count
from urllib.parse import urlsplit

from collector.history.conversion import Conversion
from collector.otlp.requests import TRACES, split
from otel_bridge.log import ThrottledLog
from otel_bridge.settings import GraphSettings
from support.otlp import request, span

KEYS = (
    *("steps", "attempts", "failed_attempts", "retried", "recovered", "gave_up", "wasted_us"),
    *("input_tokens", "output_tokens", "wasted_tokens"),
)


class Trace:
    """Spans are added one after another, under a root. Times are in milliseconds."""

    def __init__(self, number, start=0):
        self.number, self.start, self.now = number, start, start
        self._spans, self._ids = [], count(2)

    def retry(self, name, outcomes, parent=1, pause=50, inside=lambda parent: None, attributes=None):
        """An outcome is an error class, or None for a success. `inside` adds an attempt's children."""
        key = {"otel_bridge.retry_key": f"call {next(self._ids)}"}
        for position, error in enumerate(outcomes):
            self.now += pause if position else 1
            number, start = next(self._ids), self.now
            inside(number)
            self.now += 5
            said = key | (attributes or {}) | ({"error.type": error} if error else {})
            self._spans.append(
                span(number, parent, name, start, self.now, said, failed=bool(error), trace=self.number)
            )
        return self

    def nested(self, *layers, parent=1):
        """Each layer is a name and its outcomes."""
        if layers:
            self.retry(*layers[0], parent, inside=lambda attempt: self.nested(*layers[1:], parent=attempt))
        return self

    def spans(self):
        return [span(1, 0, "run", self.start, self.now + 1, trace=self.number), *self._spans]


def random_spans(seed, traces=40, apart_ms=97_000):
    draw = random.Random(seed)

    def calls(trace, parent, depth):
        for _ in range(draw.choice([1, 1, 2]) if depth < 2 else draw.choice([0, 0, 0, 1])):
            errors = draw.choices(["Timeout", "Busy"], k=draw.choice([0, 0, 1, 2]))
            name, attributes = draw.choice(["plan", "charge", "GET", "chat", "doomed"]), {}
            if name == "GET":
                attributes = {"http.request.method": "GET", "url.full": f"http://{draw.choice('ab')}.test/x"}
            elif name == "chat":
                attributes = {
                    f"gen_ai.usage.{side}_tokens": draw.randrange(99) for side in ("input", "output")
                }
            last = "Denied" if name == "doomed" else draw.choice([None, None, "Timeout"])
            below = (lambda _: None) if name == "chat" else lambda attempt: calls(trace, attempt, depth + 1)
            trace.retry(name, [*errors, last], parent, 1 if name == "plan" else 30, below, attributes)

    spans = []
    for number in range(1, traces + 1):
        calls(trace := Trace(number, number * apart_ms), 1, 0)
        spans += [each for each in trace.spans() if draw.randrange(30)]  # Some never arrive.
    return spans


def records_of(spans):
    with Conversion(GraphSettings(), ThrottledLog()) as conversion:
        conversion.add(split(TRACES, request(*spans)))
        return [json.loads(line) for lines in conversion.record_lines() for line in lines.splitlines()]


def counted(http, **query):
    """The reply of /v1/retries, once no graph is left to count."""
    while (reply := http.get("/v1/retries", params=query).raise_for_status().json())["uncounted"]:
        pass
    return reply


def independent_count(graphs):
    """Totals, and counts by service and name."""
    totals, operations = Counter(), defaultdict(Counter)
    for graph in graphs.values():
        steps = defaultdict(list)
        for (path, _), record in sorted(graph.steps.items()):
            steps[path].append(record)
        for path, attempts in steps.items():
            first, last, is_inside = (
                attempts[0],
                attempts[-1],
                _is_inside_a_retried_attempt(graph, steps, path),
            )
            row = Counter(steps=1, attempts=len(attempts), wasted_us=last["started_us"] - first["started_us"])
            if len(attempts) > 1:
                row.update(["retried", "recovered" if last["status"] == "ok" else "gave_up"])
            for attempt in attempts:
                usage = graph.entry(attempt).get("usage", {})
                row.update(usage, failed_attempts=int(attempt["status"] == "error"))
                row["wasted_tokens"] += sum(usage.values()) if is_inside or attempt is not last else 0
            operations[graph.entry(first).get("service"), _name(graph, first)].update(row)
            totals.update(row)
            totals["wasted_us"] -= row["wasted_us"] if is_inside else 0
    return _keyed(totals), {operation: _keyed(row) for operation, row in operations.items()}


def counts_in(report):
    """A report's JSON, in the form that `independent_count` gives."""
    return report["totals"], {(row["service"], row["name"]): _keyed(row) for row in report["operations"]}


def _keyed(row):
    return {key: row[key] for key in KEYS}


def _is_inside_a_retried_attempt(graph, steps, path):
    child = steps[path][0]
    for end in range(len(path) - 4, 0, -4):
        if attempts := steps.get(path[:end]):
            parents = [
                a for a in attempts if graph.entry(a)["span_id"] == graph.entry(child)["parent_span_id"]
            ]
            if (
                parents[0] is not attempts[-1]
                if parents
                else child["started_us"] < attempts[-1]["started_us"]
            ):
                return len(attempts) > 1 or _is_inside_a_retried_attempt(graph, steps, path[:end])
            child = attempts[0]
    return False


def _name(graph, step):
    if not re.fullmatch("HTTP|(HTTP )?(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS)", step["name"]):
        return step["name"]
    given = graph.slot(step, "input")
    said = (given if isinstance(given, dict) else {}) | graph.entry(step)["attributes"]
    keys = "http.route", "url.template", "server.address", "net.peer.name", "http.host"
    host = urlsplit(said.get("url.full") or said.get("http.url") or "").hostname
    return f"{step['name']} {next(filter(None, map(said.get, keys)), host) or ''}".strip()
