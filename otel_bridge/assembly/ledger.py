"""What is remembered of a trace once spans of it are placed.

The collector stores these structures field by field: changing them changes its format version.
"""

from collections.abc import MutableMapping

import msgspec

from otel_bridge.records.paths import ORDINAL_DIGITS
from otel_bridge.retries.evidence import Evidence

MAX_DEPTH = 256
# The length of the longest path in a node. The children of deeper spans hang from their ancestor there.
DEEPEST_PARENT = MAX_DEPTH * ORDINAL_DIGITS
# In place of a node's path: the span was left out, and so are all its descendants.
DROPPED, OVER_STEP_CAP, OVER_SPAN_CAP = "dropped", "step_cap", "span_cap"
LEFT_OUT = frozenset({DROPPED, OVER_STEP_CAP, OVER_SPAN_CAP})
# Likewise, except that a descendant that comes late and has failed starts a graph.
SAMPLED_OUT = "sampled"
# In place of `true_root_id`: another ledger may have used the trace's id, so no graph of this one does.
TRACE_ID_TAKEN = ""


class Node(msgspec.Struct, array_like=True, gc=False):
    """Where a placed span's children go."""

    # An index into `Ledger.graphs`; -1 for a dropped trace.
    graph: int
    path: str
    name: str = ""
    # A child with the same resource does not repeat it.
    resource_key: int = 0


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
    next_ordinals: MutableMapping[str, int] = {}
    # The leading digits of each content id that was sent.
    values: set[str] = set()


class Attempt(msgspec.Struct, array_like=True, gc=False):
    """A position that a span was given."""

    graph: int
    path: str
    number: int
    parent_name: str | None
    declared: bool = False
    evidence_name: str = ""


class OpenStep(msgspec.Struct, array_like=True):
    """A `step-open` that no span has completed yet."""

    attempt: Attempt
    is_placeholder: bool


class Candidate(msgspec.Struct, array_like=True):
    """The latest attempt of a step that a later span may continue."""

    attempt: Attempt
    start_ns: int
    end_ns: int
    failed: bool
    evidence: Evidence
    # The same call ran beside it, as in a pool of workers.
    crowded: bool = False
    span_id: str = ""
    # Since the attempt before it.
    pause_ns: int = 0
    # It consumed the one message that its parent sent.
    is_sole_message: bool = False
    # A digest of the id with which that message was sent.
    message_id: bytes = b""


class Call(msgspec.Struct, array_like=True):
    """A model call whose tokens were counted."""

    span_id: str
    start_ns: int
    end_ns: int
    response_id: str
    # The instrumentation scopes that have reported it.
    scopes: list[str]


class Deadline(msgspec.Struct, array_like=True, frozen=True):
    """After `silence` with no arrival, and at `latest` in any case."""

    silence: float
    latest: float

    def at(self, last_arrival: float) -> float:
        return min(last_arrival + self.silence, self.latest)

    def earliest(self, other: "Deadline | None") -> "Deadline":
        other = other or self
        return Deadline(min(self.silence, other.silence), min(self.latest, other.latest))


class Ledger(msgspec.Struct, array_like=True):
    graphs: list[Graph] = []
    nodes: MutableMapping[str, Node] = {}
    open_steps: dict[str, OpenStep] = {}
    # Spans left out before they ended, and the counter to raise when they do: `spans.lost.step_cap`.
    unended: MutableMapping[str, str] = {}
    candidates: MutableMapping[str, list[Candidate]] = {}
    # The parent id and call name of spans that a later span might continue.
    watched: set[tuple[str, str]] = set()
    # The span with no parent, once it is placed. Orphans hang from it.
    true_root_id: str | None = None
    # Spans refused at a limit, not yet counted in a trace-close.
    refused: int = 0
    # The numbers of the graphs whose trace-close is still to be built.
    unclosed: list[int] = []
    # Model calls, by their input and output tokens, and again by their graph and path.
    calls: MutableMapping[str, list[Call]] = {}
    # Of the open steps: how much their descendants said of model calls, and which are tools.
    reported_below: dict[str, int] = {}
    running_tools: set[str] = set()

    # The collector keeps a large ledger's `MutableMapping`s apart, to be read by key, and no `watched`.
    is_split: bool = False
    # When the chunks that the collector reads only on demand must all be read; None if there are none.
    indexed_deadline: Deadline | None = None
    # Sampling dropped spans of it. Late ones follow that, whatever the rate is by then.
    is_sampled_out: bool = False
    # Set if a lost ledger may have placed the same spans. Graph ids are derived from it, so they are new.
    recovery_salt: str = ""

    def has_running_steps(self) -> bool:
        return any(not step.is_placeholder for step in self.open_steps.values())

    def has_sampled_out(self, span_id: str) -> bool:
        return (
            self.is_sampled_out and (node := self.nodes.get(span_id)) is not None and node.path == SAMPLED_OUT
        )

    def forget_ended_spans(self) -> None:
        """Keeps what open steps need to be completed, and to be given further children."""
        kept = {*self.open_steps, *self.unended, self.true_root_id, *(graph.root_id for graph in self.graphs)}
        self.nodes = {span_id: node for span_id, node in self.nodes.items() if span_id in kept}
        self.candidates, self.watched, self.calls = {}, set(), {}
        paths = {node.path for node in self.nodes.values()}
        for graph in self.graphs:
            graph.next_ordinals = {path: n for path, n in graph.next_ordinals.items() if path in paths}
            graph.values = set()
