# Reads OTLP spans. Field numbers are those of trace.proto and common.proto.

class Unusual(Exception):
    pass


cdef enum:
    VARINT = 0
    FIXED64 = 1
    SIZED = 2
    FIXED32 = 5
    KEY_SLOTS = 4096
    LONGEST_KEPT_KEY = 64

cdef Bytes ZEROS = b"\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"

# A message being read, and its latest field: a number in `value`, or `value` bytes at `data`.
cdef struct Reader:
    Bytes at
    Bytes end
    uint64_t tag
    uint64_t value
    Bytes data


cdef inline Reader inside(Reader* outer) noexcept:
    return Reader(outer.data, outer.data + outer.value, 0, 0, NULL)


cdef inline int read_varint(Reader* reader, uint64_t* value) except -1:
    cdef int shift = 0
    value[0] = 0
    while reader.at < reader.end and shift < 64:
        value[0] |= <uint64_t>(reader.at[0] & 127) << shift
        reader.at += 1
        if (reader.at - 1)[0] < 128:
            return 0
        shift += 7
    raise Unusual


cdef inline int next_field(Reader* reader) except -1:
    cdef int wire, place
    cdef uint64_t size
    if reader.at == reader.end:
        return 0
    read_varint(reader, &reader.tag)
    wire = reader.tag & 7
    if wire == VARINT or wire == SIZED:
        read_varint(reader, &reader.value)
    elif wire != FIXED64 and wire != FIXED32:
        raise Unusual
    size = 0 if wire == VARINT else reader.value if wire == SIZED else 8 if wire == FIXED64 else 4
    if size > <uint64_t>(reader.end - reader.at):
        raise Unusual
    reader.data = reader.at
    reader.at += size
    if wire == FIXED64 or wire == FIXED32:
        reader.value = 0
        for place in range(<int>size):
            reader.value |= <uint64_t>reader.data[place] << 8 * place
    return 1


cdef inline bint is_field(Reader* reader, uint64_t number, uint64_t wire) noexcept:
    return reader.tag == number << 3 | wire


cdef inline str text_of(Reader* reader):
    return PyUnicode_DecodeUTF8(<const char*>reader.data, reader.value, NULL)


cdef list recent_keys = [""] * KEY_SLOTS


