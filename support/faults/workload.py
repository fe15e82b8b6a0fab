"""Seeded traces, cut into requests, with what their graphs must show.

Nothing here races the short `settle` wait, so every run that loses nothing gives the same records:
a trace is whole when its root arrives, but for a last leaf, which gets the same path early or late.
"""

import random
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from collector.otlp.requests import LOG_RECORDS, TRACES, Signal
from support import otlp
from support.mixed_traces import is_in_share

_SPANS_PER_ROUND = 250
_ROOT = 1


class Request(NamedTuple):
    signal: Signal
    body: bytes


class Expected(NamedTuple):
    parent: int
    attempt: int
    log_records: int


@dataclass
class Workload:
    # A round is the requests of a few traces, which one sender sends in order.
    rounds: list[list[Request]] = field(default_factory=list)
    # By trace and span number. The parent is 0 on a graph's root, and on a child of a missing span.
    spans: dict[tuple[int, int], Expected] = field(default_factory=dict)
    missing_parents: dict[int, int] = field(default_factory=dict)
    # The spans of traces that sampling drops, which are in none of the above.
    dropped: int = 0


class _Round:
    def __init__(self) -> None:
        self.early_logs: list[Any] = []
        self.children: tuple[list[Any], list[Any]] = [], []
        self.late_logs: list[Any] = []
        self.roots: list[Any] = []
        self.stragglers: list[Any] = []

    def requests(self) -> list[Request]:
        parts = self.early_logs, *self.children, self.late_logs, self.roots, self.stragglers
        signals = LOG_RECORDS, TRACES, TRACES, LOG_RECORDS, TRACES, TRACES
        return [Request(s, otlp.request(*part)) for s, part in zip(signals, parts, strict=True) if part]


def build(seed: int, spans: int, sample_rate: float = 1) -> Workload:
    chance, workload = random.Random(seed), Workload()
    while len(workload.spans) + workload.dropped < spans:
        batch, until = _Round(), len(workload.spans) + _SPANS_PER_ROUND
        while len(workload.spans) < until:
            _Trace(chance, workload, batch).write(sample_rate)
        for part in batch.children:
            chance.shuffle(part)
        workload.rounds.append(batch.requests())
    return workload


class _Trace:
    def __init__(self, chance: random.Random, workload: Workload, batch: _Round) -> None:
        self._chance = chance
        self._workload = workload
        self._batch = batch
        self._id = chance.getrandbits(127) + 1
        self._last = _ROOT
        self._spans: dict[tuple[int, int], Expected] = {}
        self._has_retries = False

    def write(self, sample_rate: float) -> None:
        chance, parents = self._chance, [_ROOT]
        for _ in range(chance.randint(3, 28)):
            parent = chance.choice(parents)
            if chance.random() < 0.08:
                self._add_retries(parent)
            else:
                parents.append(self._add_child(parent, parent, {"item": chance.randbytes(12).hex()}))
        kind = chance.choices(("plain", "gap", "straggler", "remote"), (70, 10, 10, 10))[0]
        if kind == "gap":
            self._add_child(10_000, 0, {"orphan": True})
        if kind == "straggler":
            self._batch.stragglers.append(self._span(self._last + 1, _ROOT, Expected(_ROOT, 0, 0)))
        remote = {"flags": otlp.REMOTE_PARENT} if kind == "remote" else {}
        root = self._span(_ROOT, 20_000 if remote else 0, Expected(0, 0, 0), end=5000, **remote)
        self._batch.roots.append(root)
        if kind == "gap" or self._has_retries or is_in_share(self._id, sample_rate):
            self._workload.missing_parents[self._id] = int(kind == "gap")
            self._workload.spans |= self._spans
        else:
            self._workload.dropped += len(self._spans)

    def _add_retries(self, parent: int) -> None:
        self._has_retries = True
        url, attempts = f"https://stock.test/items/{self._last}", self._chance.randint(2, 4)
        for attempt in range(attempts):
            failed = attempt < attempts - 1
            attributes: dict[str, Any] = {"http.request.method": "GET", "url.full": url}
            attributes["http.response.status_code"] = 503 if failed else 200
            if attempt:
                attributes["http.request.resend_count"] = attempt
            self._add_child(parent, parent, attributes, attempt, name="GET", failed=failed)

    def _add_child(
        self, parent: int, shown_parent: int, attributes: dict[str, Any], attempt: int = 0, **fields: Any
    ) -> int:
        chance, batch = self._chance, self._batch
        number = self._last = self._last + 1
        log_records = chance.choices((0, 1, 2), (90, 7, 3))[0]
        for line in range(log_records):
            record = otlp.log(number, f"line {line}", 10 * number + line, trace=self._id)
            chance.choice((batch.early_logs, batch.late_logs)).append(record)
        expected = Expected(shown_parent, attempt, log_records)
        span = self._span(number, parent, expected, attributes=attributes, **fields)
        chance.choice(batch.children).append(span)
        return number

    def _span(self, number: int, parent: int, expected: Expected, **fields: Any) -> Any:
        self._spans[self._id, number] = expected
        return otlp.span(number, parent, trace=self._id, **fields)
