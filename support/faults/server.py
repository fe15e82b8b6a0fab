"""A records server that fails on command: `python -m support.faults.server PORT FILE`.

It appends what it takes to FILE. Each line of standard input names the fault to inject from then on, and
the end of input ends the process. It prints `took STEPS` or `fault NAME` for each request.
"""

import json
import os
import sys
import threading
import time
from typing import Any

import msgspec

from support.backend import RESET, Answer, RecordingBackend

HEALTHY = "healthy"
# The collector's `timeout` in the fault run, which the slow server outlasts.
TIMEOUT_SECONDS = 2
_SMALL_BYTES = 64 << 10
_PAGE = b"<!doctype html><title>Sign in</title>", {"Content-Type": "text/html"}
_REFUSALS = {
    "reset": RESET,
    "429": Answer(429, headers={"Retry-After": "1"}),
    **{str(status): Answer(status, b"no") for status in (500, 502, 503, 401, 403, 404)},
    "redirect": Answer(307, headers={"Location": "/sign-in"}),
    "200 with a page": Answer(200, *_PAGE),
    "200 with an error": Answer(200, b'{"ok": false}'),
    "400 to everything": Answer(400, b'{"error": "bad request"}'),
    "413 to everything": Answer(413),
}
# In a mode that starts with this, the server takes the records and replies with the rest of the mode.
REPLYING = "replying "
FAULTS = ("slow", "reset after storing", "413 above 64 KiB", *_REFUSALS)


class _Server(RecordingBackend):
    def __init__(self, port: int, file: str, mode: str) -> None:
        self.mode = mode
        self.writing = threading.Lock()
        self._file = file
        RecordingBackend.__init__(self, port)

    def answer(self, body: bytes, headers: Any) -> Answer:
        mode = self.mode
        refusal = (
            Answer(413) if mode == "413 above 64 KiB" and len(body) > _SMALL_BYTES else _REFUSALS.get(mode)
        )
        if refusal or mode in ("slow", "reset after storing"):
            self._say(f"fault {mode}")
        if refusal:
            return refusal
        records = msgspec.json.decode(body, type=list[msgspec.Raw])
        with self.writing, open(self._file, "ab") as file:
            file.write(b"\n".join([*records, b""]))
        steps = body.count(b'"kind":"step"')
        self._say(f"took {steps}")
        if mode == "slow":
            time.sleep(TIMEOUT_SECONDS + 0.5)
        if mode.startswith(REPLYING):
            self._say(f"fault {mode}")
            return Answer(200, mode.removeprefix(REPLYING).encode())
        receipt = Answer(200, json.dumps({"accepted": len(records), "rejected": []}).encode())
        return RESET if mode == "reset after storing" else receipt

    def _say(self, line: str) -> None:
        os.write(sys.stdout.fileno(), f"{line}\n".encode())


def main() -> None:
    server = _Server(int(sys.argv[1]), sys.argv[2], sys.stdin.readline().strip())
    for line in sys.stdin:
        server.mode = line.strip()
    # At once, with connections open, but not in the middle of a record.
    with server.writing:
        os._exit(0)


if __name__ == "__main__":
    main()
