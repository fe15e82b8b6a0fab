"""Requests that begin and never finish. Each yields a test of whether it was then cut off."""

import contextlib
import socket
import threading

import grpc

from collector.otlp.requests import TRACES


@contextlib.contextmanager
def stalled_http(collector):
    host, _, port = collector.http_url.removeprefix("http://").partition(":")
    with socket.create_connection((host, int(port)), timeout=60) as connection:
        head = b"POST /v1/traces HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: 9"
        connection.sendall(head + b"\r\n\r\n{")
        yield lambda: connection.recv(100).split()[1] == b"503"


@contextlib.contextmanager
def stalled_grpc(collector, timeout=None):
    ended = threading.Event()
    with grpc.insecure_channel(collector.grpc_address) as channel:
        call = channel.stream_unary(f"/{TRACES.service}/Export").future(iter(ended.wait, True), timeout)
        yield lambda: call.exception(60).code() == grpc.StatusCode.CANCELLED
        call.cancel()
        ended.set()
