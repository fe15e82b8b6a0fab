from collections.abc import Callable, Iterable
from typing import Any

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

class WordSearch:
    def __init__(self, words: list[bytes]) -> None: ...
    def positions(self, text: str) -> list[int]: ...
    def finds(self, text: str) -> bool: ...
    def flagged(self, members: dict[str, Any]) -> list[str]: ...

def spans_by_trace(items: Iterable[bytes]) -> dict[bytes, list[bytes]] | None: ...
