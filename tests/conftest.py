import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from support.assembly import Timeline
from support.backend import RecordingBackend
from support.collector import Bench
from support.program import ANY_PORTS, Program

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# A shell's background job ignores SIGINT, and the programs that we start and interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_make_parametrize_id(val, argname):
    """Keeps bytes out of test names. gzip's hold the time, and every test process must see the same names."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(autouse=True)
def _no_ambient_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith("OTEL_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def backend():
    server = RecordingBackend()
    yield server
    server.stop()


@pytest.fixture
def start():
    """Starts a command of the program, and kills it after the test."""
    started = []

    def start_program(*arguments, **variables):
        started.append(Program(*arguments, **variables))
        return started[-1]

    yield start_program
    for program in started:
        program.kill()


@pytest.fixture
def collect(start, backend, tmp_path):
    """Starts a collector in front of `backend`, with short waits. Later flags override earlier ones."""
    quick = ("--settle", "0.2", "--max-backoff", "0.2", "--data-dir", tmp_path / "data")
    return lambda *flags, **variables: start(
        "collect", *ANY_PORTS, *quick, *flags, **{"OTEL_BRIDGE_ENDPOINT": backend.url} | variables
    )


@pytest.fixture
def timeline(tmp_path):
    """Makes a store whose time the test moves."""
    made = []

    def make(**settings):
        made.append(Timeline(tmp_path / f"timeline-{len(made)}", **settings))
        return made[-1]

    yield make
    for each in made:
        each.store.close()


@pytest.fixture
def bench(backend, tmp_path):
    """Makes a collector in this process, in front of `backend`, from settings as a user would write them."""
    made = []

    def make(directory=tmp_path / "data", **settings):
        made.append(Bench(directory, **{"endpoint": backend.url} | settings))
        return made[-1]

    yield make
    for each in made:
        each.stop()
