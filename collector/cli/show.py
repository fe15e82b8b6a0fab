from dataclasses import dataclass

from collector.cli import file_run
from collector.cli.flags import Given
from otel_bridge.configuration import setting, switch

SUMMARY = "Draw the traces of files or stores as trees in the terminal."


@dataclass(frozen=True)
class ShowSettings:
    why: bool = setting(False, switch, "say why each retry was grouped, and why each near miss was not")


SETTINGS = (ShowSettings, *file_run.SETTINGS)
add_operands = file_run.add_operands


def run(given: Given) -> int:
    # It loads rich, which the other commands can do without.
    from collector.cli.display.drawing import Drawing

    source = file_run.FileRun(given, prints=True, explains=given.settings(ShowSettings).why)
    drawing = Drawing()
    return 0 if source.pass_on(drawing.draw, lambda: not drawing.faults) else 1
