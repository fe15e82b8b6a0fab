"""Takes the server through its faults in a seeded order, each for a while, over and over."""

import random
import threading
from functools import partial

from support.faults.report import wait_until
from support.faults.rig import Rig
from support.faults.server import FAULTS, HEALTHY

DOWN = "down"
ALL_FAULTS = (DOWN, *FAULTS)


class FaultInjector:
    def __init__(self, rig: Rig, seed: int) -> None:
        self._rig = rig
        self._random = random.Random(f"{seed} injector")
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def times_hit(self, fault: str) -> int:
        """Requests that the fault answered. A server that is down is seen only in the collector's log."""
        return (
            self._rig.log.count("cannot connect") if fault == DOWN else self._rig.server.fault_counts[fault]
        )

    def finish_remaining(self) -> None:
        """From now on, only the faults that were never hit, with no healthy period between them."""
        self._ending.set()

    def join(self) -> None:
        self._thread.join()

    def _run(self) -> None:
        try:
            while not self._ending.is_set():
                for fault in self._random.sample(ALL_FAULTS, len(ALL_FAULTS)):
                    self._inject(fault, self._random.uniform(0.5, 2), self._random.uniform(0.5, 3))
            # The fault that lets records through comes last, so that the others still have requests to fail.
            for fault in sorted(ALL_FAULTS, key=lambda name: name.startswith("413 above")):
                if not self.times_hit(fault):
                    self._set_mode(fault)
                    wait_until(partial(self.times_hit, fault), f"the collector meets {fault!r}", 120)
        finally:
            self._set_mode(HEALTHY)

    def _inject(self, fault: str, bad_seconds: float, good_seconds: float) -> None:
        ending, before = self._ending, self.times_hit(fault)
        if not ending.is_set():
            self._set_mode(fault)
            wait_until(lambda: ending.is_set() or self.times_hit(fault) > before, f"it meets {fault!r}")
            if not ending.wait(bad_seconds):
                self._set_mode(HEALTHY)
                ending.wait(good_seconds)

    def _set_mode(self, mode: str) -> None:
        if mode == DOWN:
            self._rig.server.stop()
        else:
            self._rig.server.set_mode(mode)
