"""A ledger as it is stored: whole, or once it is large, with its growing parts in rows."""

from collections.abc import Callable, Collection, Iterable, Iterator, MutableMapping
from functools import cache
from typing import Any

import msgspec

from collector.storage.earlier_ledgers import upgraded
from otel_bridge.assembly.deadlines import Deadline
from otel_bridge.assembly.ledger import Call, Graph, Ledger, Node
from otel_bridge.retries.candidates import Candidate, latest_overflow_key, name_key
from otel_bridge.spans import Span
from otel_bridge.statistics.attempts import PlacedAttempt

ReadRows = Callable[[Collection[str]], dict[str, bytes]]

# By field of the ledger: how its rows' keys begin, and what the rows hold.
_GROWING: dict[str, tuple[str, Any]] = {
    "graphs": ("graph", Graph),
    "nodes": ("node", Node),
    "next_ordinals": ("ordinal", int),
    "unended": ("unended", str),
    "candidates": ("candidates", list[Candidate]),
    "calls": ("calls", list[Call]),
    "notable": ("notable", list[PlacedAttempt]),
}
_pack = msgspec.msgpack.Encoder().encode
_decoder = cache(msgspec.msgpack.Decoder)


class StoredLedger(msgspec.Struct):
    ledger: Ledger = msgspec.field(default_factory=Ledger)
    is_split: bool = False
    # When the trace's indexed chunks must all be read; None if it has none.
    indexed_deadline: Deadline | None = None


def unpack_ledger(body: bytes) -> StoredLedger:
    stored = _decoder(StoredLedger | list[msgspec.Raw]).decode(body) if body else StoredLedger()
    return stored if isinstance(stored, StoredLedger) else StoredLedger(*upgraded(body))


pack_ledger: Callable[[StoredLedger], bytes] = _pack


class LedgerRows:
    """From its making until `close`, the ledger's growing parts are rows. What they held becomes rows too."""

    def __init__(self, ledger: Ledger, read: ReadRows) -> None:
        self._ledger, self._read = ledger, read
        # As they were stored; empty where there was none.
        self._bodies: dict[str, bytes] = {}
        self._parts = {name: _Part(*form, self._body) for name, form in _GROWING.items()}
        for name, part in self._parts.items():
            part.held |= getattr(ledger, name)
            self._bodies |= {f"{part.prefix} {key}": b"" for key in part.held}
            part.asked |= part.held.keys()
            setattr(ledger, name, part)

    def read_ahead(self, spans: Iterable[Span]) -> None:
        """Asks at once for the rows that placing any span takes, since each asking is a round trip."""
        keys = set()
        for span in spans:
            alike = name_key(span, span.name)
            keys |= {f"node {span.span_id}", f"node {span.parent_id}", f"unended {span.span_id}"}
            keys |= {f"candidates {alike}", f"candidates {latest_overflow_key(alike)}"}
        if keys := keys.difference(self._bodies):
            self._bodies |= dict.fromkeys(keys, b"") | self._read(keys)

    def close(self) -> tuple[dict[str, bytes], int]:
        """Empties those parts. Returns the rows that have changed, and the bytes by which they have grown."""
        for graph in self._parts["graphs"].held.values():
            graph.values = set()  # Forgetting which values were sent only means that one may be sent again.
        changes, growth = {}, 0
        for name, part in self._parts.items():
            setattr(self._ledger, name, {})
            for key in part.asked:
                row = f"{part.prefix} {key}"
                old, new = self._bodies[row], b"" if part.held.get(key, []) == [] else _pack(part.held[key])
                if new != old:
                    changes[row] = new
                    growth += len(new) - len(old) + len(row) * (bool(new) - bool(old))
        return changes, growth

    def _body(self, row: str) -> bytes:
        if row not in self._bodies:
            self._bodies[row] = self._read([row]).get(row, b"")
        return self._bodies[row]


class _Part(MutableMapping[Any, Any]):
    """One of the ledger's maps. It reads a key's row on first use."""

    def __init__(self, prefix: str, kind: Any, body_of: Callable[[str], bytes]) -> None:
        self.prefix, self._decode, self._body_of = prefix, _decoder(kind).decode, body_of
        self.held: dict[Any, Any] = {}
        self.asked: set[Any] = set()

    def _with(self, key: Any) -> dict[Any, Any]:
        if key not in self.asked:
            self.asked.add(key)
            if body := self._body_of(f"{self.prefix} {key}"):
                self.held[key] = self._decode(body)
        return self.held

    def __getitem__(self, key: Any) -> Any:
        return self._with(key)[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._with(key)[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._with(key)[key]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        raise TypeError("a ledger is read by key")

    def __len__(self) -> int:
        raise TypeError("a ledger is read by key")
