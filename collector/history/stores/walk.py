"""Walks stores from the oldest time to the newest, and fetches each trace once."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

import msgspec
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from collector.history.formats.zipkin import FragmentCounters
from collector.history.reading import read_reply
from collector.history.selection import SECOND, Selection, format_time, parse_time
from collector.history.stores.api import Page, StoreApi, Window
from collector.history.stores.client import MAX_IN_FLIGHT, Failed, Unavailable
from collector.history.stores.listings import Listed, Listing
from collector.history.stores.windows import Cursor, Limits, Searched
from collector.otlp.requests import TRACES, Group, ParsedRequest
from collector.threads import map_in_threads

# None of the stores is older.
EARLIEST = parse_time("2012-01-01")
# A store may find a trace only by its root, which clock skew can put after the trace's start, or by a span
# of the wanted service. So the search goes on past `until`.
_PAST_UNTIL, _PAST_UNTIL_FOR_A_SERVICE = 10 * SECOND, 600 * SECOND
# Searches overlap by up to a second, and by more where Tempo's near the present.
_OVERLAP = 5 * SECOND
BATCH_TRACES, _BATCH_BYTES, _BATCH_SECONDS = 500, 8 << 20, 1.0
# What one thread fetches: in one request, or else in a row.
_TRACES_A_FETCH, _TRACES_IN_A_ROW, _SPANS_A_FETCH = 50, 8, 2000
_NOT_FOUND_BY_ID = (
    "fetching traces by id gives fewer spans than the search, so they may lack more; "
    "on Elasticsearch, raise Jaeger's max-span-age"
)

# A store, the ids that it was asked for, and what it gave.
Answer = tuple[StoreApi, list[str], Page | Failed]


class Doubt(msgspec.Struct):
    """Adjacent windows that may have more traces than they gave."""

    source: str
    window: Window
    reason: str
    has_failed: bool

    def __str__(self) -> str:
        return f"{self.source}, {describe(self.window)}: {self.reason}"


class Bookmark(msgspec.Struct):
    """How far a walk has come. It is stored."""

    # By store and service: the time before which all is taken.
    reached: dict[str, int] = {}
    # By store and service: the doubt that the next window may continue.
    doubts: dict[str, Doubt] = {}
    # Traces that are taken, and that a window may still list: each id with the trace's end.
    taken: dict[str, int] = {}


@dataclass
class TraceBatch:
    """Whole traces. Once the caller has dealt with them, the walk's `position` may be stored."""

    requests: list[ParsedRequest] = field(default_factory=list)
    incomplete: list[str] = field(default_factory=list)
    fragments: FragmentCounters = field(default_factory=FragmentCounters)
    traces: int = 0
    size: int = 0
    began: float = field(default_factory=time.monotonic)

    @property
    def is_due(self) -> bool:
        is_full = self.traces >= BATCH_TRACES or self.size >= _BATCH_BYTES
        return is_full or time.monotonic() - self.began >= _BATCH_SECONDS


