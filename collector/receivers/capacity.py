"""Bounds the requests under way, in number and in bytes, over gRPC and HTTP together."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from collector.pipeline.backpressure import Busy
from collector.receivers.settings import ReceiverSettings
from collector.storage.locks import FairLock

_LEAST_BYTES = 32 << 20
# A message takes at least this many times more memory once it is being decoded than while it is read.
_DECODING_FACTOR = 4
_NO_ROOM = "too many large requests are under way"


class Overloaded(Busy):
    """The request was refused because of the others under way."""


class Capacity:
    def __init__(self, settings: ReceiverSettings, tenants: int = 1) -> None:
        self.max_requests = tenants * settings.max_concurrent_requests
        self.max_bytes = max(2 * settings.max_request, _LEAST_BYTES)
        self.bytes_per_unread = settings.max_request // _DECODING_FACTOR
        # Guards the counts, and is notified when bytes are given back.
        self.changed = threading.Condition()
        # Those who wait for room to read do so in order, or a flood could starve one of them.
        self.line = FairLock()
        self.requests = 0
        self.held_bytes = 0
        self.unread_bytes = 0

    @contextmanager
    def reserve(self) -> Iterator["Reservation"]:
        with self.changed:
            if self.requests >= self.max_requests:
                raise Overloaded(f"more than {self.max_requests} requests are under way")
            self.requests += 1
        reservation = Reservation(self)
        try:
            yield reservation
        finally:
            with self.changed:
                self.requests -= 1
                self.held_bytes -= reservation.held_bytes
                self.changed.notify_all()


class Reservation:
    """The memory that one request holds."""

    def __init__(self, capacity: Capacity) -> None:
        self._capacity = capacity
        self.held_bytes = 0

    def hold(self, size: int, wait: float = 0) -> None:
        """Unread messages are left out of the sum, so that senders who stall cannot starve the rest."""
        capacity = self._capacity

        def fits() -> bool:
            return capacity.held_bytes + size <= capacity.max_bytes or capacity.held_bytes == self.held_bytes

        with capacity.changed:
            if not capacity.changed.wait_for(fits, wait):
                raise Overloaded(_NO_ROOM)
            capacity.held_bytes += size
            self.held_bytes += size

    @contextmanager
    def unread_message(self, wait: float) -> Iterator[None]:
        """Room to read the largest message, for gRPC, which tells us a size only once it has read it all."""
        capacity, size = self._capacity, self._capacity.bytes_per_unread

        def fits() -> bool:
            return capacity.held_bytes + capacity.unread_bytes + size <= capacity.max_bytes

        deadline = time.monotonic() + wait
        with capacity.line, capacity.changed:
            if not capacity.changed.wait_for(fits, deadline - time.monotonic()):
                raise Overloaded(_NO_ROOM)
            capacity.unread_bytes += size
        try:
            yield
        finally:
            with capacity.changed:
                capacity.unread_bytes -= size
                capacity.changed.notify_all()
