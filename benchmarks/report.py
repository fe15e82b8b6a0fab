"""Medians, spreads and ratios as a table, and the CPU figures as a chart."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import median

from benchmarks.measures import Figure

_CHARTED = ("Collector CPU, web", "Collector CPU, llm", "Exporter CPU, web", "Exporter CPU, llm")
_NAMES = {
    "ours": "otel-bridge",
    "peer": "Go Collector, durable",
    "peer, redacting": "Go Collector, durable and redacting",
    "stock": "Stock exporter",
}


class Report:
    def __init__(self, figures: Iterable[Figure]) -> None:
        self._values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self._units = {}
        for measure, unit, contender, value in figures:
            self._values[measure][contender].append(value)
            self._units[measure] = unit

    def table(self) -> str:
        lines = ["| Measure | Unit | Ours | Other | Ratio |", "|---|---|---|---|---|"]
        for measure, values in self._values.items():
            ours, others = values["ours"], [name for name in values if name != "ours"]
            start = f"| {measure} | {self._units[measure]} | {_spread(ours)} |"
            for name in others:
                # Round by round, so that a slow spell of the machine falls on both sides.
                ratios = [own / other for own, other in zip(ours, values[name], strict=True)]
                lines.append(f"{start} {name}: {_spread(values[name])} | {_spread(ratios)} |")
            if not others:
                lines.append(f"{start} | |")
        return "\n".join(lines)

    def draw(self, file: Path) -> None:
        from matplotlib.figure import Figure as Canvas

        canvas = Canvas(figsize=(10, 3.2), layout="constrained")
        for axes, measure in zip(canvas.subplots(2, 2).flat, _CHARTED, strict=True):
            values = self._values[measure]
            middles = [median(runs) for runs in values.values()]
            below, above = zip(
                *((median(r) - min(r), max(r) - median(r)) for r in values.values()), strict=True
            )
            colours = ["#2563eb" if name == "ours" else "#9ca3af" for name in values]
            bars = axes.barh([_NAMES[name] for name in values], middles, xerr=(below, above), color=colours)
            axes.bar_label(bars, fmt="%.0f", padding=4)
            axes.set_title(f"{measure} (µs a span)", loc="left", fontsize=10)
            axes.invert_yaxis()
            axes.margins(x=0.12)
            axes.spines[["top", "right"]].set_visible(False)
        canvas.savefig(file, dpi=110, metadata={"Software": None})


def _spread(values: list[float]) -> str:
    digits = 0 if median(values) >= 100 else 1 if median(values) >= 10 else 2
    return f"{median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"
