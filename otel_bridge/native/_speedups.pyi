from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Raw

from otel_bridge.spans import Event, Origin, Span

class SpanReader:
    def __init__(self, span: type[Span], event: type[Event], number: Callable[[float], Any]) -> None: ...
    def read(
        self,
        items: list[bytes],
        trace_id: str,
        origin: Origin,
        arrived: float,
        index: int,
        fallback: Callable[[bytes, str, Origin, float, int], Span],
    ) -> list[Span]: ...

class JsonWriter:
    def __init__(self, fallback: Callable[[Any], bytes]) -> None: ...
    def dump(self, value: Any) -> bytes: ...

class StepWriter:
    def __init__(
        self,
        keys_type: type[tuple[str, ...]],
        fallback: Callable[[Any], bytes],
        might_hold_secret: Callable[[bytes], bool],
        shared_members: Callable[[Origin, int, bool], tuple[tuple[str, bytes], ...]],
        own_members: Callable[[Span], dict[str, Any]],
        max_slot: int,
        remembered_digits: int,
    ) -> None: ...
    def write(
        self,
        span: Span,
        plan: Any,
        name: str,
        notes: dict[str, Any],
        with_resource: bool,
        searches: bool,
        attempt: Any,
        started_us: int,
        duration_us: int,
        graph: Any,
        lines: list[bytes],
        /,
    ) -> bool: ...

class PlainPlacer:
    def __init__(
        self,
        writer: StepWriter,
        node_type: type,
        plan_of: Callable[[Span, Any], Any],
        step_name: Callable[[str], str],
        searches: bool,
        max_spans: int,
        max_path: int,
        longest_us: int,
    ) -> None: ...
    def place(
        self,
        order: list[int],
        position: int,
        spans: list[Span],
        shapes: list[Any],
        parents: list[str],
        others: set[str],
        ledger: Any,
        records: dict[int, list[bytes]],
        placed: list[Span],
    ) -> int: ...

class WordSearch:
    def __init__(self, words: Iterable[bytes]) -> None: ...
    def finds(self, text: bytes) -> bool: ...

def spans_by_trace(items: Iterable[bytes]) -> dict[bytes, list[bytes]] | None: ...
def quote(text: bytes) -> Raw: ...
def rewrite(text: str) -> Raw | None: ...
def survey(members: dict[Any, Any]) -> tuple[int, list[Any]]: ...
def pick(keys: tuple[str, ...], members: dict[str, Any]) -> dict[str, Any]: ...
def is_deeper(value: Any, limit: int) -> bool: ...
