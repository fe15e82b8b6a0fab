"""An import whose checkpoint has the same name in every run: its addresses are fixed, and reached by proxy.

`format-2/write.py` runs it under the released code.
"""

from support.histories import EPOCH, HOUR, history, time_of
from support.program import run

TRACES = list(history(1500))


def run_import(store, backend, directory):
    places = "zipkin+http://zipkin.test", "--endpoint", "http://graphs.test", "--data-dir", directory
    day = "--since", time_of(EPOCH), "--until", time_of(EPOCH + 24 * HOUR)
    flags = "--proxy", backend.url, "--filter-names", "noise", "--give-up-after", "1s"
    return run("import", *places, *day, *flags, HTTP_PROXY=store.operand.removeprefix("zipkin+"))
