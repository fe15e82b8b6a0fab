"""Counts by subject: an operation, a possible finding, or the whole."""

from typing import NamedTuple

import msgspec

from otel_bridge.statistics.operations import Operation

TOTALS, OPERATION, UNPRICED = "totals", "operation", "unpriced"
FINDINGS = STORM, FUTILE, NO_BACKOFF, EXCESS = "storm", "futile", "no_backoff", "excess_attempts"


class Counts(msgspec.Struct, array_like=True, gc=False):
    """The names are public, but for the last two. Sampling and money give fractions."""

    steps: float = 0
    attempts: float = 0
    failed_attempts: float = 0
    retried: float = 0
    recovered: float = 0
    gave_up: float = 0
    pending: float = 0
    hidden_retries: float = 0
    wasted_us: float = 0
    input_tokens: float = 0
    output_tokens: float = 0
    wasted_tokens: float = 0
    cost_usd: float = 0
    wasted_usd: float = 0
    unpriced_tokens: float = 0
    graphs: float = 0
    sampled_graphs: float = 0

    def add(self, other: "Counts", sign: int = 1) -> None:
        for name, theirs in zip(self.__struct_fields__, msgspec.structs.astuple(other), strict=True):
            if theirs:
                setattr(self, name, getattr(self, name) + sign * theirs)


class Subject(NamedTuple):
    kind: str
    # One, or a storm's layers.
    operations: tuple[Operation, ...] = ()
    # An error class, a number of attempts, or a model.
    detail: str = ""


WHOLE = Subject(TOTALS)


class Example(NamedTuple):
    """A step that shows a subject's waste. The greatest are the best."""

    calls: int
    wasted_us: float
    graph_id: str
    path: str
    layer_attempts: tuple[int, ...] = ()


class Sums(dict[Subject, Counts]):
    """`WHOLE` has only the graphs, and takes back the time of retries inside a wasted attempt."""

    def __init__(self) -> None:
        self.examples: dict[Subject, Example] = {}

    def __missing__(self, subject: Subject) -> Counts:
        return self.setdefault(subject, Counts())

    def add(self, other: "Sums", sign: int = 1) -> None:
        for subject, counts in other.items():
            self[subject].add(counts, sign)
        for subject, example in other.examples.items() if sign > 0 else ():
            self.offer(subject, example)

    def offer(self, subject: Subject, example: Example) -> None:
        if subject not in self.examples or example[:2] > self.examples[subject][:2]:
            self.examples[subject] = example

    def totals(self) -> Counts:
        totals = msgspec.structs.replace(self.get(WHOLE) or Counts())
        for subject, counts in self.items():
            if subject.kind == OPERATION:
                totals.add(counts)
        return totals
