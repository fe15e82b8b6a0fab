"""Counts of what became of everything taken in.

For spans and log records:  received = placed + waiting + duplicate + filtered + lost.
For records:                queued = delivered + waiting + rejected.
"""

from collections import Counter

from otel_bridge.notices import Notices

SPANS, LOGS, RECORDS = "spans", "logs", "records"

# A filter on spans, a rule that drops traces, and Logfire's spans that announce a start or carry a log.
FILTER_REASONS = ("span", "trace", "start_notice", "log")
LOSS_REASONS = {
    "invalid": "their trace or span id is not valid",
    "conflicting_id": "another span of the trace has the same id",
    "step_cap": "their graph has 10,000 steps",
    "span_cap": "their graph has 100,000 spans",
    "untranslatable": "they could not be translated",
    "trace_too_large": "too many spans of their trace are waiting",
    "memory": "the memory bound was reached",
    "shutdown": "they came after shutdown",
    "quota": "waiting log records have used their share of space",
    "late": "their span was already placed",
    "no_span": "they belong to no span that arrived",
}


class Books(Counter[str]):
    """Keys are `subject.fate` or `subject.fate.reason`, such as `spans.lost.step_cap`."""

    def lose(self, subject: str, reason: str, number: int = 1) -> None:
        self[f"{subject}.lost.{reason}"] += number

    def by_reason(self, subject: str, fate: str) -> dict[str, int]:
        prefix = f"{subject}.{fate}."
        return {
            key.removeprefix(prefix): n for key, n in sorted(self.items()) if key.startswith(prefix) and n
        }

    def report_losses(self, notices: Notices) -> None:
        for reason, number in self.by_reason(SPANS, "lost").items():
            notices.tally(f"%d spans lost: {LOSS_REASONS[reason]}", number)
        for reason, number in self.by_reason(LOGS, "lost").items():
            notices.tally(f"%d log records left out: {LOSS_REASONS[reason]}", number)
        if number := self["graphs.late_loss"]:
            notices.tally("%d spans are missing from graphs whose trace-close was already built", number)
