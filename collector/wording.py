"""Numbers as people read them."""


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def duration(microseconds: int) -> str:
    if microseconds < 1000:
        return f"{microseconds} us"
    if microseconds < 999_950:
        return f"{microseconds / 1000:.1f} ms"
    seconds = microseconds // 1_000_000
    return f"{microseconds / 1e6:.2f} s" if seconds < 120 else f"{seconds // 60:,} min {seconds % 60} s"


def dollars(amount: float) -> str:
    return (
        f"${amount:,.2f}" if amount >= 1 or not amount else f"${amount:.4f}" if amount >= 1e-4 else "<$0.0001"
    )
