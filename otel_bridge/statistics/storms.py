"""Finds where nested retries multiply: a call is retried under several attempts of one step above it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from otel_bridge.statistics.attempts import PlacedStep
from otel_bridge.statistics.operations import Operation

# Bounds the work for each step. Of more layers, the innermost are named.
_MAX_LAYERS = 8

# A call that is made again in each attempt of a step above it has a new path, but its operation and depth.
_Call = tuple[Operation, int]


class Storm(NamedTuple):
    # From the outermost, each with the most attempts that one of its steps made.
    layers: tuple[Operation, ...]
    layer_attempts: tuple[int, ...]
    # Attempts of the innermost layer.
    calls: int
    outermost: PlacedStep


def storms_of(steps: Sequence[PlacedStep]) -> Iterator[Storm]:
    """`steps` are one graph's, each after its parent."""
    # By path: the retried steps above, each with the number of the attempt that this step is under.
    above: dict[str, list[tuple[PlacedStep, int]]] = {}
    # By a retried step's path, and a call under it.
    calls: Counter[tuple[str, _Call]] = Counter()
    most_attempts: Counter[tuple[str, _Call]] = Counter()
    retried_under: defaultdict[tuple[str, _Call], set[int]] = defaultdict(set)
    for step in steps:
        chain = above[step.parent.path] if step.parent else []
        if step.parent and step.under and step.parent.is_retried:
            chain = [*chain, (step.parent, step.under.number)][1 - _MAX_LAYERS :]
        above[step.path] = chain
        for outer, number in chain:
            key = outer.path, _call(step)
            calls[key] += len(step.attempts)
            most_attempts[key] = max(most_attempts[key], len(step.attempts))
            if step.is_retried:
                retried_under[key].add(number)

    longest: dict[tuple[str, _Call], list[PlacedStep]] = {}
    middle_layers: set[tuple[str, _Call]] = set()
    for step in steps:
        if step.is_retried:
            call = _call(step)
            layers = [outer for outer, _ in above[step.path] if len(retried_under[outer.path, call]) > 1]
            if layers and len(layers) >= len(longest.get((layers[0].path, call), ())):
                longest[layers[0].path, call] = [*layers, step]
                middle_layers.update((layers[0].path, _call(layer)) for layer in layers[1:])

    for key, layers in longest.items():
        if key not in middle_layers:
            outermost, *inner = layers
            attempts = len(outermost.attempts), *(most_attempts[outermost.path, _call(s)] for s in inner)
            yield Storm(tuple(layer.operation for layer in layers), attempts, calls[key], outermost)


def _call(step: PlacedStep) -> _Call:
    return step.operation, len(step.path)
