"""Replaces invalid UTF-8 in a protobuf message, which protobuf itself refuses whole."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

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
    pool = descriptor_pool.DescriptorPool()
    _add_file(pool, descriptor.file, set())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(descriptor.full_name))


def _add_file(pool: Any, file: Any, added: set[str]) -> None:
    for dependency in file.dependencies:
        if dependency.name not in added:
            _add_file(pool, dependency, added)
    copy = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
    messages = list(copy.message_type)
    for message in messages:
        messages += message.nested_type
        for field in message.field:
            if field.type == _Field.TYPE_STRING:
                field.type = _Field.TYPE_BYTES
    pool.Add(copy)
    added.add(file.name)
