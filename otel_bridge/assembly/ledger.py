"""What is remembered of a trace once spans of it are placed.

The collector stores these structures field by field: changing them changes its format version.
"""

from collections.abc import MutableMapping

import msgspec

from otel_bridge.records.paths import ORDINAL_DIGITS
from otel_bridge.retries.candidates import Candidates
from otel_bridge.spans import Attempt, Span
from otel_bridge.statistics.attempts import PlacedAttempt

MAX_DEPTH = 256
# The length of the longest path in a node. The children of deeper spans hang from their ancestor there.
DEEPEST_PARENT = MAX_DEPTH * ORDINAL_DIGITS
# In place of a node's path: the span was left out, and so are all its descendants.
DROPPED, OVER_STEP_CAP, OVER_SPAN_CAP = "dropped", "step_cap", "span_cap"
# Likewise, except that a descendant that comes late and has failed starts a graph.
SAMPLED_OUT = "sampled"
# In place of `true_root_id`: another ledger may have used the trace's id, so no graph of this one does.
TRACE_ID_TAKEN = ""


class Node(msgspec.Struct, array_like=True, gc=False):
    """Where a placed span's children go."""

    # A key of `Ledger.graphs`; -1 for a dropped trace.
    graph: int
    path: str
    name: str = ""
    # A child with the same resource does not repeat it.
    resource_key: int = 0
    # These tell a span that comes again from another with its id. The second is of `start_mark`.
    kind: int = 0
    start: int = -1


class Graph(msgspec.Struct, array_like=True):
    graph_id: str
    zero_us: int
    # The node from which placeholders hang, and whether it is a span that we saw.
    root_id: str
    has_real_root: bool
    steps: int = 0
    spans: int = 0
    lost: int = 0
    truncated: bool = False
    closed: bool = False
    # The leading digits of each content id that was sent.
    values: set[str] = set()


class OpenStep(msgspec.Struct, array_like=True):
    """A `step-open` that no span has completed yet."""

    attempt: Attempt
    is_placeholder: bool


class Call(msgspec.Struct, array_like=True):
    """A model call whose tokens were counted."""

    span_id: str
    start_ns: int
    end_ns: int
    response_id: str
    # The instrumentation scopes that have reported it.
    scopes: list[str]


class Ledger(msgspec.Struct, array_like=True):
    """Each `MutableMapping` grows with the trace, so placing reads it only by key."""

    # By number, from 0.
    graphs: MutableMapping[int, Graph] = {}
    graph_count: int = 0
    # The numbers of the graphs whose trace-close is still to be built.
    unclosed: list[int] = []
    nodes: MutableMapping[str, Node] = {}
    # By `step_key`: the ordinal of that step's next child.
    next_ordinals: MutableMapping[str, int] = {}
    open_steps: dict[str, OpenStep] = {}
    # The same steps' span ids, by `step_key`.
    open_at: dict[str, list[str]] = {}
    # Spans left out before they ended, and the `Reason` to count when they do.
    unended: MutableMapping[str, str] = {}
    candidates: Candidates = {}
    # Model calls, by their input and output tokens, and again by their position.
    calls: MutableMapping[str, list[Call]] = {}
    # Of the open steps: how much their descendants said of model calls, and which are tools.
    reported_below: dict[str, int] = {}
    running_tools: set[str] = set()
    # The span with no parent, once it is placed. Orphans hang from it.
    true_root_id: str | None = None
    # Spans that were lost before they were placed, and are not yet counted in a trace-close.
    refused: int = 0
    # Sampling dropped spans of it. Late ones follow that, whatever the rate is by then.
    is_sampled_out: bool = False
    # Set if a lost ledger may have placed the same spans. Graph ids are derived from it, so they are new.
    recovery_salt: str = ""
    # By an id that two spans share: the resource of the calling one, if the called one's is another.
    shared_ids: dict[str, int] = {}
    # By graph: the attempts whose counts in the metrics a late span could change.
    notable: MutableMapping[int, list[PlacedAttempt]] = {}

    def add_graph(self, graph: Graph) -> int:
        number, self.graph_count = self.graph_count, self.graph_count + 1
        self.graphs[number] = graph
        self.unclosed.append(number)
        return number

    def open_step(self, span_id: str, step: OpenStep) -> None:
        self.open_steps[span_id] = step
        self.open_at.setdefault(step_key(step.attempt.graph, step.attempt.path), []).append(span_id)

    def end_step(self, span_id: str) -> Attempt:
        attempt = self.open_steps.pop(span_id).attempt
        self.reported_below.pop(span_id, None)
        self.running_tools.discard(span_id)
        key = step_key(attempt.graph, attempt.path)
        self.open_at[key].remove(span_id)
        if not self.open_at[key]:
            del self.open_at[key]
        return attempt

    def has_running_steps(self) -> bool:
        return any(not step.is_placeholder for step in self.open_steps.values())

    def has_sampled_out(self, span_id: str) -> bool:
        return (
            self.is_sampled_out and (node := self.nodes.get(span_id)) is not None and node.path == SAMPLED_OUT
        )

    def forget_ended_spans(self) -> None:
        """Keeps what open steps need to be completed, and to be given further children."""
        roots = (graph.root_id for graph in self.graphs.values())
        kept = {*self.open_steps, *self.unended, self.true_root_id, *roots}
        self.nodes = {span_id: node for span_id, node in self.nodes.items() if span_id in kept}
        self.candidates, self.calls = {}, {}
        steps = {step_key(node.graph, node.path) for node in self.nodes.values()}
        self.next_ordinals = {key: ordinal for key, ordinal in self.next_ordinals.items() if key in steps}
        for graph in self.graphs.values():
            graph.values = set()


def start_mark(span: Span) -> int:
    return span.start_ns // 1000 % 65536


def step_key(graph: int, path: str) -> str:
    return f"{graph} {path}"
