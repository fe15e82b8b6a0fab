"""Reads the ledgers of formats 1 and 2. Each is rewritten when its trace is next placed."""

from typing import Any

import msgspec

from otel_bridge.assembly.deadlines import Deadline
from otel_bridge.assembly.ledger import Ledger, step_key

# Format 1 ends with `unclosed`.
_FIELDS = (
    "graphs nodes open_steps unended candidates watched true_root_id refused unclosed "
    "calls reported_below running_tools is_split indexed_deadline is_sampled_out recovery_salt"
)
_ORDINALS_IN_GRAPH = 9


def upgraded(body: bytes) -> tuple[Ledger, bool, Deadline | None]:
    """The ledger, whether it is split, and the deadline of its indexed chunks."""
    old: dict[str, Any] = dict(zip(_FIELDS.split(), msgspec.msgpack.decode(body), strict=False))
    graphs = dict(enumerate(old["graphs"]))
    ordinals = {
        step_key(number, path): ordinal
        for number, graph in graphs.items()
        for path, ordinal in graph.pop(_ORDINALS_IN_GRAPH).items()
    }
    new = old | {"graphs": graphs, "graph_count": len(graphs), "next_ordinals": ordinals}
    defaults = msgspec.structs.asdict(Ledger())
    ledger = msgspec.convert([new.get(name, default) for name, default in defaults.items()], Ledger)
    for span_id, step in list(ledger.open_steps.items()):
        ledger.open_step(span_id, step)
    deadline = old.get("indexed_deadline")
    return ledger, old.get("is_split", False), deadline and Deadline(*deadline)
