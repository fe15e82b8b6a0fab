"""A graph's time zero, chosen so that one time in the wrong unit cannot move it."""

from collections.abc import Sequence
from statistics import median_low

from otel_bridge.spans import MISSING, Span

# No offset or duration is longer than a year: one that seems so comes from a wrong time.
LONGEST_US = 366 * 86_400 * 10**6
_LONGEST_NS = LONGEST_US * 1000
# From 2008 to 2096. Seconds, milliseconds and microseconds read as nanoseconds all fall in 1970.
_PLAUSIBLE_NS = range(12 * 10**17, 4 * 10**18)
_NS_PER_UNIT = (10**3, 10**6, 10**9)


def sound(microseconds: int) -> int:
    """The offset or duration, or 0 if it cannot be one."""
    return microseconds if 0 <= microseconds <= LONGEST_US else 0


def time_zero_ns(family: Sequence[Span]) -> int:
    """The earliest start that is within a year of most other times. `family` is in order of start."""
    first = family[0]
    if first.start_ns in _PLAUSIBLE_NS and all(
        abs(time - first.start_ns) < _LONGEST_NS for time in (first.end_ns, family[-1].start_ns)
    ):
        return first.start_ns
    spans = [span for span in family if span.state != MISSING]
    times = [time for span in spans for time in (span.start_ns, span.end_ns) if time]
    if not times:
        return 0
    plausible = [time for time in times if time in _PLAUSIBLE_NS]
    if not plausible and len(spans) == 1:
        # With nothing to compare it with, only the unit that makes it a date of our era can tell.
        for unit in _NS_PER_UNIT:
            if min(times) * unit in _PLAUSIBLE_NS and (max(times) - min(times)) * unit < _LONGEST_NS:
                return min(times) * unit
    usual = median_low(plausible or times)
    starts = (span.start_ns for span in spans if span.start_ns and abs(span.start_ns - usual) < _LONGEST_NS)
    return next(starts, usual)
