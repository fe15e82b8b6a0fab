import time


def eventually(condition, seconds=60):
    """For what another thread or process does, and gives no signal of."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.01)
    return result
