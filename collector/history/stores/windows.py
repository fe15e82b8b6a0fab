"""Lists a range of time in windows, each narrow enough for the store to give all of its traces."""

import re
import time
from typing import NamedTuple

from collector.history.selection import SECOND
from collector.history.stores import client
from collector.history.stores.api import LIMIT, Page, StoreApi, Window
from collector.history.stores.client import PATIENT_TRIES, Failed
from collector.history.stores.listings import Listing

MAX_LIMIT = 200_000
_FIRST_WIDTH = 3600 * SECOND
# A window that fails is narrowed down to this, and then given up.
_FAILING_WIDTH = SECOND
# Cassandra skips the traces that it cannot read, so a reply that is nearly full counts as full.
_NEARLY = 0.75
_WIDEN_BELOW = 0.35
_WINDOWS_BEFORE_WIDENING = 10
_FRUITLESS_WINDOWS = 8
_ABOUT_THE_LIMIT = re.compile("limit|depth|num_?traces", re.IGNORECASE)


class Searched(NamedTuple):
    window: Window
    page: Page
    # Why the window may have more traces; empty if nothing says so.
    doubt: str = ""
    # Another run may fare better.
    has_failed: bool = False


class Limits:
    """What one store has shown of how many traces it gives in a reply."""

    def __init__(self) -> None:
        self.longest_reply = 1
        self._accepted, self._too_high = 0, MAX_LIMIT + 1

    def towards(self, wanted: int) -> int:
        """Bisects for the store's maximum, where it has refused a limit."""
        return wanted if wanted < self._too_high else min(wanted, (self._accepted + self._too_high) // 2)

    def accepted(self, limit: int) -> None:
        self._accepted = min(max(self._accepted, limit), self._too_high - 1)

    def too_high(self, limit: int) -> None:
        self._too_high = min(self._too_high, limit)
        self._accepted = min(self._accepted, limit - 1)


class Cursor:
    """One service's way through `span`. All before `position` is done."""

    def __init__(self, api: StoreApi, limits: Limits, service: str, span: Window) -> None:
        self.api, self.service, self.position = api, service, span.start
        self._limits, self._span = limits, span
        self._width, self._limit = _FIRST_WIDTH, LIMIT
        # The widest window that the store allows, and that it has lately managed.
        self._allowed = self._managed = api.WIDEST
        self._good_windows = self._fruitless_windows = 0
        self._narrow_until = 0
        self._previous = Listing()

    @property
    def is_done(self) -> bool:
        return self.position >= self._span.end

    def search(self) -> Searched:
        """The next window. The caller moves `position` once it has dealt with the traces."""
        while True:
            window = self._window(self.position, min(self._width, self._managed, self._allowed))
            limit = self._limits.towards(self._limit)
            is_last_resort = window.width <= _FAILING_WIDTH
            try:
                page = self._ask(window, limit, PATIENT_TRIES if is_last_resort else 3)
            except Failed as failure:
                if self._asks_for_less(failure, window, limit):
                    continue
                return self._give_up(window, failure)
            if self._seems_whole(window, page, limit) and self._is_silently_capped(window, page, limit):
                continue
            self._limits.longest_reply = max(self._limits.longest_reply, len(page.traces))
            if searched := self._judge(window, page, limit):
                self._previous = page.traces
                return searched

    def _seems_whole(self, window: Window, page: Page, limit: int) -> bool:
        share = _NEARLY if window.width > self._narrowest() else 1
        return page.used < limit * share and not page.cut

    def _judge(self, window: Window, page: Page, limit: int) -> Searched | None:
        """None where the window is to be asked for again, narrower or with a higher limit."""
        is_crowded = page.used >= limit * _NEARLY
        can_narrow = (is_crowded or page.cut) and window.width > self._narrowest()
        can_raise = is_crowded and self._limits.towards(min(limit * 10, MAX_LIMIT)) > limit
        if can_raise and not (can_narrow and page.bulk >= _NEARLY):
            self._limit = min(limit * 10, MAX_LIMIT)
            return None
        if can_narrow:
            self._width, self._narrow_until = window.width // 2, window.end
            return None
        if page.used >= limit or page.cut:
            # A store that always says so must not hold the walk to its narrowest windows.
            self._fruitless_windows += page.traces.keys() <= self._previous.keys() or bool(page.cut)
            full = f"the window cannot be split further, and the store gives no more than {limit:,} at once"
            return Searched(window, page, full if page.used >= limit else page.cut)
        self._fruitless_windows = 0
        self._widen(window, page, limit)
        return Searched(window, page)

    def _widen(self, window: Window, page: Page, limit: int) -> None:
        if page.used < LIMIT * _NEARLY:
            self._limit = LIMIT
        fullness = max(page.used / limit, page.bulk)
        if fullness >= _NEARLY:
            self._width = window.width // 2
        elif fullness < _WIDEN_BELOW and window.end >= self._narrow_until:
            self._width = window.width * (8 if fullness < _WIDEN_BELOW / 8 else 2)
        self._good_windows += 1
        if self._good_windows % _WINDOWS_BEFORE_WIDENING == 0:
            self._managed = min(2 * self._managed, self._allowed)

    def _asks_for_less(self, failure: Failed, window: Window, limit: int) -> bool:
        is_about_limit = failure.is_refusal and _ABOUT_THE_LIMIT.search(str(failure))
        if failure.status == 413 and window.width > self._narrowest():
            self._width, self._narrow_until = window.width // 8, window.end
        elif limit > 1 and (is_about_limit or (limit > LIMIT and window.width <= _FAILING_WIDTH)):
            self._limits.too_high(limit)
        elif window.width <= _FAILING_WIDTH:
            return False
        elif failure.status == 400:
            self._allowed = max(window.width // 2, _FAILING_WIDTH)
        else:
            self._managed, self._good_windows = max(window.width // 4, _FAILING_WIDTH), 0
        return True

    def _give_up(self, window: Window, failure: Failed) -> Searched:
        """Finds where the store answers again, in growing steps and then by bisection."""
        failing, step = window.start, _FAILING_WIDTH
        while (working := failing + step) < self._span.end and self.fails_at(working):
            failing, step = working, 2 * step
        working = min(working, self._span.end)
        while working - failing >= 2 * _FAILING_WIDTH:
            middle = failing + (working - failing) // (2 * _FAILING_WIDTH) * _FAILING_WIDTH
            failing, working = (middle, working) if self.fails_at(middle) else (failing, middle)
        self._allowed = self._managed = self.api.WIDEST
        self._width = _FAILING_WIDTH
        return Searched(Window(window.start, working), Page(), f"the search kept failing: {failure}", True)

    def fails_at(self, start: int) -> bool:
        time.sleep(client.FIRST_PAUSE_SECONDS)
        window = self._window(start, _FAILING_WIDTH)
        try:
            request = self.api.search_request(self.service, window, 1)
            self.api.client.get_once(*request, lambda response: self.api.read_page(response, window))
        except Failed:
            return True
        return False

    def _is_silently_capped(self, window: Window, page: Page, limit: int) -> bool:
        """A reply is below any cap if the store has given a longer one. Otherwise we ask for one.

        If a wider window gives no more traces, though its parts do, the store stops at this number.
        """
        number, unit = len(page.traces), self.api.UNIT
        if number < max(self._limits.longest_reply, 2):
            return False
        reach = max(min(self._managed, self._allowed) - window.width, 0) // (2 * unit) * unit
        wide = Window(max(window.start - reach, self._span.start), min(window.end + reach, self._span.end))
        median = sorted(trace.start for trace in page.traces.values())[number // 2] // unit * unit
        # Searches overlap by a unit, so the middle part has room for that.
        middle = (min(max(at, wide.start), wide.end) for at in (median - unit, median + 2 * unit))
        cuts, found = sorted({*wide, *middle}), set(page.traces)

        def gives_more(part: Window) -> bool:
            traces = self._ask(part, limit, 3).traces
            self._limits.longest_reply = max(self._limits.longest_reply, len(traces))
            found.update(traces)
            return len(traces) > number

        try:
            if any(map(gives_more, (wide, *map(Window, cuts, cuts[1:])))) or len(found) == number:
                return False
            # Traces may only have arrived in the meantime.
            if gives_more(wide):
                return False
        except Failed:
            # The walk meets that failure itself, where it matters.
            return False
        self._limits.too_high(number + 1)
        self._limits.accepted(number)
        return True

    def _ask(self, window: Window, limit: int, tries: int) -> Page:
        request = self.api.search_request(self.service, window, limit)
        page = self.api.client.get(*request, lambda response: self.api.read_page(response, window), tries)
        self._limits.accepted(limit)
        return page

    def _narrowest(self) -> int:
        return self.api.UNIT << max(self._fruitless_windows - _FRUITLESS_WINDOWS, 0)

    def _window(self, start: int, width: int) -> Window:
        width = max(width // self.api.UNIT * self.api.UNIT, self._narrowest())
        return Window(start, min(start + width, self._span.end))
