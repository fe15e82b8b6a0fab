"""Lists a range of time in windows, each narrow enough for the store to give all of its traces.

A short reply proves nothing: stores cap replies silently, and Cassandra counts spans against the limit. So a
window is done only when searching on, in its parts and with a higher limit, finds nothing new.
"""

import re
import time
from typing import NamedTuple

from collector.history.selection import SECOND
from collector.history.stores import client
from collector.history.stores.api import LIMIT, Page, StoreApi, Window
from collector.history.stores.client import PATIENT_TRIES, Failed

MAX_LIMIT = 200_000
_FIRST_WIDTH = 3600 * SECOND
# A window that fails is narrowed down to this, and then given up.
_FAILING_WIDTH = SECOND
_NARROW_ABOVE, _WIDEN_BELOW = 0.75, 0.35
_WINDOWS_BEFORE_WIDENING = 10
_FRUITLESS_WINDOWS = 8
_CROWDED = "the window cannot be split further, and the store gives no more than {:,} at once"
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
        self.longest_reply = self.longest_cut_reply = 0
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
                doubt, shown = page.cut, len(page.traces)
                if shown >= limit:
                    doubt = _CROWDED.format(limit)
                elif shown and not doubt:
                    limit = self._limits.towards(min(max(page.ample_limit, limit), MAX_LIMIT))
                    doubt = self._search_on(window, page, limit)
            except Failed as failure:
                if self._asks_for_less(failure, window, limit):
                    continue
                return self._give_up(window, failure)
            higher = self._limits.towards(min(10 * limit if shown >= limit else limit, MAX_LIMIT))
            can_narrow, can_raise = (
                window.width > self._narrowest(),
                higher > self._limit and doubt != page.cut,
            )
            if doubt and can_raise and not (can_narrow and page.bulk >= _NARROW_ABOVE):
                self._limit = higher
            elif doubt and can_narrow:
                self._width, self._narrow_until = window.width // 2, window.end
            else:
                # A store that is always in doubt must not hold the walk to its narrowest windows.
                self._fruitless_windows = self._fruitless_windows + 1 if doubt else 0
                self._adapt(window, page)
                return Searched(window, page, doubt)

    def _search_on(self, window: Window, page: Page, limit: int) -> str:
        """Adds to the page what its parts show. Returns why it may lack traces, if it may."""
        shown, unit, starts = len(page.traces), self.api.UNIT, sorted(page.traces.span_starts)
        inside = [at // unit * unit for at in starts if window.start <= at < window.end] or [window.start]
        # Searches overlap by a unit, so the middle part has room for that.
        middle = inside[len(inside) // 2]
        cuts = sorted({*window, max(middle - unit, window.start), min(middle + 2 * unit, window.end)})
        for part in map(Window, cuts, cuts[1:]):
            further = self._ask(part, limit, 3)
            page.traces.update(
                {key: trace for key, trace in further.traces.items() if key not in page.traces}
            )
            # A part that shows as many as any reply has, where such a reply was cut, may be cut too.
            if (
                len(page.traces) > shown
                or len(further.traces) == self._limits.longest_cut_reply >= self._limits.longest_reply
            ):
                self._limits.longest_cut_reply = max(self._limits.longest_cut_reply, shown)
                return _CROWDED.format(shown)
            if further.cut:
                return further.cut
        return ""

    def _adapt(self, window: Window, page: Page) -> None:
        self._limit = min(self._limit, page.ample_limit)
        fullness = max(len(page.traces) / self._limits.towards(LIMIT), page.bulk)
        if fullness >= _NARROW_ABOVE:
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
            self.api.client.get_once(*request, self.api.read_page)
        except Failed:
            return True
        return False

    def _ask(self, window: Window, limit: int, tries: int) -> Page:
        request = self.api.search_request(self.service, window, limit)
        page = self.api.client.get(*request, self.api.read_page, tries)
        self._limits.accepted(limit)
        self._limits.longest_reply = max(self._limits.longest_reply, len(page.traces))
        return page

    def _narrowest(self) -> int:
        return self.api.UNIT << max(self._fruitless_windows - _FRUITLESS_WINDOWS, 0)

    def _window(self, start: int, width: int) -> Window:
        width = max(width // self.api.UNIT * self.api.UNIT, self._narrowest())
        return Window(start, min(start + width, self._span.end))
