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

class WordSearch:
    def __init__(self, words: Iterable[bytes]) -> None: ...
    def finds(self, text: bytes) -> bool: ...

def spans_by_trace(items: Iterable[bytes]) -> dict[bytes, list[bytes]] | None: ...
def quote(text: bytes) -> Raw: ...
def rewrite(text: str) -> Raw | None: ...
def survey(members: dict[Any, Any]) -> tuple[int, list[Any]]: ...
