import io
import sys

from otel_bridge.log import printable


def escape_what_stdout_cannot_show() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def duration(microseconds: int) -> str:
    if microseconds < 1000:
        return f"{microseconds} us"
    if microseconds < 999_950:
        return f"{microseconds / 1000:.1f} ms"
    seconds = microseconds // 1_000_000
    return f"{microseconds / 1e6:.2f} s" if seconds < 120 else f"{seconds // 60:,} min {seconds % 60} s"


def shown(text: str, limit: int = 80) -> str:
    one_line = " ".join(text.split())
    return printable(one_line[:limit]) + ("..." if len(one_line) > limit else "")
