"""What got clearly better or worse since an earlier report, by step, so that traffic changes nothing."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import astuple

from otel_bridge.errors import SettingError

_LEAST_RATIO, _LEAST_DEVIATIONS = 1.25, 2
# So many more retries a step need no statistics, as in a test that makes one call.
_PLAIN_RISE = 0.5
# A test's mock server gets another port in each run.
_LOCAL_PORT = re.compile(r"( (?:localhost|127[.0-9]+|\[?::1\]?)):\d+")


class _Row(msgspec.Struct):
    service: str | None
    name: str
    steps: int
    attempts: int
    input_tokens: int
    output_tokens: int
    wasted_tokens: int
    hidden_retries: int = 0

    @property
    def retries(self) -> int:
        return self.attempts - self.steps + self.hidden_retries


class Baseline(msgspec.Struct):
    operations: list[_Row]


def read_baseline(file: Path) -> Baseline:
    try:
        return msgspec.convert(json.loads(file.read_bytes()), Baseline)
    except (OSError, ValueError, RecursionError) as error:
        raise SettingError(f"the baseline {file} is not the output of report --json: {error}") from None


def _by_operation(report: Baseline) -> dict[tuple[str | None, str], _Row]:
    rows: dict[tuple[str | None, str], _Row] = {}
    for row in (row for row in report.operations if row.steps > 0):
        key = row.service, _LOCAL_PORT.sub(r"\1", row.name)
        counts = zip(astuple(row)[2:], astuple(rows.get(key, _Row(*key, 0, 0, 0, 0, 0)))[2:], strict=True)
        rows[key] = _Row(*key, *map(sum, counts))
    return rows


def changes(baseline: Baseline, report: dict[str, Any]) -> Iterator[dict[str, Any]]:
    earlier = _by_operation(baseline)
    for key, now in _by_operation(msgspec.convert(report, Baseline)).items():
        # A new operation is compared with one that wasted nothing.
        before = earlier.get(key) or _Row(None, "", now.steps, now.steps, 0, 0, 0)
        tokens = (
            max(row.input_tokens + row.output_tokens, 0) / max(row.attempts, 1) for row in (before, now)
        )
        # Tokens come a call at a time, which is what makes them vary.
        for measure, unit in ("retries", 1), ("wasted_tokens", next(filter(None, tokens), 1)):
            old, new = (max(getattr(row, measure), 0) / row.steps for row in (before, now))
            pooled = (old * before.steps + new * now.steps) / (before.steps + now.steps)
            deviation = math.sqrt(pooled * unit * (1 / before.steps + 1 / now.steps))
            is_clear = abs(new - old) >= min(_LEAST_DEVIATIONS * deviation, _PLAIN_RISE * unit)
            if is_clear and max(old, new) > _LEAST_RATIO * min(old, new):
                figures = {"measure": measure, "before": round(old, 4), "after": round(new, 4)}
                yield {"service": now.service, "name": now.name, **figures, "is_worse": new > old}
