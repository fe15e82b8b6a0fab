"""What the walk needs of a store's query API."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from collector.history.stores.client import Failed, Query, Response, StoreClient
from collector.history.stores.listings import Listed, Listing

# The traces that a search asks for.
LIMIT = 500
_SPANS_A_REPLY, _FEW_TRACES = 40_000, 20


class Window(NamedTuple):
    """From `start` up to `end`, in nanoseconds. Both are multiples of the store's `UNIT`."""

    start: int
    end: int

    @property
    def width(self) -> int:
        return self.end - self.start


@dataclass
class Page:
    """The reply to a search, or to a fetch of whole traces."""

    traces: Listing = field(default_factory=Listing)
    # Why it may lack traces or spans, whatever their number.
    cut: str = ""
    # The reply itself, where it has the traces' spans.
    body: bytes = b""

    @property
    def ample_limit(self) -> int:
        """One that leaves room for more, even where each span counts against it."""
        return max(LIMIT, 2 * len(self.traces.span_starts))

    @property
    def bulk(self) -> float:
        """1 for as much as a reply should hold. A few large traces are no smaller in a narrower window."""
        traces, spans = len(self.traces), len(self.traces.span_starts)
        return max(traces / LIMIT, min(spans / _SPANS_A_REPLY, traces / _FEW_TRACES))


class StoreApi(ABC):
    # The finest time that a search can name, and the widest window worth asking for.
    UNIT: ClassVar[int]
    WIDEST: ClassVar[int]
    # How long before now a search silently ends.
    BLIND_FOR: ClassVar[int] = 0
    PING: ClassVar[str]
    # Whether one request can fetch several traces.
    fetches_several = False
    # How far back it searches, where it is known to keep traces for longer than that.
    reach: int | None = None

    def __init__(self, client: StoreClient) -> None:
        self.client = client
        self.name = client.name

    def connect(self, services: Sequence[str]) -> Sequence[str]:
        """The services to search one by one. An empty name stands for all."""
        return services or [""]

    @abstractmethod
    def search_request(self, service: str, window: Window, limit: int) -> tuple[str, Query]:
        """It must match all of the window, and may match a `UNIT` more at each end."""

    @abstractmethod
    def read_page(self, response: Response) -> Page: ...

    @abstractmethod
    def fetch(self, trace: Listed) -> Page:
        """By id, since a search may give only a part of a trace."""

    def fetch_together(self, trace_ids: Sequence[str]) -> Page | None:
        """Several traces in one request; None where they have to be fetched one by one."""
        if not self.fetches_several:
            return None
        try:
            fetched = self._fetch_batch(trace_ids)
        except Failed as failure:
            if failure.status in (400, 404, 405, 414):
                self.fetches_several = False
            return None
        is_whole = fetched and not fetched.cut and fetched.traces.keys() == Listing.keys_of(trace_ids)
        return fetched if is_whole else None

    def _fetch_batch(self, trace_ids: Sequence[str]) -> Page | None:
        return None
