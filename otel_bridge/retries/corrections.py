"""A failure may tell the caller what to change. The call that changes only that is its next attempt."""

import re
from typing import Any

from msgspec.structs import replace

from otel_bridge.retries.candidates import Candidate
from otel_bridge.retries.failures import Failure, is_conflict
from otel_bridge.retries.relatives import Relatives
from otel_bridge.retries.run_shape import RunShape
from otel_bridge.spans import Span

# A URL's path says which item is meant, so it is passed over. A version or an amount has a digit.
_VERSION = re.compile(r"\A((?:\w+://|/)[^?\s]*)|\b\w*?\d\w*+")


def correction(earlier: Candidate, span: Span, relatives: Relatives) -> str | None:
    """What was changed, in words. Only spans that are placed together can be compared so."""
    failed, reader = relatives.get(earlier.span_id), relatives.reader
    if failed and earlier.evidence.failure is Failure.CREDENTIALS:
        without, words = reader.without_secrets, "a fresh credential"
    elif failed and is_conflict(failed) and RunShape(earlier, span, relatives).has_read_again():
        without, words = _without_versions, "a new version or value, after a conflict and a fresh read"
    else:
        return None
    before, after = (reader.read(without(each), (), False) for each in (failed, span))
    return None if before.difference(after) else words


def _without_versions(span: Span) -> Span:
    def steady(value: Any) -> Any:
        return _VERSION.sub(lambda found: found[1] or "0", str(value))

    return replace(span, attributes={key: steady(value) for key, value in span.attributes.items()})
