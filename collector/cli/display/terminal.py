import io
import sys

from otel_bridge.log import printable


def escape_what_stdout_cannot_show() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def shown(text: str, limit: int = 80) -> str:
    one_line = " ".join(text.split())
    return printable(one_line[:limit]) + ("..." if len(one_line) > limit else "")
