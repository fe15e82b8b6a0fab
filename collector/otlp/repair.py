"""Replaces invalid UTF-8 in a protobuf message, which protobuf itself refuses whole."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


def with_valid_text(message_class: Any, body: bytes) -> bytes:
    """Raises DecodeError if anything else is wrong with `body`."""
    message = _with_bytes_for_strings(message_class.DESCRIPTOR).FromString(body)
    pending = [(message, message_class.DESCRIPTOR)]
    while pending:
        node, original = pending.pop()
        for field, value in node.ListFields():
            declared = original.fields_by_number[field.number]
            if declared.type == _Field.TYPE_MESSAGE:
                children = [value] if hasattr(value, "ListFields") else value
                pending += [(child, declared.message_type) for child in children]
            elif declared.type == _Field.TYPE_STRING and isinstance(value, bytes):
                setattr(node, field.name, _valid(value))
            elif declared.type == _Field.TYPE_STRING:
                value[:] = [_valid(item) for item in value]
    repaired: bytes = message.SerializeToString()
    return repaired


def _valid(text: bytes) -> bytes:
    return text.decode(errors="replace").encode()


@cache
def _with_bytes_for_strings(descriptor: Any) -> Any:
    files = [descriptor.file]
    for file in files:
        files += file.dependencies
    copies = [descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb) for file in files]
    messages = [message for copy in copies for message in copy.message_type]
    for message in messages:
        messages += message.nested_type
        for field in message.field:
            if field.type == _Field.TYPE_STRING:
                field.type = _Field.TYPE_BYTES
    return message_factory.GetMessages(copies)[descriptor.full_name]
