"""Finds where nested retries multiply: a call is retried under several attempts of one step above it."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from otel_bridge.statistics.attempts import PlacedStep
from otel_bridge.statistics.operations import Operation

# Bounds the work for each step. Of more layers, the innermost are named.
_MAX_LAYERS = 8

# A call that is made again in each attempt of a step above it has a new path, but its operation and depth.
_Call = tuple[Operation, int]
# A retried step's path, and a call under it.
_Key = tuple[str, _Call]
# The retried steps above a step, each with the number of the attempt that the step is under.
_Chain = list[tuple[PlacedStep, int]]


class Storm(NamedTuple):
    # From the outermost, each with the most attempts that one of its steps made.
    layers: tuple[Operation, ...]
    layer_attempts: tuple[int, ...]
    # Attempts of the innermost layer, for what would have been one call without retries.
    calls: int
    outermost: PlacedStep


def storms_of(steps: Sequence[PlacedStep]) -> Iterator[Storm]:
    """`steps` are one graph's, each after its parent."""
    above: dict[str, _Chain] = {}
    most_attempts: Counter[_Key] = Counter()
    retried_under: defaultdict[_Key, set[int]] = defaultdict(set)
    for step in steps:
        chain = above[step.parent.path] if step.parent else []
        if step.parent and step.under and step.parent.is_retried:
            chain = [*chain, (step.parent, step.under.number)][1 - _MAX_LAYERS :]
        above[step.path] = chain
        for outer, number in chain:
            key = outer.path, _call(step)
            most_attempts[key] = max(most_attempts[key], len(step.attempts))
            if step.is_retried:
                retried_under[key].add(number)

    longest: dict[_Key, list[PlacedStep]] = {}
    middle_layers: set[_Key] = set()
    for step in steps:
        if step.is_retried:
            call = _call(step)
            layers = [outer for outer, _ in above[step.path] if len(retried_under[outer.path, call]) > 1]
            if layers and len(layers) >= len(longest.get((layers[0].path, call), ())):
                longest[layers[0].path, call] = [*layers, step]
                middle_layers.update((layers[0].path, _call(layer)) for layer in layers[1:])

    calls = _calls_made(steps, above, most_attempts.keys()) if longest else {}
    for key, layers in longest.items():
        if key not in middle_layers:
            outermost, *inner = layers
            attempts = len(outermost.attempts), *(most_attempts[outermost.path, _call(s)] for s in inner)
            yield Storm(tuple(layer.operation for layer in layers), attempts, calls[key], outermost)


def _calls_made(
    steps: Sequence[PlacedStep], above: dict[str, _Chain], keys: Container[_Key]
) -> dict[_Key, int]:
    """A retried step's attempts add up. Of a loop's items within one attempt, only the worst counts."""
    made: dict[_Key, int] = {}
    # By a retried step's path, a call, and the number of an attempt.
    worst: defaultdict[str, defaultdict[_Call, Counter[int]]] = defaultdict(lambda: defaultdict(Counter))
    for step in reversed(steps):
        calls = {call: by_attempt.total() for call, by_attempt in worst.pop(step.path, {}).items()}
        made.update({(step.path, call): total for call, total in calls.items()})
        for outer, number in above[step.path][-1:]:
            for call, total in (*calls.items(), (_call(step), len(step.attempts))):
                if (outer.path, call) in keys:
                    by_attempt = worst[outer.path][call]
                    by_attempt[number] = max(by_attempt[number], total)
    return made


def _call(step: PlacedStep) -> _Call:
    return step.operation, len(step.path)