cdef str key_of(Reader* reader):
    """Keys repeat. One that is used again needs no allocation, and has its hash already."""
    cdef uint64_t size = reader.value, head, tail
    if size < 4 or size > LONGEST_KEPT_KEY:
        return text_of(reader)
    head = tail = 0
    memcpy(&head, reader.data + (size - 4) // 2, 4)
    memcpy(&tail, reader.data + size - 4, 4)
    cdef Py_ssize_t slot = ((head << 32 | tail) + size + reader.data[0]) * 0x9E3779B97F4A7C15ULL >> 52
    cdef str key = <str>recent_keys[slot]
    if PyUnicode_GET_LENGTH(key) != <Py_ssize_t>size or memcmp(ascii_of(key), reader.data, size):
        key = text_of(reader)
        if PyUnicode_IS_ASCII(key):
            recent_keys[slot] = key
    return key


cdef str hex_of(Reader* reader):
    cdef char digits[32]
    cdef uint64_t place
    if reader.value > 16:
        raise Unusual
    for place in range(reader.value):
        digits[2 * place] = HEX[reader.data[place] >> 4]
        digits[2 * place + 1] = HEX[reader.data[place] & 15]
    return digits[: 2 * reader.value].decode("ascii")


cdef inline bint is_fraction(double value) noexcept:
    """Whether its canonical text is its `repr`, so that `canonical.number` leaves it as it is."""
    return 1e-4 <= abs(value) < 1e15 and value != <long long>value


cdef object read_value(Reader reader, object number, int depth):
    cdef Reader items
    cdef double real
    if not next_field(&reader):
        return None
    if reader.at != reader.end or depth > MAX_DEPTH:
        raise Unusual
    if is_field(&reader, 1, SIZED):
        return text_of(&reader)
    if is_field(&reader, 2, VARINT):
        return reader.value != 0
    if is_field(&reader, 3, VARINT):
        return <int64_t>reader.value
    if is_field(&reader, 4, FIXED64):
        memcpy(&real, &reader.value, 8)
        return real if is_fraction(real) else number(real)
    if is_field(&reader, 7, SIZED):
        return (<const char*>reader.data)[: reader.value]
    if not (is_field(&reader, 5, SIZED) or is_field(&reader, 6, SIZED)):
        raise Unusual
    values = [] if is_field(&reader, 5, SIZED) else {}
    items = inside(&reader)
    while next_field(&items):
        if not is_field(&items, 1, SIZED):
            raise Unusual
        if type(values) is list:
            (<list>values).append(read_value(inside(&items), number, depth + 1))
        else:
            read_pair(inside(&items), <dict>values, number, depth + 1)
    return values


cdef int read_pair(Reader reader, dict pairs, object number, int depth) except -1:
    key, value = "", None
    cdef bint has_value = False
    while next_field(&reader):
        if is_field(&reader, 1, SIZED):
            key = key_of(&reader)
        elif is_field(&reader, 2, SIZED) and not has_value:
            value, has_value = read_value(inside(&reader), number, depth), True
        else:
            raise Unusual
    pairs[key] = value
    return 0


cdef class SpanReader:
    cdef object span, event, number

    def __init__(self, span, event, number):
        self.span, self.event, self.number = span, event, number

    def read(self, list items, trace_id, origin, arrived, Py_ssize_t index, fallback):
        cdef list spans = []
        cdef bytes raw
        cdef Bytes start
        for raw in items:
            start = <Bytes>PyBytes_AS_STRING(raw)
            try:
                span = self.read_span(Reader(start, start + len(raw), 0, 0, NULL), trace_id, origin, arrived, index)
            except Unusual:
                span = fallback(raw, trace_id, origin, arrived, index)
            spans.append(span)
            index += 1
        return spans

    cdef object read_span(self, Reader reader, trace_id, origin, arrived, index):
        cdef Reader status
        cdef uint64_t start = 0, end = 0, flags = 0
        cdef int32_t kind = 0, code = 0
        cdef dict attributes = {}
        span_id = parent_id = name = message = trace_state = ""
        events = ()
        while next_field(&reader):
            if is_field(&reader, 9, SIZED):
                read_pair(inside(&reader), attributes, self.number, 0)
            elif is_field(&reader, 2, SIZED):
                span_id = hex_of(&reader)
            elif is_field(&reader, 3, SIZED):
                trace_state = text_of(&reader)
            elif is_field(&reader, 4, SIZED):
                is_valid = reader.value == 8 and memcmp(reader.data, ZEROS, 8) != 0
                parent_id = hex_of(&reader) if is_valid else ""
            elif is_field(&reader, 5, SIZED):
                name = key_of(&reader)
            elif is_field(&reader, 6, VARINT):
                kind = <int32_t>reader.value
            elif is_field(&reader, 7, FIXED64):
                start = reader.value
            elif is_field(&reader, 8, FIXED64):
                end = reader.value
            elif is_field(&reader, 11, SIZED):
                events = events or []
                events.append(self.read_event(inside(&reader)))
            elif is_field(&reader, 15, SIZED):
                status = inside(&reader)
                while next_field(&status):
                    if is_field(&status, 2, SIZED):
                        message = text_of(&status)
                    elif is_field(&status, 3, VARINT):
                        code = <int32_t>status.value
            elif is_field(&reader, 16, FIXED32):
                flags = reader.value
            elif not (is_field(&reader, 1, SIZED) or is_no_count(&reader)):
                raise Unusual  # Links and dropped counts too.
        cdef bint is_remote = flags & 0x200 != 0 if flags & 0x300 else kind == 2 or kind == 5
        return self.span(
            trace_id, span_id, parent_id, name, kind, start, end, attributes, origin, code, message,
            is_remote and parent_id != "", events, (), trace_state, None, 0, arrived, 0, index,
        )

    cdef object read_event(self, Reader reader):
        cdef uint64_t time = 0
        cdef uint32_t dropped = 0
        cdef dict attributes = {}
        name = ""
        while next_field(&reader):
            if is_field(&reader, 1, FIXED64):
                time = reader.value
            elif is_field(&reader, 2, SIZED):
                name = text_of(&reader)
            elif is_field(&reader, 3, SIZED):
                read_pair(inside(&reader), attributes, self.number, 0)
            elif is_field(&reader, 4, VARINT):
                dropped = <uint32_t>reader.value
        return self.event(name, time, attributes, dropped)


def spans_by_trace(items):
    cdef dict by_trace = {}
    cdef bytes raw, trace_id = b""
    cdef list members = []
    cdef Reader reader
    cdef Bytes found
    cdef bint has_span_id
    try:
        for raw in items:
            found, has_span_id = NULL, False
            reader = Reader(<Bytes>PyBytes_AS_STRING(raw), <Bytes>PyBytes_AS_STRING(raw) + len(raw), 0, 0, NULL)
            while next_field(&reader):
                if is_field(&reader, 1, SIZED):
                    found = reader.data if reader.value == 16 else NULL
                elif is_field(&reader, 2, SIZED):
                    has_span_id = reader.value == 8 and memcmp(reader.data, ZEROS, 8) != 0
            if found == NULL or not has_span_id:
                found = ZEROS
            if not trace_id or memcmp(found, PyBytes_AS_STRING(trace_id), 16):
                trace_id = (<const char*>found)[:16]
                members = by_trace.setdefault(trace_id, [])
            members.append(raw)
    except Unusual:
        return None
    return by_trace


cdef inline bint is_no_count(Reader* reader) noexcept:
    """Node's SDK writes its dropped counts even when they are 0."""
    return reader.value == 0 and (is_field(reader, 10, VARINT) or is_field(reader, 12, VARINT) or is_field(reader, 14, VARINT))
