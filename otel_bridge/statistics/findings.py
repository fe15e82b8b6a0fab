"""Storms, futile retries and retries without backoff. Each graph gives evidence, and the sum decides."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec

from otel_bridge.records.canonical import well_formed
from otel_bridge.statistics.attempts import PlacedAttempt, PlacedStep, steps_of
from otel_bridge.statistics.operations import Operation
from otel_bridge.statistics.storms import storms_of

KINDS = STORM, FUTILE, NO_BACKOFF = "storm", "futile", "no_backoff"
EXAMPLES = 3
_SHORTEST_BACKOFF_US = 10_000
# Fewer retries than these show nothing.
_LEAST_RETRIES = {STORM: 1, FUTILE: 3, NO_BACKOFF: 2}
_MAX_CLASS_CHARACTERS = 200


class Subject(NamedTuple):
    """What a finding would be about."""

    kind: str
    # One, or a storm's layers.
    operations: tuple[Operation, ...]
    error_class: str = ""


class Tally(msgspec.Struct, gc=False):
    # Steps that show the fault, and their retries and wasted time.
    steps: float = 0
    retries: float = 0
    wasted_us: float = 0
    # Steps that speak against it: they recovered, or they paused.
    steps_against: float = 0

    def add(self, other: "Tally") -> None:
        self.steps += other.steps
        self.retries += other.retries
        self.wasted_us += other.wasted_us
        self.steps_against += other.steps_against


class GraphTally(Tally):
    """One graph's, for one subject. A storm's has the calls and the attempts by layer of its worst case."""

    calls: int = 0
    layer_attempts: tuple[int, ...] = ()


class Example(NamedTuple):
    """The greatest are the best."""

    calls: int
    wasted_us: float
    graph_id: str
    layer_attempts: tuple[int, ...]


def evidence_of(attempts: Sequence[PlacedAttempt]) -> dict[Subject, GraphTally]:
    """`attempts` are one graph's."""
    if not any(attempt.number for attempt in attempts):
        return {}
    steps = steps_of(attempts)
    found: dict[Subject, GraphTally] = {}
    for step in steps:
        if step.is_retried:
            for subject, tally in (*_futility(step), *_backoff(step)):
                found.setdefault(subject, GraphTally()).add(tally)
    for storm in storms_of(steps):
        evidence = found.setdefault(Subject(STORM, storm.layers), GraphTally())
        evidence.add(_showing(storm.outermost, len(storm.outermost.attempts) - 1))
        if storm.calls > evidence.calls:
            evidence.calls, evidence.layer_attempts = storm.calls, storm.layer_attempts
    return found


def _futility(step: PlacedStep) -> Iterator[tuple[Subject, Tally]]:
    by_class: dict[str, Tally] = {}
    for attempt, following in pairwise(step.attempts):
        if attempt.failed:
            error_class = well_formed((attempt.error_class or "")[:_MAX_CLASS_CHARACTERS])
            wasted_us = max(0, following.started_us - attempt.started_us)
            by_class.setdefault(error_class, Tally(steps=1)).add(Tally(0, 1, wasted_us))
    for error_class, tally in by_class.items():
        subject = Subject(FUTILE, (step.operation,), error_class)
        yield subject, tally if step.attempts[-1].failed else Tally(steps_against=1)


def _backoff(step: PlacedStep) -> Iterator[tuple[Subject, Tally]]:
    if not step.attempts[1].failed:
        return  # One quick retry that works needs no pause.
    # Nor does a failover need one, and a hedged attempt starts before the other has failed.
    pauses = [
        pause
        for attempt, following in pairwise(step.attempts)
        if attempt.failed
        and attempt.operation == following.operation
        and (pause := following.started_us - attempt.started_us - attempt.duration_us) >= 0
    ]
    if pauses:
        paused = max(pauses) >= _SHORTEST_BACKOFF_US
        subject = Subject(NO_BACKOFF, (step.operation,))
        yield subject, Tally(steps_against=1) if paused else _showing(step, len(pauses))


def _showing(step: PlacedStep, retries: int) -> Tally:
    return Tally(steps=1, retries=retries, wasted_us=step.wasted_us)


class Findings:
    """Sums the evidence of graphs, for a bounded number of subjects."""

    def __init__(self, max_subjects: int) -> None:
        self.tallies: dict[Subject, Tally] = {}
        self.examples: dict[Subject, list[Example]] = {}
        self.is_full = False
        self._max_subjects = max_subjects

    def add(self, graph_id: str, attempts: Sequence[PlacedAttempt]) -> None:
        for subject, evidence in evidence_of(attempts).items():
            if subject not in self.tallies and len(self.tallies) >= self._max_subjects:
                self.is_full = True
                continue
            self.tallies.setdefault(subject, Tally()).add(evidence)
            if evidence.steps:
                example = Example(evidence.calls, evidence.wasted_us, graph_id, evidence.layer_attempts)
                best = sorted({example, *self.examples.get(subject, ())}, reverse=True)
                self.examples[subject] = best[:EXAMPLES]


def holds(subject: Subject, tally: Tally) -> bool:
    tolerated = 0 if subject.kind == FUTILE else tally.steps
    return tally.retries >= _LEAST_RETRIES[subject.kind] and tally.steps_against <= tolerated


def concluded(tallies: dict[Subject, Tally]) -> list[Subject]:
    """The subjects that are findings: by kind, and then by time wasted."""

    def rank(subject: Subject) -> tuple[int, int, bytes]:
        return KINDS.index(subject.kind), -round(tallies[subject].wasted_us), msgspec.json.encode(subject)

    return sorted((subject for subject, tally in tallies.items() if holds(subject, tally)), key=rank)


def described(subject: Subject, tally: Tally, examples: Sequence[Example]) -> dict[str, Any]:
    """A finding as JSON. A storm's operation is its innermost."""
    operation, worst, steps = subject.operations[-1], examples[0], round(tally.steps)
    of_steps = "1 step" if steps == 1 else f"{steps:,} steps"
    retries = f"({round(tally.retries):,} retries of {of_steps})"
    own: dict[str, Any] = {}
    if subject.kind == STORM:
        layers = list(zip(subject.operations, worst.layer_attempts, strict=True))
        own = {"calls": worst.calls, "layers": [layer._asdict() | {"attempts": n} for layer, n in layers]}
        named = " > ".join(f"{_named(layer)} x{attempts}" for layer, attempts in layers)
        seen = {1: "once", 2: "twice"}.get(steps, f"{steps:,} times")
        text = f"Storm: nested retries made up to {worst.calls:,} calls, seen {seen}. The layers are {named}."
    elif subject.kind == FUTILE:
        own = {"error_class": subject.error_class}
        text = f'Futile retries: {_named(operation)} never recovered from "{subject.error_class}" {retries}.'
    else:
        within = f"within {_SHORTEST_BACKOFF_US // 1000} ms of failing"
        text = f"No backoff: {_named(operation)} tries again {within} {retries}."
    shared = {"kind": subject.kind, "text": text, "steps": steps, "wasted_us": round(tally.wasted_us)}
    return shared | operation._asdict() | own | {"examples": [example.graph_id for example in examples]}


def _named(operation: Operation) -> str:
    return f"{operation.name} [{operation.service}]" if operation.service else operation.name
