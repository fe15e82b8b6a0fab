"""Reads an export request down to its spans or log records, and leaves those as bytes.

Trace and log requests have the same shape on the wire, so one descriptor serves both.
"""

from typing import Any

from google.protobuf import descriptor_pb2, message_factory

_Field = descriptor_pb2.FieldDescriptorProto

# Fields in order of number. None stands for bytes. A message may be written in parts, which are to be joined.
_MESSAGES: dict[str, dict[str, str | None]] = {
    "Scope": {"scope": None, "items": None, "schema_url": None},
    "Resource": {"resource": None, "scopes": "Scope", "schema_url": None},
    "Request": {"resources": "Resource"},
}


def _request_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="envelope.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, (name, type_name) in enumerate(fields.items(), 1):
            message.field.add(
                name=name,
                number=number,
                type=_Field.TYPE_MESSAGE if type_name else _Field.TYPE_BYTES,
                type_name=type_name and f".{type_name}",
                label=_Field.LABEL_REPEATED if name != "schema_url" else _Field.LABEL_OPTIONAL,
            )
    return message_factory.GetMessages([file])["Request"]


Envelope = _request_class()
