"""Counts what a tenant could not take of a request that could not be refused, for other tenants' sake."""

import threading
from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from collector.otlp.requests import TRACES, ParsedRequest
from collector.storage.store import StoreCounters
from otel_bridge.counters import Reason

# The store is full, so these are kept in memory. The loss of older traces is only in the counters.
_MOST_TRACES = 50_000


class Dropped:
    """Any thread may add. The engine moves the counts to the store."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.counters = StoreCounters()
        # By trace id: the spans that its graph has yet to be told of.
        self._spans: OrderedDict[bytes, int] = OrderedDict()
        self._fresh: set[bytes] = set()
        # The traces that the transaction under way is to tell, and of how many spans it has told each.
        self.telling: Counter[bytes] = Counter()

    def __bool__(self) -> bool:
        return bool(self.counters.spans.received or self.counters.logs.received)

    def add(self, request: ParsedRequest, reason: Reason) -> None:
        with self._lock:
            items = request.signal.counters(self.counters)
            items.received += request.received
            items.leave_out(reason, request.received)
            for trace_id, groups in request.by_trace.items() if request.signal is TRACES else ():
                self._spans[trace_id] = self._spans.pop(trace_id, 0) + sum(len(each.items) for each in groups)
                self._fresh.add(trace_id)
            while len(self._spans) > _MOST_TRACES:
                self._fresh.discard(self._spans.popitem(last=False)[0])

    @contextmanager
    def taken(self) -> Iterator[StoreCounters]:
        """Around a transaction: the counts since the last. If it fails, all that it took is put back."""
        with self._lock:
            counters, self.telling = self.counters, Counter(dict.fromkeys(self._fresh, 0))
            self.counters, self._fresh = StoreCounters(), set()
        try:
            yield counters
        except Exception:
            with self._lock:
                self.counters.update(counters)
                for trace_id, spans in self.telling.items():
                    self._spans[trace_id] = self._spans.get(trace_id, 0) + spans
                    self._fresh.add(trace_id)
            raise

    def take_spans(self, trace_id: bytes) -> int:
        if trace_id not in self._spans:
            return 0
        with self._lock:
            self.telling[trace_id] += (spans := self._spans.pop(trace_id, 0))
        return spans
