"""The collector's core: takes requests into the store, places what is due, and has it delivered."""

import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from collector.otlp.intake import Intake, TooLarge
from collector.settings import StoreSettings
from collector.storage.admission import Admission, Receipt, Rider, stored_size
from collector.storage.clock import WaitClock
from collector.storage.outbox import StoredOutbox
from collector.storage.placer import Placer
from collector.storage.rejected import MAX_FILE_BYTES, RejectedFile
from collector.storage.room import Room, usable_bound
from collector.storage.store import Store
from otel_bridge.assembly.assembler import END_OF_TIME, Assembler
from otel_bridge.books import Books
from otel_bridge.delivery.dispatcher import Dispatcher
from otel_bridge.delivery.protocol import Backend
from otel_bridge.errors import BridgeError
from otel_bridge.notices import QUIET_SECONDS, Notices, logger
from otel_bridge.settings import DeliverySettings, GraphSettings, WaitSettings

_TICK_SECONDS = 0.25
_TIDY_SECONDS = 2.0
_BEHIND_SECONDS = 1.0
# Senders back off while we are away. Waits stand still for this many times `settle` afterwards.
_GRACE = 3
STOPPING = "the collector is stopping"

_Request = tuple[Intake, Future[Receipt]]


class Busy(BridgeError):
    """The request was not taken, and should be sent again."""


class Options(NamedTuple):
    graph: GraphSettings
    waits: WaitSettings
    delivery: DeliverySettings
    store: StoreSettings


