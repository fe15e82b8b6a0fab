"""Selects whole traces by their start and their services."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from collector.otlp.decoding import origin_of
from collector.otlp.requests import Group
from otel_bridge.configuration import duration, setting, text
from otel_bridge.errors import SettingError

SECOND = 10**9
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


class Moment(NamedTuple):
    """A time or an age, in nanoseconds."""

    amount: int
    is_age: bool

    def at(self, now: int) -> int:
        return max(0, now - self.amount if self.is_age else self.amount)


def moment(written: Any) -> Moment:
    word = str(written).strip()
    try:
        # A bare number could be an age or a Unix time, so an age needs its unit.
        if re.fullmatch(r"[\d.]+ *(ms|s|m|h|d)", word):
            return Moment(round(duration(word) * 1e6) * 1000, True)
        if re.match(r"\d{4}-", word):
            return Moment(parse_time(word), False)
    except (ValueError, OverflowError):
        pass
    raise ValueError("expected an age such as 90m or 30d, or a time such as 2026-12-01T00:00Z")


def parse_time(written: str) -> int:
    time = datetime.fromisoformat(written.upper())
    return (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // _MICROSECOND * 1000


def format_time(time: int) -> str:
    """RFC 3339, as the stores and `--since` read it."""
    return (_EPOCH + time // 1000 * _MICROSECOND).isoformat().replace("+00:00", "Z")


@dataclass(frozen=True)
class Selection:
    """The traces that start at or after `since` and before `until`, with a span of any of `services`."""

    since: int | None = None
    until: int | None = None
    services: tuple[str, ...] = ()

    def covers(self, start: int) -> bool:
        return (self.since or 0) <= start and (self.until is None or start < self.until)

    def keeps(self, spans: list[Group]) -> bool:
        starts = (Span.FromString(raw).start_time_unix_nano for group in spans for raw in group.items)
        names = (origin_of(group).resource.get("service.name") for group in spans)
        return self.covers(min(filter(None, starts), default=0)) and self._has_any(names)

    def _has_any(self, names: Iterable[object]) -> bool:
        # Zipkin stores service names in lower case.
        wanted = {service.lower() for service in self.services}
        return not wanted or any(str(name).lower() in wanted for name in names)


EVERYTHING = Selection()


@dataclass(frozen=True)
class SelectionSettings:
    since: Moment | None = setting(
        None, moment, "take traces that start at or after this time (UTC unless it says) or age, such as 30d"
    )
    until: Moment | None = setting(None, moment, "take traces that start before this time or age")
    service: tuple[str, ...] = setting((), text, "take traces that have a span of this service", many=True)

    def at(self, now: int) -> Selection:
        since, until = (None if each is None else each.at(now) for each in (self.since, self.until))
        if since is not None and until is not None and since >= until:
            raise SettingError(f"since ({format_time(since)}) must be before until ({format_time(until)})")
        return Selection(since, until, tuple(dict.fromkeys(self.service)))
