"""What a set of attribute keys implies for a span's slots and status."""

import re
from collections.abc import Collection, Sequence
from functools import partial

from otel_bridge.conventions.dialects import ANY_INPUT, ANY_OUTPUT, DIALECTS
from otel_bridge.conventions.dialects.dialect import Dialect, Source
from otel_bridge.conventions.protocols import CIRCUMSTANCES, PROTOCOLS
from otel_bridge.conventions.status import StatusReader
from otel_bridge.conventions.usage import may_report
from otel_bridge.records.canonical import pick
from otel_bridge.settings import GraphSettings
from otel_bridge.spans import ByKeys


class Shape:
    """Which attributes go to `input` and `output`, and which are the `rest`, and stay in the span entry."""

    __slots__ = ("has_content", "input", "may_report_call", "output", "rest", "status")

    def __init__(
        self,
        keys: Collection[str],
        dialects: Sequence[Dialect],
        no_input: frozenset[str],
        status: StatusReader,
    ) -> None:
        self.input = _first_source(dialects, "input", keys)
        self.output = _first_source(dialects, "output", keys)
        if not (self.input or self.output):
            self.input, self.output = (_by_ending(ending, keys) for ending in (ANY_INPUT, ANY_OUTPUT))
        self.has_content = bool(self.input or self.output)
        protocols = [protocol for protocol in PROTOCOLS if any(map(protocol.marks.fullmatch, keys))]
        free = [key for key in self._unmoved(keys) if key not in no_input]
        if protocols:
            self.input = self.input or _matching(free, [protocol.request for protocol in protocols])
            self.output = self.output or _matching(free, [protocol.response for protocol in protocols])
        else:
            self.input = self.input or _object_of([key for key in free if not CIRCUMSTANCES.fullmatch(key)])
        self.rest = self._unmoved(keys)
        self.status = status
        self.may_report_call = may_report(keys)

    def _unmoved(self, keys: Collection[str]) -> tuple[str, ...]:
        sources = [source for source in (self.input, self.output) if source]
        is_split = sum(source.is_half for source in sources) == 2
        moved = {key for source in sources if is_split or not source.is_half for key in source.keys}
        return tuple(sorted(key for key in keys if key not in moved))


class Shapes(ByKeys[Shape]):
    """Keys that are `no_input` say which try a span is, not what it was asked."""

    def __init__(self, settings: GraphSettings, no_input: frozenset[str]) -> None:
        self.dialects = (Dialect(settings.input_keys, settings.output_keys), *DIALECTS)
        stems = tuple({stem for dialect in self.dialects for stem in dialect.stems()})

        def shape_of(keys: Collection[str]) -> Shape:
            # Asking each dialect is most of a shape's cost, and most shapes have a key of none.
            dialects = self.dialects if any(key.startswith(stems) for key in keys) else ()
            return Shape(keys, dialects, no_input, StatusReader(keys, settings.status_rules))

        super().__init__(shape_of)


def _first_source(dialects: Sequence[Dialect], slot: str, keys: Collection[str]) -> Source | None:
    return next(filter(None, (dialect.source(slot, keys) for dialect in dialects)), None)


def _by_ending(ending: re.Pattern[str], keys: Collection[str]) -> Source | None:
    names = sorted(filter(ending.fullmatch, keys))
    return Dialect(input=(" + ".join(names),)).source("input", keys) if names else None


def _matching(keys: Sequence[str], patterns: Sequence[re.Pattern[str]]) -> Source | None:
    return _object_of([key for key in keys if any(pattern.fullmatch(key) for pattern in patterns)])


def _object_of(keys: Sequence[str]) -> Source | None:
    return Source(tuple(keys), partial(pick, tuple(keys))) if keys else None
