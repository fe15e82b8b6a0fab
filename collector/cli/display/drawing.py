"""Draws graphs as trees. Text reaches rich as segments, so that none of it is taken for markup."""

from collections.abc import Iterator
from typing import NamedTuple

from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from collector.cli.display.hints import hint_of
from collector.cli.display.outline import Branch, Outline, outlines_of
from collector.cli.display.terminal import shown
from collector.wording import counted, duration
from otel_bridge.assembly.outbox_entries import OutboxEntry
from otel_bridge.assembly.tree import MISSING_NAME
from otel_bridge.records.kinds import Step
from otel_bridge.retries.matching import WHY

_NAME_CHARACTERS, _WHY_CHARACTERS = 120, 300

# Text and its style.
Part = tuple[str, str]


class _Guides(NamedTuple):
    branch: str
    last_branch: str
    trunk: str


_LINES, _ASCII_LINES = _Guides("├─ ", "└─ ", "│  "), _Guides("|- ", "`- ", "|  ")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit by itself, with another status than the other commands.


class Drawing:
    def __init__(self) -> None:
        self._console = _Console()
        self._guides = _ASCII_LINES if self._console.options.ascii_only else _LINES
        self.faults = 0

    def draw(self, entries: list[OutboxEntry]) -> None:
        outlines, faults = outlines_of(entries, "drawn")
        self.faults += faults
        for outline in outlines:
            segments = [*_line("", _heading(outline)), *self._tree(outline), Segment.line()]
            self._console.print(Segments(segments), crop=False)

    def _tree(self, outline: Outline) -> Iterator[Segment]:
        guides = self._guides
        pending: list[tuple[Branch, str, str, object]] = [
            (root, "", "", None) for root in outline.roots()[::-1]
        ]
        while pending:
            node, branch, indent, outer_service = pending.pop()
            yield from _line(branch, _row(outline, node, outer_service))
            if why := node.span_entry.get(WHY):
                verdict = "a retry" if node.record.attempt else "not a retry"
                guide = indent + (guides.trunk if node.children else "   ")
                yield from _line(guide, iter([(f"{verdict}: {shown(str(why), _WHY_CHARACTERS)}", "yellow")]))
            service = node.span_entry.get("service")
            for position, child in enumerate(reversed(node.children)):
                own, below = (guides.branch, guides.trunk) if position else (guides.last_branch, "   ")
                pending.append((child, indent + own, indent + below, service))


def _line(guide: str, parts: Iterator[Part]) -> Iterator[Segment]:
    yield Segment(guide, Style.parse("dim"))
    for position, (text, style) in enumerate(part for part in parts if part[0]):
        yield Segment("  " if position else "")
        yield Segment(text, Style.parse(style))
    yield Segment.line()


def _heading(outline: Outline) -> Iterator[Part]:
    yield f"graph {shown(outline.id)}", "bold"
    if opening := outline.opening:
        yield shown(opening.started_at), "dim"
        if (trace_id := opening.tags.get("otel.trace_id", outline.id)) != outline.id:
            yield f"of trace {shown(trace_id)}", "dim"
    yield counted(len({path for path, _ in outline.attempts}), "step"), "none"
    if retries := sum(attempt > 0 for _, attempt in outline.attempts):
        yield counted(retries, "retry", "retries"), "yellow"
    if not outline.closing:
        yield "not closed", "magenta"
    elif outline.closing.records_lost:
        yield f"{outline.closing.records_lost:,} lost", "red"
    if outline.closing and outline.closing.truncated:
        yield "truncated", "red"


def _row(outline: Outline, node: Branch, outer_service: object) -> Iterator[Part]:
    step = node.record
    name, ended = shown(step.name, _NAME_CHARACTERS), step if isinstance(step, Step) else None
    yield name, "red" if ended and ended.status == "error" else "none"
    if (service := node.span_entry.get("service")) and service != outer_service:
        yield f"[{shown(str(service))}]", "blue"
    if node.is_retried:
        yield f"attempt {step.attempt}", "yellow"
    if ended:
        yield duration(ended.duration_us), "cyan"
    else:
        yield "not in the input" if step.name == MISSING_NAME else "running", "magenta"
    if (hint := shown(hint_of(outline.slot(step, "input")))) not in name:
        yield hint, "dim"
    if ended and ended.status == "error":
        error = outline.slot(step, "error")
        message = error.get("message") if type(error) is dict else None
        yield "failed: " + shown(": ".join(map(str, filter(None, (ended.error_class, message))))), "bold red"
    if ended and (cut := [slot for slot, handle in ended.slots.items() if handle.state == "truncated"]):
        yield shown(", ".join(cut)) + " truncated", "yellow"
