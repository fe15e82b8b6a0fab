"""The retry statistics since the collector's start, as counters that never fall."""

import threading
from collections import Counter, deque
from collections.abc import Callable

from otel_bridge.log import ThrottledLog, printable
from otel_bridge.statistics.operations import OTHER, Operation
from otel_bridge.statistics.sums import OPERATION, STORM, Sums

MAX_OPERATIONS, MAX_OF_A_SERVICE = 5000, 500
MEANINGS = {
    "steps": "Steps",
    "attempts": "Attempts",
    "failed_attempts": "Attempts that failed",
    "retried": "Steps with several attempts",
    "recovered": "Retried steps that got their answer",
    "gave_up": "Retried steps that did not, and promised no further attempt",
    "hidden_retries": "Retries inside one span",
    "wasted_us": "Time from a retried step's first start to its last attempt's start",
    "input_tokens": "Tokens sent to models",
    "output_tokens": "Tokens that models answered with",
    "wasted_tokens": "Tokens in or under an attempt that was followed by another",
    "storms": "Steps under which nested retries multiplied the calls of this operation",
}


class OperationCounts:
    """A late attempt may undo a step's giving up, so that is shown only after `grace` seconds."""

    def __init__(self, log: ThrottledLog, clock: Callable[[], float], grace: float) -> None:
        self._log, self._clock, self._grace = log, clock, grace
        self._lock = threading.Lock()
        self._known: set[Operation] = set()
        self._by_service: Counter[str | None] = Counter()
        self._counts: Counter[tuple[str, Operation]] = Counter()
        self._shown: Counter[tuple[str, Operation]] = Counter()
        self._giving_up: deque[tuple[float, Operation, int]] = deque()

    def add(self, sums: Sums) -> None:
        with self._lock:
            self._release()
            for subject, counts in sums.items():
                if subject.kind == STORM:
                    self._counts["storms", self._bounded(subject.operations[-1])] += int(counts.steps)
                elif subject.kind == OPERATION:
                    operation = self._bounded(subject.operations[0])
                    if counts.gave_up > 0:
                        self._giving_up.append((self._clock() + self._grace, operation, int(counts.gave_up)))
                    for key in MEANINGS:
                        if (number := getattr(counts, key, 0)) and (key != "gave_up" or number < 0):
                            self._counts[key, operation] += number
        for subject, example in sums.examples.items():
            if subject.kind == STORM and sums[subject].steps > 0:
                layers = zip(subject.operations, example.layer_attempts, strict=True)
                named = printable(" > ".join(f"{layer} x{attempts}" for layer, attempts in layers), 2000)
                message = "retry storm: %s made %d calls, as in graph %s"
                self._log.warn(
                    f"storm {self._bounded(subject.operations[-1])}",
                    message,
                    named,
                    example.calls,
                    example.graph_id,
                )

    def shown(self) -> Counter[tuple[str, Operation]]:
        """By key and operation, and without zeros. One that has fallen waits to be passed."""
        with self._lock:
            self._release()
            self._shown |= self._counts
            return self._shown.copy()

    def _release(self) -> None:
        while self._giving_up and self._giving_up[0][0] <= self._clock():
            _, operation, steps = self._giving_up.popleft()
            self._counts["gave_up", operation] += steps

    def _bounded(self, operation: Operation) -> Operation:
        if operation not in self._known:
            if len(self._known) >= MAX_OPERATIONS:
                return OTHER
            if self._by_service[operation.service] >= MAX_OF_A_SERVICE:
                return Operation(operation.service, OTHER.name)
            self._known.add(operation)
            self._by_service[operation.service] += 1
        return operation
