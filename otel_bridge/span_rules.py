"""Settings that say something about the spans with a name or an attribute."""

import fnmatch
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from otel_bridge.configuration import one_of, switch, table_of, text
from otel_bridge.records.canonical import dump
from otel_bridge.spans import Span


def glob(written: Any) -> re.Pattern[str]:
    return re.compile(fnmatch.translate(text(written)))


def caseless_glob(written: Any) -> re.Pattern[str]:
    return re.compile(fnmatch.translate(text(written)), re.IGNORECASE)


@dataclass(frozen=True)
class SpanRule:
    name: re.Pattern[str]
    attribute: str | None
    value: re.Pattern[str] | None

    def matches(self, span: Span) -> bool:
        value = span.attribute(self.attribute) if self.attribute else ""
        if value is None or not self.name.match(span.name):
            return False
        if not self.value:
            return True
        return bool(self.value.match(value if type(value) is str else dump(value).decode()))


@dataclass(frozen=True)
class RetryRule(SpanRule):
    retryable: bool
    key: str | None


@dataclass(frozen=True)
class StatusRule(SpanRule):
    failed: bool


def keep_rule(written: Any) -> SpanRule:
    return SpanRule(**_selector(_table(written)))


def retry_rule(written: Any) -> RetryRule:
    table = _table(written, "retryable", "key")
    key = text(table["key"]) if "key" in table else None
    return RetryRule(**_selector(table), retryable=switch(table.get("retryable", True)), key=key)


def status_rule(written: Any) -> StatusRule:
    table = _table(written, "status")
    if "status" not in table:
        raise ValueError("a rule needs status=ok or status=error")
    return StatusRule(**_selector(table), failed=one_of("ok", "error")(table["status"]) == "error")


def _table(written: Any, *own_keys: str) -> Mapping[str, Any]:
    table, known = table_of(written), ("name", "attribute", "value", *own_keys)
    if not table.keys() <= set(known):
        raise ValueError("expected a table with the keys " + ", ".join(known))
    if "name" not in table and "attribute" not in table:
        raise ValueError("a rule needs a name or an attribute")
    if "value" in table and "attribute" not in table:
        raise ValueError("value needs an attribute")
    return table


def _selector(table: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "name": glob(table.get("name", "*")),
        "attribute": text(table["attribute"]) if "attribute" in table else None,
        "value": caseless_glob(str(table["value"])) if "value" in table else None,
    }
