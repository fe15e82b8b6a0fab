"""Keeps the growing parts of a large ledger as rows, so that placing reads only the keys that it asks for."""

from collections.abc import Callable, Iterator, MutableMapping
from functools import cache
from typing import Any

import msgspec

from otel_bridge.assembly.ledger import Call, Candidate, Ledger, Node

_pack = msgspec.msgpack.Encoder().encode
_decoder = cache(msgspec.msgpack.Decoder)


class _Rows(MutableMapping[str, Any]):
    """Holds what it was given, and reads any other key on first use."""

    def __init__(self, prefix: str, kind: Any, read: Callable[[str], bytes], given: Any) -> None:
        self._prefix = prefix
        self._decoder = _decoder(kind)
        self._read = read
        self._values: dict[str, Any] = dict(given)
        self._stored = dict.fromkeys(given, b"")

    def _load(self, key: str) -> None:
        if key not in self._stored:
            body = self._stored[key] = self._read(self._prefix + key)
            if body:
                self._values[key] = self._decoder.decode(body)

    def __getitem__(self, key: str) -> Any:
        self._load(key)
        return self._values[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._load(key)
        self._values[key] = value

    def __delitem__(self, key: str) -> None:
        self._load(key)
        del self._values[key]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[str]:
        raise TypeError("a split ledger is read by key")

    def __len__(self) -> int:
        raise TypeError("a split ledger is read by key")

    def changes(self) -> Iterator[tuple[str, tuple[bytes, bytes]]]:
        for key, old in self._stored.items():
            new = _pack(self._values[key]) if self._values.get(key, []) != [] else b""
            if new != old:
                yield self._prefix + key, (old, new)


def open_rows(ledger: Ledger, read: Callable[[str], bytes]) -> None:
    """Makes the ledger's maps read from rows. What they hold now becomes rows too."""
    ledger.is_split = True
    ledger.nodes = _Rows("node ", Node, read, ledger.nodes)
    ledger.unended = _Rows("unended ", str, read, ledger.unended)
    ledger.candidates = _Rows("candidates ", list[Candidate], read, ledger.candidates)
    ledger.calls = _Rows("calls ", list[Call], read, ledger.calls)
    for number, graph in enumerate(ledger.graphs):
        graph.next_ordinals = _Rows(f"ordinal {number} ", int, read, graph.next_ordinals)


def close_rows(ledger: Ledger) -> dict[str, tuple[bytes, bytes]]:
    """Empties the maps, and returns each changed row's body before and after."""
    maps = [
        ledger.nodes,
        ledger.unended,
        ledger.candidates,
        ledger.calls,
        *(graph.next_ordinals for graph in ledger.graphs),
    ]
    changes = dict(change for each in maps if isinstance(each, _Rows) for change in each.changes())
    ledger.nodes, ledger.unended, ledger.candidates, ledger.calls = {}, {}, {}, {}
    ledger.watched = set()
    for graph in ledger.graphs:
        # Forgetting which values were sent only means that one may be sent again.
        graph.values = set()
        if isinstance(graph.next_ordinals, _Rows):
            graph.next_ordinals = {}
    return changes
