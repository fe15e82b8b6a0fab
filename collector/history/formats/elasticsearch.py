"""What Elasticsearch and OpenSearch put around stored spans: search replies, dumps and bulk files."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from collector.history.formats.marks import Incomplete

# The other indices of Jaeger, which a dump of `jaeger-*` takes along, and the actions of a bulk file.
_NO_SPANS = ({"serviceName", "operationName"}, {"timestamp", "dependencies"})
_ACTIONS = ({"index"}, {"create"})


def contents(document: dict[str, Any]) -> list[Any] | None:
    """What the object holds, or None if it is not Elasticsearch's."""
    if type(document.get("_source")) is dict:
        return [document["_source"]]
    if (hits := _hits(document)) is not None:
        return [hits]
    for key in ("responses", "docs"):
        if type(parts := document.get(key)) is list and any(map(_is_part, parts)):
            return [parts]
    is_action = document.keys() in _ACTIONS and all(type(each) is dict for each in document.values())
    return [] if is_action or document.keys() in _NO_SPANS else None


def marks(document: dict[str, Any]) -> Iterator[Incomplete]:
    if document.get("timed_out") is True or document.get("terminated_early") is True:
        yield Incomplete("Elasticsearch ended the search early")
    if type(shards := document.get("_shards")) is dict and shards.get("failed"):
        yield Incomplete(f"the search failed on {shards['failed']} of Elasticsearch's shards")


class HitCount:
    """A search gives a page of its matches. Its other pages, known by their total, may be in any file."""

    def __init__(self) -> None:
        # By the total, and whether there are more: Elasticsearch stops counting at 10,000 by default.
        self._page_sizes: dict[tuple[int, bool], list[int]] = defaultdict(list)

    def add(self, document: dict[str, Any]) -> None:
        if (hits := _hits(document)) is not None:
            total = document["hits"].get("total")
            total = total if type(total) is dict else {"value": total}
            if type(matched := total.get("value")) is int:
                self._page_sizes[matched, total.get("relation") == "gte"].append(len(hits))

    def marks(self) -> Iterator[str]:
        for (matched, has_more), sizes in self._page_sizes.items():
            # With no exact total, only a short last page shows that the search came to its end.
            if sum(sizes) < matched or (has_more and min(sizes) == max(sizes)):
                yield (
                    f"an Elasticsearch search matched {matched:,}{' or more' if has_more else ''} documents, "
                    f"but the input has {sum(sizes):,}: save its other pages, or dump the index"
                )


def _hits(document: dict[str, Any]) -> list[Any] | None:
    outer = document.get("hits")
    return hits if type(outer) is dict and type(hits := outer.get("hits")) is list else None


def _is_part(value: Any) -> bool:
    return type(value) is dict and ("_source" in value or _hits(value) is not None)
