"""A loopback port that stays ours while nothing listens on it."""

import contextlib
import socket


@contextlib.contextmanager
def held_port():
    """Connections to it are refused until a server binds it too. The system gives it to nobody else."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]
