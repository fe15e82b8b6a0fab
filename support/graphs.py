"""Reads records back as graphs, and fails on any that overwrites another."""

import base64
import hashlib
import json


class Graph:
    def __init__(self, graph_id):
        self.id = graph_id
        self.opening = self.closing = None
        self.steps, self.opened, self.values = {}, {}, {}

    def add(self, record):
        if record["kind"] == "value":
            text = record["value"]
            retained = base64.b64decode(text) if record["encoding"] == "base64" else text.encode()
            assert hashlib.sha256(retained).hexdigest() == record["content_id"]
            self.values[record["content_id"]] = retained
        elif record["kind"] in ("step", "step-open"):
            attempts = self.steps if record["kind"] == "step" else self.opened
            assert attempts.setdefault((record["path"], record["attempt"]), record) == record
        else:
            side = "opening" if record["kind"] == "trace-open" else "closing"
            assert getattr(self, side) in (None, record)
            setattr(self, side, record)

    @property
    def lost(self):
        return self.closing["records_lost"]

    def slot(self, step, name):
        """`step` is a record, or the name of the one step so named."""
        step = self.step(step) if isinstance(step, str) else step
        if name not in step["slots"]:
            return None
        handle = step["slots"][name]
        retained = self.values[handle["content_id"]]
        return {"json": json.loads, "text": bytes.decode, "base64": bytes}[handle["encoding"]](retained)

    def entry(self, step):
        return self.slot(step, "logs")[0]

    def step(self, name):
        [found] = [step for step in self.steps.values() if step["name"] == name]
        return found

    def by_span_id(self):
        return {self.entry(step)["span_id"]: step for step in self.steps.values()}

    def outline(self):
        """A line an attempt, depth first: `0.1 name`, with `#2` for an attempt above 0 and `…` if open."""
        lines = []
        for (path, attempt), record in sorted((self.opened | self.steps).items()):
            ordinals = ".".join(str(int(path[i : i + 4], 16)) for i in range(0, len(path), 4))
            marks = (f" #{attempt}" if attempt else "") + (" …" if record["kind"] == "step-open" else "")
            lines.append(f"{ordinals} {record['name']}{marks}")
        return lines


def graphs_of(records):
    """`records` is a list of them, or lines of JSON."""
    if isinstance(records, bytes):
        records = map(json.loads, records.splitlines())
    graphs = {}
    for record in records:
        graphs.setdefault(record["trace_id"], Graph(record["trace_id"])).add(record)
    return graphs


def only_graph(records):
    [graph] = graphs_of(records).values()
    return graph