class Walk:
    def __init__(self, apis: Sequence[StoreApi], selection: Selection, now: int, position: Bookmark) -> None:
        self.position = position
        # Why the walk ended early; empty if it did not.
        self.stopped = ""
        self._apis, self._selection, self._now = apis, selection, now
        self._since = selection.since or EARLIEST
        self._until = now if selection.until is None else min(selection.until, now)
        # A later run may have a later `until`, and searches again from here.
        self._settled = min(self._until, now - max(api.BLIND_FOR for api in apis))
        self._cursors: dict[str, Cursor] = {}
        self._first_start: int | None = None
        self._batch = TraceBatch()

    @property
    def reached(self) -> int:
        slowest = min((cursor.position for cursor in self._cursors.values()), default=self._since)
        return max(min(slowest, self._until), self._since)

    @property
    def share_done(self) -> float:
        """Of the time after this run's first trace. The empty time before it passes at once."""
        first = self._until if self._first_start is None else self._first_start
        return max(self.reached - first, 0) / max(self._until - first, 1)

    def ranges(self) -> Iterator[tuple[str, Window]]:
        """Each store, and the time that its searches could see."""
        for api in self._apis:
            yield (
                api.name,
                Window(self._since, max(min(self.reached, self._now - api.BLIND_FOR), self._since)),
            )

    def last_doubts(self) -> list[str]:
        """What no batch has named."""
        unseen = (
            f"{api.name}, {describe(Window(self._since, self._now - api.reach))}: its storage searches "
            f"only the last {api.reach // (86400 * SECOND)} days by default; give a later since"
            for api in self._apis
            # An older trace shows that the default was changed.
            if api.reach
            and self._since + _OVERLAP < self._now - api.reach <= (self._first_start or self._now)
        )
        return list(filter(None, [*map(str, self.position.doubts.values()), *unseen, self.stopped]))

    def batches(self) -> Iterator[TraceBatch]:
        try:
            cursors = [cursor for api in self._apis for cursor in self._cursors_of(api)]
            self._cursors = dict(cursors)
            while unfinished := [(key, each) for key, each in cursors if not each.is_done]:
                yield from self._take_window(*min(unfinished, key=lambda each: each[1].position))
        except Unavailable as failure:
            unread = describe(Window(self.reached, max(self._until, self.reached)))
            self.stopped = f"{failure}; nothing was read {unread}" if self._cursors else str(failure)
        yield self._end_batch()

    def _cursors_of(self, api: StoreApi) -> Iterator[tuple[str, Cursor]]:
        past_until = _PAST_UNTIL_FOR_A_SERVICE if self._selection.services else _PAST_UNTIL
        end = -(-min(self._until + past_until, self._now + _PAST_UNTIL) // api.UNIT) * api.UNIT
        span, limits = Window(max(self._since // api.UNIT * api.UNIT, SECOND), end), Limits()
        for service in api.connect(self._selection.services):
            key, cursor = f"{self._apis.index(api)} {service}", Cursor(api, limits, service, span)
            cursor.position = max(self.position.reached.get(key, 0) // api.UNIT * api.UNIT, span.start)
            yield key, cursor

    def _take_window(self, key: str, cursor: Cursor) -> Iterator[TraceBatch]:
        searched, taken = cursor.search(), self.position.taken
        if self._is_outage(cursor, searched):
            raise Unavailable(cursor.api.name, searched.doubt)
        wanted = [
            trace
            for trace_id, trace in searched.page.traces.items()
            if trace_id not in taken and (not trace.start or self._selection.covers(trace.start))
        ]
        wanted.sort(key=lambda trace: (trace.start, trace.written_id))
        if wanted and self._first_start is None:
            self._first_start = max(wanted[0].start, searched.window.start)
        as_listed = cache(lambda: read_reply(searched.page.body).requests)
        for trace_ids, answers in map_in_threads(self._fetch, self._groups(wanted), MAX_IN_FLIGHT):
            fetched = self._read(trace_ids, answers)
            for trace_id, got in fetched.items():
                listed = searched.page.traces[trace_id]
                if got and len(got.spans) < len(listed.spans) and self._add_listed(trace_id, as_listed()):
                    searched = searched._replace(doubt=searched.doubt or _NOT_FOUND_BY_ID)
                self.position.taken[trace_id] = max(got.end if got else 0, listed.end, searched.window.end)
            if self._batch.is_due:
                yield self._end_batch()
        cursor.position = searched.window.end
        self.position.reached[key] = min(cursor.position, self._settled)
        self._note_doubt(key, cursor, searched)
        if self._batch.is_due:
            yield self._end_batch()

    def _is_outage(self, cursor: Cursor, searched: Searched) -> bool:
        """All further searches fail, for other services too. A later run can then go on from here."""
        start, end = searched.window
        if not (searched.has_failed and start < self._until <= end):
            return False
        others = [each for each in self._cursors.values() if each.api is cursor.api and each is not cursor]
        return all(each.fails_at(start) for each in others[:3])

    def _end_batch(self) -> TraceBatch:
        passed = min(self.reached, self._settled) - _OVERLAP
        self.position.taken = {key: end for key, end in self.position.taken.items() if end >= passed}
        batch, self._batch = self._batch, TraceBatch()
        return batch

    def _groups(self, traces: list[Listed]) -> Iterator[list[Listed]]:
        """The traces for each fetch."""
        group: list[Listed] = []
        spans = 0
        for trace in traces:
            most = _TRACES_A_FETCH if all(api.fetches_several for api in self._apis) else _TRACES_IN_A_ROW
            if group and (len(group) >= most or spans + len(trace.spans) > _SPANS_A_FETCH):
                yield group
                group, spans = [], 0
            group.append(trace)
            spans += len(trace.spans)
        if group:
            yield group

    def _fetch(self, traces: list[Listed]) -> tuple[list[str], list[Answer]]:
        """From every store, since each may have a part of a trace."""
        answers: list[Answer] = []
        trace_ids = [trace.written_id for trace in traces]
        for api in self._apis:
            if len(trace_ids) > 1 and (together := api.fetch_together(trace_ids)):
                answers.append((api, trace_ids, together))
            else:
                answers += ((api, [trace.written_id], _fetch_one(api, trace)) for trace in traces)
        return trace_ids, answers

    def _read(self, trace_ids: list[str], answers: list[Answer]) -> dict[str, Listed | None]:
        """Adds the traces to the batch. Returns what the stores gave of each; None if a fetch failed."""
        batch = self._batch
        got: dict[str, Listed | None] = {key: Listed(key) for key in sorted(Listing.keys_of(trace_ids))}
        for api, asked, fetched in answers:
            if isinstance(fetched, Failed):
                reasons = [f"fetching it kept failing: {fetched}"]
                got |= dict.fromkeys(Listing.keys_of(asked))
            else:
                reasons = self._read_body(api, fetched)
                for key, trace in fetched.traces.items():
                    if before := got.get(key):
                        before.end, before.spans = max(before.end, trace.end), before.spans | trace.spans
            about = f"trace {asked[0]}" if len(asked) == 1 else f"traces {', '.join(asked)}"
            batch.incomplete += (f"{api.name}, {about}: {api.client.redact(each)}" for each in reasons)
        batch.traces += len(trace_ids)
        return got

    def _add_listed(self, trace_id: str, listed: list[ParsedRequest]) -> bool:
        """Takes from the search's reply the spans that fetching did not give."""
        if not (groups := _groups_of(trace_id, listed)):
            self._batch.incomplete.append(f"trace {trace_id}: a search lists it, but it is not found whole")
            return False
        fetched = _groups_of(trace_id, self._batch.requests)
        known = {Span.FromString(raw).span_id for group in fetched for raw in group.items}
        spans = [
            Group(g.origin, [raw for raw in g.items if Span.FromString(raw).span_id not in known])
            for g in groups
        ]
        items = [item for group in spans for item in group.items]
        size = sum(map(len, items))
        self._batch.requests.append(ParsedRequest(TRACES, size, {bytes.fromhex(trace_id): spans}, len(items)))
        self._batch.size += size
        return True

    def _read_body(self, api: StoreApi, fetched: Page) -> list[str]:
        """Returns the doubts that name no trace."""
        if not fetched.body:
            return []
        reply = read_reply(fetched.body)
        self._batch.requests += reply.requests
        self._batch.fragments.update(reply.fragments)
        self._batch.size += len(fetched.body)
        self._batch.incomplete += (f"{api.name}, {mark}" for mark in reply.incomplete if mark.trace_id)
        unnamed = [mark.reason for mark in reply.incomplete if not mark.trace_id]
        return list(filter(None, [fetched.cut, *unnamed, *(reply.faults if fetched.traces else ())]))

    def _note_doubt(self, key: str, cursor: Cursor, searched: Searched) -> None:
        window, earlier = searched.window, self.position.doubts.pop(key, None)
        is_doubtful = searched.doubt and window.start < self._until
        if earlier and is_doubtful and earlier.has_failed == searched.has_failed:
            window = Window(earlier.window.start, window.end)
        elif earlier:
            self._batch.incomplete.append(str(earlier))
        if is_doubtful:
            source = cursor.api.name + (f", service {cursor.service}" if cursor.service else "")
            reason = cursor.api.client.redact(searched.doubt)
            self.position.doubts[key] = Doubt(source, window, reason, searched.has_failed)


def describe(window: Window) -> str:
    until = f"to {format_time(window.end)}"
    return f"from {format_time(window.start)} {until}" if window.start != EARLIEST else f"up {until}"


def _groups_of(trace_id: str, requests: list[ParsedRequest]) -> list[Group]:
    return [group for request in requests for group in request.by_trace.get(bytes.fromhex(trace_id), ())]


def _fetch_one(api: StoreApi, trace: Listed) -> Page | Failed:
    try:
        return api.fetch(trace)
    except Failed as failure:
        return failure