class Engine:
    """One thread, begun by `start`, does all admitting and placing. Requests that wait share a commit."""

    def __init__(
        self,
        directory: Path,
        options: Options,
        backend: Backend,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self._options = options
        self._monotonic = monotonic
        self.notices = Notices(monotonic)
        bound = usable_bound(directory, options.store.max_disk)
        self.store = Store(directory, bound)
        kept = RejectedFile(directory, min(MAX_FILE_BYTES, bound // 64), self.notices)
        self.outbox = StoredOutbox(self.store, kept)
        self.room = Room(self.store)
        self.clock = WaitClock(self.store.clock, monotonic)
        self._admission = Admission(self.store, replace(options.store, max_disk=bound), options.waits.settle)
        assembler = Assembler(options.graph, options.waits)
        self._placer = Placer(self.store, assembler, self.outbox.add, self.notices)
        # Taking a batch out of the outbox can write as much to the log as the batch holds.
        batch_bytes = min(options.delivery.max_batch_bytes, bound // 32)
        delivery = replace(options.delivery, max_batch_bytes=batch_bytes)
        self.dispatcher = Dispatcher(self.outbox, backend, delivery, self.notices)
        # Why requests are being refused; None while they are taken.
        self.refusal: str | None = None
        self._refused_bytes = 0
        self._requests: deque[_Request] = deque()
        self._wake = threading.Event()
        self._submitting = threading.Lock()
        self._working = threading.Lock()
        self._turnstile = threading.Lock()
        self._stopping = False
        self._has_greeted = False
        self._tidy_at = self._quiet_until = monotonic()
        self._thread = threading.Thread(target=self._run, name="otel-bridge-engine", daemon=True)
        self._resume_waits()

    def start(self) -> None:
        self._resume_waits()
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def submit(self, intake: Intake) -> Future[Receipt]:
        """The future ends once the request is on disk, or with `Busy` or `TooLarge`."""
        future: Future[Receipt] = Future()
        if stored_size(intake) > (limit := self.room.largest_request):
            future.set_exception(
                TooLarge(f"the request takes more than {limit:,} bytes, the most that max-disk allows")
            )
            return future
        with self._submitting:
            if self._stopping or self.refusal:
                future.set_exception(Busy(STOPPING if self._stopping else self.refusal))
            else:
                self._requests.append((intake, future))
                self._wake.set()
        return future

    @contextmanager
    def between_rounds(self, incoming: int = 0) -> Iterator[None]:
        """Keeps the engine's thread out. Raises `Busy` if there is no room for `incoming` more bytes."""
        # Whoever waits holds the turnstile, so that turns alternate.
        with self._turnstile:
            self._working.acquire()
        try:
            if incoming and (lack := STOPPING if self._stopping else self.refusal or self._lack(incoming)):
                if not self._stopping:
                    self._refuse(lack, incoming)
                raise Busy(lack)
            yield
        finally:
            self._working.release()

    def admit(self, intakes: Sequence[Intake], books: Books, rider: Rider | None = None) -> list[Receipt]:
        """In a round or `between_rounds`, for what there is room for."""
        self.store.clock = self.clock.now()
        return self._admission.admit(intakes, self.store.clock, books, rider)

    def note_admitted(self, books: Books) -> None:
        self.room.measure()
        books.report_losses(self.notices)
        if not self._has_greeted and books["spans.waiting"]:
            self._greet()

    def is_behind(self) -> bool:
        """Whether traces have been due for a while and are not placed yet."""
        due = self._placer.next_due()
        return due is not None and due < self.clock.now() - _BEHIND_SECONDS

    def step(self) -> bool:
        """One round of work. Says whether more is ready."""
        with self.between_rounds():
            return self._round()

    def _round(self) -> bool:
        requests = self._next_requests()
        try:
            if requests:
                self._admit(requests)
            return (not self._stopping and self._advance()) or bool(self._requests)
        except Exception as error:
            is_storage = isinstance(error, sqlite3.Error | OSError)
            self.notices.warn("store", "cannot write to the store: %s", error, exc_info=not is_storage)
            self._refuse(f"the store cannot be written: {error}", 0)
            return bool(self._requests)
        finally:
            for _, future in requests:
                if not future.done():
                    future.set_exception(Busy(self.refusal))

    def stop_intake(self) -> None:
        """Returns when every request has its answer, and the engine's thread has ended."""
        with self._submitting:
            self._stopping = True
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join()
        while self.step():
            pass

    def place_everything(self, wait_until: Callable[[Callable[[], bool]], None]) -> None:
        """After `stop_intake`: ends every wait, no faster than delivery makes room."""

        def has_room() -> bool:
            self.room.measure()
            return self.room.allows_placing

        wait_until(has_room)
        for _ in self._placer.place_all():
            self.dispatcher.wake()
            wait_until(has_room)

    def stop(self) -> None:
        """Gives delivery a bounded time, and leaves the rest on disk."""
        self.stop_intake()
        self.dispatcher.hurry()
        self.dispatcher.drain(self._options.delivery.shutdown_timeout)
        self.dispatcher.stop()
        self.notices.flush(everything=True)
        books = self.store.books
        if books["spans.waiting"] or books["records.waiting"]:
            waiting = books["spans.waiting"], books["records.waiting"]
            logger.info("%d spans and %d records stay on disk for the next start", *waiting)
        self.store.close()

    def _run(self) -> None:
        while not self._stopping:
            self._wake.clear()
            if not self.step():
                self._wake.wait(_TICK_SECONDS)

    def _next_requests(self) -> list[_Request]:
        requests: list[_Request] = []
        size = 0
        while self._requests:
            size += stored_size(self._requests[0][0])
            if requests and size > self.room.largest_commit:
                break
            requests.append(self._requests.popleft())
        return requests

    def _admit(self, requests: Sequence[_Request]) -> None:
        taken: list[_Request] = []
        incoming = 0
        for request in requests:
            size = stored_size(request[0])
            if lack := self.refusal or self._lack(incoming + size):
                self._refuse(lack, size)
                request[1].set_exception(Busy(lack))
            else:
                taken.append(request)
                incoming += size
        if not taken:
            return
        books = Books()
        receipts = self.admit([intake for intake, _ in taken], books)
        for (_, future), receipt in zip(taken, receipts, strict=True):
            future.set_result(receipt)
        self.note_admitted(books)

    def _lack(self, incoming: int) -> str | None:
        """Closed traces are forgotten before any request is refused."""
        while lack := self.room.lack(incoming, is_refusing=bool(self.refusal)):
            if not self._placer.forget(END_OF_TIME):
                break
            self.room.measure()
        return lack

    def _advance(self) -> bool:
        now = self.store.clock = self.clock.now()
        if self.refusal or self._monotonic() >= self._tidy_at:
            self._tidy(now)
        if not self.room.allows_placing:
            self.room.measure()
            return False
        if early := self.room.needs_early_placing(self.refusal):
            self.notices.warn("early", "waiting spans fill the room, so some are placed before their time")
        if not self._placer.place_due(now, early=early):
            return False
        self.dispatcher.wake()
        while self.room.ledger_is_too_large and self._placer.forget(END_OF_TIME):
            pass
        self.room.measure()
        return True

    def _tidy(self, now: float) -> None:
        has_more = self._placer.forget(now)
        if self.refusal or self._monotonic() >= self._tidy_at + _TIDY_SECONDS or not has_more:
            self._tidy_at = self._monotonic() + _TIDY_SECONDS
            self.room.give_back()
            self.notices.flush()
        self.room.measure()
        if not self.refusal:
            if self.store.books["spans.waiting"]:
                self._save_clock()
        elif lack := self._lack(self._refused_bytes):
            self.refusal = lack
        else:
            self._resume_intake()

    def _resume_intake(self) -> None:
        self._save_clock()  # It also proves that the store can be written.
        if self._monotonic() >= self._quiet_until:
            self._quiet_until = self._monotonic() + QUIET_SECONDS
            logger.info("taking requests again")
        self.refusal = None
        self.clock.pause(_GRACE * self._options.waits.settle)

    def _save_clock(self) -> None:
        with self.store.transaction(Books()):
            pass

    def _refuse(self, reason: str, size: int) -> None:
        if not self.refusal:
            self.notices.warn(reason, "asking senders to retry: %s", reason)
            self._refused_bytes = size
        self.refusal = reason
        self.clock.pause()

    def _resume_waits(self) -> None:
        # Only a store that was never used has no senders that may be backing off.
        books = self.store.books
        was_used = books["spans.received"] or books["logs.received"]
        self.clock.pause(_GRACE * self._options.waits.settle if was_used else 0)

    def _greet(self) -> None:
        self._has_greeted = True
        waits = self._options.waits
        until = time.localtime(time.time() + self.clock.paused_for() + waits.settle)
        logger.info(
            "%d spans wait for the rest of their traces: whole traces go out at %s, after %g s of silence; "
            "those with a parent missing wait up to %g s",
            self.store.books["spans.waiting"],
            time.strftime("%H:%M:%S", until),
            waits.settle,
            waits.max_wait,
        )
