from collector.cli import operands
from collector.cli.display.terminal import escape_what_stdout_cannot_show
from collector.cli.file_run import run_over
from collector.cli.flags import Given
from collector.history.files import find_sources
from otel_bridge.settings import GraphSettings

SUMMARY = "Draw trace files as trees in the terminal."
SETTINGS = (GraphSettings,)
add_operands = operands.add_operands


def run(given: Given) -> int:
    from collector.cli.display.drawing import (
        Drawing,  # It loads rich, which the other commands can do without.
    )

    settings, sources = given.settings(GraphSettings), find_sources(given.arguments.files)
    escape_what_stdout_cannot_show()
    drawing = Drawing()
    return (
        0 if run_over(sources, settings, drawing.draw, prints=True, finish=lambda: not drawing.faults) else 1
    )
