"""Traces with retries in them, and a count of their records that shares no code with the product."""

import json
import random
import re
from collections import Counter, defaultdict
from datetime import datetime
from itertools import count
from urllib.parse import urlsplit

from collector.history.conversion import Conversion
from collector.otlp.requests import TRACES, split
from otel_bridge.assembly.outbox_entries import lines_of
from otel_bridge.log import ThrottledLog
from otel_bridge.settings import GraphSettings
from support.otlp import request, span

KEYS = (
    *("steps", "attempts", "failed_attempts", "retried", "recovered", "gave_up", "pending", "wasted_us"),
    *("input_tokens", "output_tokens", "wasted_tokens", "hidden_retries"),
)


class Trace:
    """Spans are added one after another, under a root. Times are in milliseconds."""

    def __init__(self, number, start=0):
        self.number, self.start, self.now = number, start, start
        self._spans, self._ids = [], count(2)

    def retry(self, name, outcomes, parent=1, pause=50, inside=lambda parent: None, attributes=None):
        """An outcome is an error class, or None for a success. `inside` adds an attempt's children."""
        key = {"otel_bridge.retry_key": f"call {self.number} {next(self._ids)}"}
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


def random_spans(seed, traces=40, apart_ms=97_000, lost=1):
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
        spans += [each for each in trace.spans() if draw.randrange(30) >= lost]  # Some never arrive.
    return spans


def records_of(spans):
    with Conversion(GraphSettings(), ThrottledLog()) as conversion:
        conversion.add(split(TRACES, request(*spans)))
        return [
            json.loads(line) for lines in map(lines_of, conversion.entries()) for line in lines.splitlines()
        ]


def counted(http, **query):
    """The reply of /v1/retries, once no graph is left to count."""
    while (reply := http.get("/v1/retries", params=query).raise_for_status().json())["uncounted"]:
        pass
    return reply


class _Try:
    def __init__(self, graph, record):
        self.graph, self.record, self.entry, self.path = graph, record, graph.entry(record), record["path"]
        zero = round(datetime.fromisoformat(graph.opening["started_at"]).timestamp() * 1000) * 1000
        self.start = zero + record["started_us"]
        self.end, self.failed = self.start + record["duration_us"], record["status"] == "error"
        self.tokens = sum(
            self.entry.get("usage", {}).get(f"{side}_tokens", 0) for side in ("input", "output")
        )
        said = self.entry["attributes"]
        self.is_tool = (
            record["name"].startswith("execute_tool") or said.get("openinference.span.kind") == "TOOL"
        )
        self.is_tool |= "gen_ai.tool.name" in said or "ai.toolCall.name" in said


def independent_count(graphs, *, joins=True):
    """Totals, and counts by service and name. With `joins`, a work id makes one step across graphs."""
    tries = [_Try(graph, record) for graph in graphs.values() for _, record in sorted(graph.steps.items())]
    at_path, steps = defaultdict(list), defaultdict(list)
    for each in tries:
        at_path[each.graph.id, each.path].append(each)
    for each in tries:
        ancestors = (
            at_path.get((each.graph.id, each.path[:end])) for end in range(len(each.path) - 4, 0, -4)
        )
        above, first = next(filter(None, ancestors), []), at_path[each.graph.id, each.path][0]
        parents = [a for a in above if a.entry["span_id"] == first.entry["parent_span_id"]]
        each.under = (parents or [a for a in above if a.start <= first.start][-1:] or above or [None])[0]
        each.in_work = bool(each.under and (each.under.in_work or each.under.entry.get("work_id")))
        work = joins and not each.in_work and first.entry.get("work_id")
        sharing = {other.graph.id for other in tries if other.entry.get("work_id") == work} if work else ()
        each.step = steps[work if len(sharing) > 1 else (each.graph.id, each.path)]
        each.step.append(each)
    for step in steps.values():
        step.sort(key=lambda each: (each.start, each.record["attempt"]))
        won = min((each.end for each in step if not each.failed), default=-1)
        for each in step:
            each.lost = each.start + 1000 < won <= each.end and (each.failed or each.end > won)

    totals, operations = Counter(), defaultdict(Counter)
    for step in steps.values():
        first, last = _counting(step)[0], _counting(step)[-1]
        row = Counter(steps=1, attempts=len(step), wasted_us=last.start - first.start)
        is_refused = last.entry.get("retry_evidence") == "reask" and last.under and last.under.failed
        if len(step) > 1:
            ending = "pending" if last.entry.get("will_retry") else "gave_up"
            row.update(["retried", ending if last.failed or is_refused else "recovered"])
        for each in step:
            row.update(each.entry.get("usage", {}), failed_attempts=int(each.failed and not each.lost))
            row["hidden_retries"] += each.entry.get("hidden_retries", 0)
            row["wasted_tokens"] += each.tokens and each.tokens * (
                _is_wasted(each) or _tools_failed(each, tries)
            )
        operations[step[0].entry.get("service"), _name(step[0], tries)].update(row)
        totals.update(row)
        totals["wasted_us"] -= row["wasted_us"] if last.under and _is_wasted(last.under) else 0
    return _keyed(totals), {operation: _keyed(row) for operation, row in operations.items()}


def counts_in(report):
    """A report's JSON, in the form that `independent_count` gives."""
    rows = {(row["service"], row["name"]): _keyed(row) for row in report["operations"]}
    return _keyed(report["totals"]), rows


def _keyed(row):
    return {key: row[key] for key in KEYS}


def _counting(step):
    return [each for each in step if not each.lost]


def _is_wasted(attempt):
    return attempt is not _counting(attempt.step)[-1] or bool(attempt.under and _is_wasted(attempt.under))


def _tools_failed(call, tries):
    def caller(tool):
        calls = (
            c for c in tries if c.graph is tool.graph and c.tokens and not c.is_tool and c.start <= tool.start
        )
        beside = [c for c in calls if tool.path[:-4].startswith(c.path[:-4]) and c.path[:-4]]
        return max(beside, key=lambda c: (len(c.path), c.start), default=None)

    tools = [each for each in tries if each.is_tool and each.graph is call.graph and caller(each) is call]
    return all(each.failed for each in tools) and any(len(each.step) > 1 for each in tools)


def _name(attempt, tries):
    name, entry = attempt.record["name"], attempt.entry
    if re.fullmatch("HTTP|(HTTP )?(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS)", name):
        ids = [each.entry["span_id"] for each in attempt.step if each.graph is attempt.graph]
        servers = [
            t for i in ids for t in tries if t.entry["parent_span_id"] == i and t.entry["kind"] == "server"
        ]
        if servers and entry["kind"] != "server":
            return f"{_name(servers[0], tries)} at {servers[0].entry['service']}"
        given = attempt.graph.slot(attempt.record, "input")
        said = (given if isinstance(given, dict) else {}) | entry["attributes"]
        url = urlsplit(
            next(filter(None, map(said.get, ("url.full", "http.url", "url.path", "http.target"))), "")
        )
        host = url.netloc.rpartition("@")[2] or ":".join(
            str(said[k]) for k in ("server.address", "server.port") if k in said
        )
        host = "" if entry["kind"] == "server" else host.removesuffix(":443").removesuffix(":80")
        name = f"{name} {said.get('http.route') or host + (said.get('url.template') or url.path)}".strip()

    def is_id(part):
        digits = sum(map(str.isdigit, part))
        return part.isdigit() or "@" in part or digits >= 3 or (digits and len(part) >= 12)

    first, *parts = name.split("/")
    return "/".join([first, *("{id}" if is_id(part) and " " not in part else part for part in parts)])
