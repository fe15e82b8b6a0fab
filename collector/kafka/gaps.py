"""Retention and transaction markers leave gaps between offsets.

We commit past a gap only if a second fetch finds it too.
"""


class Gaps:
    """One partition's. A second fetch checks all that the first found, since each transaction leaves one."""

    def __init__(self) -> None:
        self._starts: set[int] = set()
        self._next = -1

    def is_new(self, expected: int, offset: int) -> bool:
        if not 0 <= expected < offset or expected in self._starts:
            return False
        self._starts, self._next = set(), expected
        return True

    def note(self, offset: int, *, is_end: bool) -> None:
        """Takes what the first fetch returned from the new gap on."""
        if 0 <= self._next < offset:
            self._starts.add(self._next)
        self._next = offset if is_end else offset + 1
