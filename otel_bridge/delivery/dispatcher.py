"""The threads that empty an outbox."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence

from opentelemetry import context

from otel_bridge.backoff import Patience
from otel_bridge.delivery.attribution import send_batch
from otel_bridge.delivery.outbox import EntryInfo, Outbox, Verdict
from otel_bridge.delivery.protocol import SENDER_THREAD, Backend, Unanswered
from otel_bridge.delivery.receipts import EXPECTED_SHAPE
from otel_bridge.delivery.schedule import Schedule
from otel_bridge.delivery.splitting import BatchSplitter
from otel_bridge.log import ThrottledLog
from otel_bridge.settings import DeliverySettings

_ENTRIES_PER_PAGE = 256
_POLL_SECONDS = 0.2


class Dispatcher:
    """Starts no thread before its first `wake`. `start` is that wake, for an outbox that has a backlog."""

    def __init__(
        self,
        outbox: Outbox,
        backend: Backend,
        settings: DeliverySettings,
        log: ThrottledLog,
        *,
        start: bool = True,
        trusts_refusals: bool = False,
    ) -> None:
        self._outbox = outbox
        self._backend = backend
        self._log = log
        self._splitter = BatchSplitter(backend, settings, trusts_refusals)
        self._schedule = Schedule(settings)
        self._max_threads = settings.max_in_flight
        lock = threading.RLock()
        self._work = threading.Condition(lock)
        self._progress = threading.Condition(lock)
        self._threads = 0
        self._sending = 0
        self._stopped = False
        self.successes = 0
        self.failures = 0
        # Why the latest request failed; None if it did not.
        self.trouble: str | None = None
        # With the id of the last entry in its batch.
        self.latest_failure: tuple[Unanswered, int] = Unanswered(""), 0
        self._timed_out_at_successes = -1
        self._has_noted_shape = False
        if start:
            self.wake()

    @property
    def can_send(self) -> bool:
        return self._threads > 0 and not self._stopped

    def wake(self) -> None:
        """Says that the outbox has new entries."""
        if not self._threads:
            self.add_sender()
        with self._work:
            self._work.notify()

    def hurry(self) -> None:
        """Retries now, without waiting out the backoff."""
        with self._work:
            self._schedule.clear_backoff()
            self._work.notify()

    def wait_until(self, done: Callable[[], bool], timeout: float) -> bool:
        """`done` is asked again whenever a request ends. `stop` ends the wait."""
        with self._progress:
            self._progress.wait_for(lambda: self._stopped or done(), max(timeout, 0))
            return done()

    def wait_while_healthy(self, done: Callable[[], bool], deadline: float) -> None:
        """After a failure or a timeout, returns at once until a request succeeds."""
        if self.trouble or self.successes == self._timed_out_at_successes:
            return
        if not self.wait_until(lambda: done() or bool(self.trouble), deadline - time.monotonic()):
            self._timed_out_at_successes = self.successes

    def wait_patiently(self, done: Callable[[], bool], give_up_after: float) -> str | None:
        """Returns None once `done`, or the last failure if nothing succeeded for `give_up_after` seconds."""
        patience, successes = Patience(give_up_after), self.successes
        while not self.wait_until(done, _POLL_SECONDS):
            if self.successes > successes:
                successes = self.successes
                patience.renew()
            # A slow request is not a failure until its own timeout.
            elif (failure := self.trouble) and patience.is_over:
                return failure
        return None

    def drain(self, timeout: float) -> bool:
        """Waits for an empty outbox."""
        return self.wait_until(lambda: not self._outbox.oldest(0, 1), timeout)

    def stop(self) -> None:
        """A request in flight is left behind; its entries stay in the outbox."""
        with self._work:
            self._stopped = True
            self._work.notify_all()
            self._progress.notify_all()
            if not self._sending:
                self._backend.close()

    def add_sender(self) -> None:
        """Starts a thread, unless one is idle or there are `max_in_flight`."""
        with self._work:
            if self._stopped or not self._sending == self._threads < self._max_threads:
                return
            try:
                name = f"{SENDER_THREAD}-{self._threads}"
                threading.Thread(target=self._run, name=name, daemon=True).start()
                self._threads += 1
                return
            except RuntimeError as error:
                message = f"cannot start a thread to send records: {error}"
        if not self._threads:
            self.trouble = message
        # Python 3.12 starts no thread at exit. That is no fault while another can send.
        if not self._threads or threading.main_thread().is_alive():
            self._log.warn("thread", "%s", message)

    def _run(self) -> None:
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        while batch := self._next_batch():
            try:
                self.add_sender()
                verdict = self._deliver(batch)
                self._report(verdict)
                with self._work:
                    if not self._stopped:
                        self._outbox.acknowledge(batch, verdict)
                    self._succeeded(batch)
            except Unanswered as failure:
                self._failed(batch, failure)
            except Exception as error:
                self._failed(batch, Unanswered(f"{type(error).__name__}: {error}", may_be_content=True))

    def _next_batch(self) -> list[EntryInfo]:
        while True:
            try:
                with self._work:
                    now = time.monotonic()
                    if self._stopped:
                        return []
                    if batch := self._claim(now):
                        return batch
                    wake_at = self._schedule.next_change(now)
                    self._work.wait(None if wake_at is None else wake_at - now)
            except Exception as error:
                self._log.warn("outbox", "cannot read the outbox: %s", error)
                time.sleep(1)

    def _claim(self, now: float) -> list[EntryInfo]:
        if not self._schedule.may_send(now):
            return []
        batch = self._schedule.claim(self._pending(), now, self._splitter.max_bytes)
        if batch:
            self._sending += 1
            if self._outbox.oldest(batch[-1].id, 1):
                self._work.notify()
        return batch

    def _pending(self) -> Iterator[EntryInfo]:
        after = 0
        while page := self._outbox.oldest(after, _ENTRIES_PER_PAGE):
            yield from page
            after = page[-1].id

    def _deliver(self, batch: Sequence[EntryInfo]) -> Verdict:
        if not any(info.records for info in batch):
            return Verdict()
        self._backend.check_version()
        return send_batch(batch, self._outbox, self._splitter)

    def _report(self, verdict: Verdict) -> None:
        """Never under the lock: the app's logging handler may be ending a span, and waiting for it."""
        if (reply := self._backend.unfamiliar_reply) and not self._has_noted_shape:
            self._has_noted_shape = True
            self._log.warn(
                "shape",
                "%s replies in an unfamiliar shape: %s. We expect %s, and count records as accepted "
                "unless a reply reports a rejection or an error",
                self._backend.name,
                reply,
                EXPECTED_SHAPE,
            )
        if verdict.named:
            first = verdict.named[0]
            self._log.warn("rejected", "the backend rejected a record: %s: %s", first.code, first.message)
        if verdict.total:
            self._log.tally("%d records lost: the backend rejected them", verdict.total)
        if unplaced := verdict.total - verdict.by_entry().total():
            self._log.tally("%d rejected records are in no records_lost: their graph is not known", unplaced)
        if self._schedule.failures:
            self._log.info("delivering", "%s is taking records again", self._backend.name)

    def _succeeded(self, batch: Sequence[EntryInfo]) -> None:
        self._schedule.succeeded(batch, time.monotonic())
        self._sending -= 1
        self.successes += 1
        self.trouble = None
        self._progress.notify_all()

    def _failed(self, batch: Sequence[EntryInfo], failure: Unanswered) -> None:
        if not self._stopped:
            topic = f"delivery {failure.status or type(failure.__cause__).__name__}"
            self._log.warn(topic, "records are waiting for %s: %s", self._backend.name, failure)
        with self._work:
            self._schedule.failed(batch, failure, time.monotonic())
            self._sending -= 1
            self.failures += 1
            self.trouble, self.latest_failure = str(failure), (failure, batch[-1].id)
            self._progress.notify_all()
