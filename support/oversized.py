"""Requests that are past the collector's limits, and a way to send gRPC a message that is already gzipped."""

import socket
import struct
import zlib

import h2.connection
import h2.events

from collector.otlp.requests import TRACES
from support.otlp import TRACE_ID, span


def gzip_bomb(mebibytes):
    """Whole, valid gzip of that many zeros, about a thousandth of their size."""
    zeros, packer, checksum = bytes(1 << 20), zlib.compressobj(9, wbits=-15), 0
    block = packer.compress(zeros) + packer.flush(zlib.Z_FULL_FLUSH)
    for _ in range(mebibytes):
        checksum = zlib.crc32(zeros, checksum)
    trailer = struct.pack("<II", checksum, (mebibytes << 20) % 2**32)
    return b"\x1f\x8b\x08" + bytes(7) + block * mebibytes + packer.flush() + trailer


def field(number, payload):
    """One length-delimited protobuf field."""
    head, size = bytearray([number << 3 | 2]), len(payload)
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + payload


def nested_protobuf(depth):
    """A request whose one attribute is maps inside maps. protobuf itself would not write a deep one."""
    value = field(1, b"core")
    for _ in range(depth):
        value = field(6, field(1, field(1, b"k") + field(2, value)))
    deep_span = span(1).SerializeToString() + field(9, field(1, b"deep") + field(2, value))
    return field(1, field(2, field(2, deep_span)))


def nested_json(depth):
    value = (
        '{"kvlistValue":{"values":[{"key":"k","value":' * depth + '{"stringValue":"core"}' + "}]}}" * depth
    )
    members = f'"traceId":"{TRACE_ID}","spanId":"{1:016x}","attributes":[{{"key":"deep","value":{value}}}]'
    return ('{"resourceSpans":[{"scopeSpans":[{"spans":[{' + members + "}]}]}]}").encode()


def export_gzipped(address, message, encoding="gzip"):
    """Returns the gRPC status number. grpc's own client would spend seconds compressing a bomb."""
    host, _, port = address.rpartition(":")
    client, unsent = h2.connection.H2Connection(), struct.pack(">BI", 1, len(message)) + message
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":authority": address,
        ":path": f"/{TRACES.service}/Export",
    }
    headers |= {"content-type": "application/grpc", "te": "trailers", "grpc-encoding": encoding}
    client.initiate_connection()
    client.send_headers(1, list(headers.items()))
    with socket.create_connection((host, int(port)), timeout=60) as connection:
        while True:
            while unsent and (size := min(client.local_flow_control_window(1), 16384)):
                client.send_data(1, unsent[:size], end_stream=len(unsent) <= size)
                unsent = unsent[size:]
            connection.sendall(client.data_to_send())
            received = connection.recv(65536)
            assert received, "the connection closed without a status"
            for event in client.receive_data(received):
                is_headers = isinstance(event, h2.events.ResponseReceived | h2.events.TrailersReceived)
                if is_headers and (status := dict(event.headers).get(b"grpc-status")):
                    return int(status)
