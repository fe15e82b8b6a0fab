from otel_bridge.log import printable


def shown(text: str, limit: int = 80) -> str:
    one_line = " ".join(text.split())
    return printable(one_line[:limit]) + ("..." if len(one_line) > limit else "")
