# Turns JSON text into canonical JSON text, with no values in between.
# Floats, long integers, repeated keys, keys that are not plain ASCII, and faults all raise Unusual.

cdef struct Text:
    const char* at
    # Python ends its text with a zero byte, which matches nothing, so `at[0]` needs no check.
    const char* end

# A member as it was written to the buffer: `"key":value,`.
cdef struct Written:
    Member member
    Py_ssize_t start
    Py_ssize_t size

cdef enum:
    # Each level may copy all that is inside it.
    MAX_REWRITTEN_DEPTH = 24
    MAX_DIGITS = 18


def rewrite(str text not None):
    cdef Buffer out
    cdef Text source
    cdef Py_ssize_t size
    begin(&out)
    try:
        source.at = PyUnicode_AsUTF8AndSize(text, &size)
        source.end = source.at + size
        if peek(&source) not in b"[{":
            return None
        rewrite_value(&out, &source, 0)
        peek(&source)
        return Raw(PyBytes_FromStringAndSize(out.data, out.size)) if source.at == source.end else None
    except (Unusual, UnicodeEncodeError):
        return None
    finally:
        release(&out)


cdef inline char peek(Text* text) noexcept:
    while text.at[0] in b" \t\r\n":
        text.at += 1
    return text.at[0]


cdef inline bint skips(Text* text, char mark) noexcept:
    if peek(text) != mark:
        return False
    text.at += 1
    return True


cdef inline int expect(Text* text, char mark) except -1:
    if not skips(text, mark):
        raise Unusual
    return 0


cdef int rewrite_value(Buffer* out, Text* text, int depth) except -1:
    if depth > MAX_REWRITTEN_DEPTH:
        raise Unusual
    if skips(text, c'"'):
        return rewrite_string(out, text)
    if skips(text, c"{"):
        return put(out, b"{}", 2) if skips(text, c"}") else rewrite_members(out, text, depth + 1)
    if not skips(text, c"["):
        return rewrite_word(out, text)
    put(out, b"[", 1)
    if not skips(text, c"]"):
        rewrite_value(out, text, depth + 1)
        while skips(text, c","):
            put(out, b",", 1)
            rewrite_value(out, text, depth + 1)
        expect(text, c"]")
    return put(out, b"]", 1)


cdef int rewrite_word(Buffer* out, Text* text) except -1:
    """A literal or an integer. The caller finds out if more of a number follows."""
    cdef const char* start = text.at
    cdef const char* digits = start + (start[0] == c"-")
    if strncmp(start, b"true", 4) == 0 or strncmp(start, b"null", 4) == 0:
        text.at += 4
    elif strncmp(start, b"false", 5) == 0:
        text.at += 5
    elif start[0] == c"0":
        text.at += 1
    else:
        text.at = digits
        while c"0" <= text.at[0] <= c"9":
            text.at += 1
        if digits[0] == c"0" or not 0 < text.at - digits <= MAX_DIGITS:
            raise Unusual
    return put(out, start, text.at - start)


cdef int rewrite_members(Buffer* out, Text* text, int depth) except -1:
    cdef Written members[MAX_MEMBERS]
    cdef Written new
    cdef Py_ssize_t count = 0, place, first = out.size + 1
    cdef bint is_sorted = True
    put(out, b"{", 1)
    while count == 0 or skips(text, c","):
        expect(text, c'"')
        new.start, new.member.key = out.size, text.at
        while 32 <= <unsigned char>text.at[0] < 128 and text.at[0] not in b'"\\':
            text.at += 1
        if text.at[0] != c'"' or count == MAX_MEMBERS:
            raise Unusual
        new.member.size, text.at = text.at - new.member.key, text.at + 1
        expect(text, c":")
        put(out, new.member.key - 1, new.member.size + 2)
        put(out, b":", 1)
        rewrite_value(out, text, depth)
        put(out, b",", 1)
        new.size, place, count = out.size - new.start, count, count + 1
        while place and comes_before(&new.member, &members[place - 1].member):
            members[place], is_sorted = members[place - 1], False
            place -= 1
        if place and not comes_before(&members[place - 1].member, &new.member):
            raise Unusual
        members[place] = new
    expect(text, c"}")
    if not is_sorted:
        reorder(out, first, members, count)
    out.data[out.size - 1] = c"}"
    return 0


cdef int reorder(Buffer* out, Py_ssize_t first, Written* members, Py_ssize_t count) except -1:
    cdef char* spare = reserve(out, out.size - first)
    cdef Py_ssize_t place, size = 0
    for place in range(count):
        memcpy(spare + size, out.data + members[place].start, members[place].size)
        size += members[place].size
    memcpy(out.data + first, spare, size)
    return 0


cdef int rewrite_string(Buffer* out, Text* text) except -1:
    cdef Py_ssize_t size, copied
    put(out, b'"', 1)
    while True:
        size = min(text.end - text.at, 4096)
        copied = copy_ordinary(reserve(out, size + 1), text.at, size)
        text.at += copied
        out.size += copied
        if text.at[0] == c'"':
            text.at += 1
            return put(out, b'"', 1)
        if text.at[0] == c"\\":
            rewrite_escape(out, text)
        elif <unsigned char>text.at[0] < 32:
            raise Unusual


cdef int rewrite_escape(Buffer* out, Text* text) except -1:
    cdef uint32_t point, low
    if text.at[1] in b'"\\bfnrt/':
        text.at += 2
        return put(out, b"/", 1) if (text.at - 1)[0] == c"/" else put(out, text.at - 2, 2)
    point = read_unit(text)
    if 0xD800 <= point < 0xE000:
        low = read_unit(text)
        if point >= 0xDC00 or not 0xDC00 <= low < 0xE000:
            raise Unusual
        point = 0x10000 + (point - 0xD800 << 10) + low - 0xDC00
    cdef char* to = reserve(out, 6)
    if point < 32 or point == 34 or point == 92:
        out.size = write_escape(to, point) - out.data
        return 0
    cdef int place, following = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
    for place in range(following, 0, -1):
        to[place], point = 0x80 | point & 63, point >> 6
    to[0] = point | (0xFF80 >> following if following else 0)
    out.size += following + 1
    return 0


cdef uint32_t read_unit(Text* text) except 0x10000:
    """The number in a `\\uXXXX`."""
    cdef uint32_t unit = 0
    cdef const char* digit
    cdef int place
    if strncmp(text.at, b"\\u", 2):
        raise Unusual
    for place in range(2, 6):
        digit = <const char*>memchr(HEX, text.at[place] | 32 if text.at[place] >= c"A" else text.at[place], 16)
        if digit == NULL:
            raise Unusual
        unit = unit << 4 | digit - HEX
    text.at += 6
    return unit
