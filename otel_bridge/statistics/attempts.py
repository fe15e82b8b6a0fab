"""What the statistics need to know of a completed attempt, and how attempts form steps."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

import msgspec

from otel_bridge.conventions.tokens import Usage
from otel_bridge.records.paths import ORDINAL_DIGITS, lineage
from otel_bridge.statistics.operations import Operation


class PlacedAttempt(msgspec.Struct, array_like=True, gc=False):
    """The one form that the report, the metrics and the viewer count. It is stored."""

    operation: Operation
    path: str
    number: int
    span_id: str
    parent_id: str
    # Since 1970.
    started_us: int
    ended_us: int
    failed: bool
    # `CLIENT_CALL`, `SERVING`, `TOOL` or none.
    role: str = ""
    usage: Usage | None = None
    will_retry: bool = False
    hidden_retries: int = 0
    is_reask: bool = False
    # Placing leaves these out.
    error_class: str = ""
    work_id: str = ""
    unpriced_model: str | None = None


CLIENT_CALL, SERVING, TOOL = "client", "server", "tool"


class PlacedStep(msgspec.Struct):
    # In order of number, and again without the hedges that lost.
    attempts: list[PlacedAttempt]
    tries: list[PlacedAttempt] = []
    # The nearest step above, and the attempt of it under which this one ran.
    parent: "PlacedStep | None" = None
    under: PlacedAttempt | None = None
    # It ran somewhere under an attempt that was followed by another.
    is_wasted: bool = False
    has_answer: bool = False

    @property
    def operation(self) -> Operation:
        """A retry that failed over to another host or model counts for the one that was tried first."""
        return self.attempts[0].operation

    @property
    def path(self) -> str:
        return self.attempts[0].path

    @property
    def is_retried(self) -> bool:
        return len(self.attempts) > 1

    @property
    def is_pending(self) -> bool:
        return self.tries[-1].failed and self.tries[-1].will_retry

    @property
    def wasted_us(self) -> int:
        return max(0, self.tries[-1].started_us - self.tries[0].started_us)


def steps_of(attempts: Iterable[PlacedAttempt], is_wasted: bool = False) -> list[PlacedStep]:
    """The steps of one graph, each after its parent. `is_wasted` is for those at the top."""
    steps: dict[str, PlacedStep] = {}
    for attempt in sorted(attempts, key=attrgetter("path", "number")):
        steps.setdefault(attempt.path, PlacedStep([], is_wasted=is_wasted)).attempts.append(attempt)
    by_span = {(path, a.span_id): a for path, step in steps.items() for a in step.attempts if a.span_id}
    for path, step in steps.items():
        first, last = step.attempts[0], step.attempts[-1]
        step.tries = _without_losers(step.attempts) if step.is_retried else step.attempts
        if above := next(filter(steps.__contains__, lineage(path[:-ORDINAL_DIGITS])), None):
            parent = step.parent = steps[above]
            # The children of all attempts share their step's path, so the span's parent says whose it is.
            step.under = by_span.get((above, first.parent_id)) or _running_at(parent, first.started_us)
            step.is_wasted = parent.is_wasted or step.under is not parent.tries[-1]
        # Every re-ask succeeds. Only its caller shows that the last answer was not valid either.
        is_refused = (
            last.is_reask and step.under and step.under.failed and step.under.span_id == last.parent_id
        )
        step.has_answer = not (step.tries[-1].failed or is_refused)
    return list(steps.values())


def _without_losers(attempts: list[PlacedAttempt]) -> list[PlacedAttempt]:
    winner = min((each for each in attempts if not each.failed), key=attrgetter("ended_us"), default=None)
    return [
        each
        for each in attempts
        # Some SDKs round a start down to the millisecond.
        if not winner or each is winner or not each.started_us + 1000 < winner.ended_us <= each.ended_us
    ]


def _running_at(step: PlacedStep, time_us: int) -> PlacedAttempt:
    """For a span whose own parent was filtered out or never came, and for records with no span ids."""
    return next((each for each in reversed(step.attempts) if each.started_us <= time_us), step.attempts[0])


def notable(attempts: Sequence[PlacedAttempt], also: Iterable[str] = ()) -> list[PlacedAttempt]:
    """Those whose counts another attempt could change, or at the paths `also`; with their ancestors."""
    own = (each.path for each in attempts if each.failed or each.number or each.usage or each.role == TOOL)
    paths = {above for path in {*own, *also} for above in lineage(path)}
    return [each for each in attempts if each.path in paths] if paths else []


def name_client_calls(attempts: Sequence[PlacedAttempt]) -> None:
    """A call that is named only by its method takes the name of the server span under its step."""
    servers = {each.parent_id: each.operation for each in attempts if each.role == SERVING and each.parent_id}
    calls = (
        sorted((each for each in attempts if each.role == CLIENT_CALL), key=attrgetter("number"))
        if servers
        else []
    )
    # Graphs that sampling drops have no paths.
    by_step = {
        each.path or each.span_id: servers[each.span_id] for each in calls[::-1] if each.span_id in servers
    }
    for each in calls:
        if server := by_step.get(each.path or each.span_id):
            name = f"{server.name} at {server.service}" if server.service else server.name
            each.operation = Operation(each.operation.service, name)
