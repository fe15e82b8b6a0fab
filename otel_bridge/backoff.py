"""How long to pause after a failure, and when to stop trying."""

import random
import time
from collections.abc import Callable


def pause_after(failures: int, first: float, longest: float) -> float:
    """It doubles with each failure, with jitter so that those who failed together do not return together."""
    most = min(longest, first * 2 ** min(failures - 1, 20))
    return random.uniform(most / 2, most)


class Patience:
    """Runs out when nothing has gone well for `seconds`."""

    def __init__(
        self,
        seconds: float,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], object] = time.sleep,
    ) -> None:
        self._seconds, self._clock, self._sleep = seconds, clock, sleep
        self.renew()

    def renew(self) -> None:
        """Something went well."""
        self._failures, self._since = 0, self._clock()

    @property
    def is_over(self) -> bool:
        return self._clock() - self._since >= self._seconds

    def pause(self, first: float = 1.0, longest: float = 1.0) -> bool:
        """Before the next try. False, at once, if there is to be none."""
        if self.is_over:
            return False
        self._failures += 1
        self._sleep(pause_after(self._failures, first, longest))
        return True
