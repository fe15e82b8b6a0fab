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
        ticket: int,
        fallback: Callable[[bytes, str, Origin, float, int], Span],
    ) -> list[Span]: ...

class JsonWriter:
    def __init__(self, fallback: Callable[[Any], bytes]) -> None: ...
    def dump(self, value: Any) -> bytes: ...

class Search:
    def __init__(self, words: Iterable[bytes]) -> None: ...
    def finds(self, text: bytes) -> bool: ...

def quote(text: bytes) -> Raw: ...
def pick(keys: tuple[str, ...], members: dict[str, Any]) -> dict[str, Any]: ...
def is_deeper(value: Any, limit: int) -> bool: ...
