"""Joins the steps of several graphs that have one `work_id`, as the attempts of one step."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from collector.report.graphs import CountedGraph
from otel_bridge.conventions.sampling import REASON
from otel_bridge.records.paths import ROOT, child
from otel_bridge.statistics.attempts import PlacedAttempt, notable, steps_of
from otel_bridge.statistics.fold import fold
from otel_bridge.statistics.sums import Sums

# An id that is on more steps than this names a kind of work, and joins nothing.
MOST_PIECES = 100


class Piece(msgspec.Struct, array_like=True):
    """A step with a `work_id`, and what of its graph a later attempt would make a waste. It is stored."""

    graph_id: str
    path: str
    weight: float
    is_sampled: bool
    is_wasted: bool
    attempts: list[PlacedAttempt]

    @property
    def own(self) -> list[PlacedAttempt]:
        return [each for each in self.attempts if each.path == self.path]


def pieces_of(graph: CountedGraph) -> Iterator[tuple[str, Piece]]:
    """Each with its `work_id`. One inside another goes with that one."""
    pieces: list[tuple[str, Piece]] = []
    for step in steps_of(graph.attempts) if any(each.work_id for each in graph.attempts) else ():
        if pieces and step.path.startswith(pieces[-1][1].path):
            pieces[-1][1].attempts += step.attempts
        elif work_id := step.attempts[0].work_id:
            piece = Piece(
                graph.id, step.path, graph.weight, REASON in graph.tags, step.is_wasted, [*step.attempts]
            )
            pieces.append((work_id, piece))
    for work_id, piece in pieces:
        yield work_id, replace(piece, attempts=notable(piece.attempts, [piece.path]))


def corrections(pieces: Sequence[Piece], only: str | None = None) -> Iterator[Sums]:
    """What joining changes in the graphs' sums, or in those of one: a series counts in its last graph."""
    for series in _series(pieces) if len(pieces) <= MOST_PIECES else ():
        last, change, apart = series[-1], Sums(), Sums()
        if len({piece.graph_id for piece in series}) == 1:
            continue
        for piece in series:
            if only in (None, piece.graph_id):
                fold(apart, piece.graph_id, piece.attempts, piece.weight, piece.is_wasted)
        if only in (None, last.graph_id):
            fold(change, last.graph_id, _joined(series), is_wasted=last.is_wasted)
            change.examples = {key: each._replace(path=last.path) for key, each in change.examples.items()}
        change.add(apart, -1)
        yield change


def _series(pieces: Sequence[Piece]) -> list[list[Piece]]:
    """Work that overlaps its own success was sent to several consumers, and was not sent again."""
    series: list[list[Piece]] = []
    for piece in sorted(pieces, key=lambda each: (each.own[0].started_us, each.graph_id, each.path)):
        before = series[-1][-1].own[-1] if series else None
        if before and (before.failed or before.ended_us <= piece.own[0].started_us):
            series[-1].append(piece)
        else:
            series.append([piece])
    return series


def _joined(series: list[Piece]) -> list[PlacedAttempt]:
    own: list[PlacedAttempt] = []
    below: list[PlacedAttempt] = []
    for number, piece in enumerate(series):
        top = child(ROOT, number)
        # A span's id is its own only within its trace.
        for each in (
            replace(a, span_id=top + a.span_id, parent_id=top + a.parent_id) for a in piece.attempts
        ):
            if each.path == piece.path:
                own.append(replace(each, path=ROOT, number=len(own)))
            else:
                below.append(replace(each, path=top + each.path[len(piece.path) :]))
    # Sampling may have dropped the attempt that succeeded.
    own[-1].will_retry |= series[-1].is_sampled
    return own + below
