from dataclasses import dataclass

from collector.cli import file_run
from collector.cli.display.terminal import escape_what_stdout_cannot_show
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

    source = file_run.Input(given)
    escape_what_stdout_cannot_show()
    drawing = Drawing()
    succeeded = file_run.run_over(
        source,
        drawing.draw,
        prints=True,
        explains=given.settings(ShowSettings).why,
        finish=lambda: not drawing.faults,
    )
    return 0 if succeeded else 1
