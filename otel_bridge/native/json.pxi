# Writes canonical JSON.

cdef struct Buffer:
    char* data
    Py_ssize_t size
    Py_ssize_t capacity
    # Most values are small, and fit here.
    char first[8192]

cdef struct Member:
    const char* key
    Py_ssize_t size
    PyObject* value

cdef enum:
    MAX_MEMBERS = 48

cdef const char* SHORT_ESCAPES = b"uuuuuuuubtnufruuuuuuuuuuuuuuuuuu"


cdef inline void begin(Buffer* out) noexcept:
    out.data, out.size, out.capacity = out.first, 0, sizeof(out.first)


cdef inline void release(Buffer* out) noexcept:
    if out.data != out.first:
        free(out.data)


cdef int grow(Buffer* out, Py_ssize_t capacity) except -1:
    cdef char* grown = <char*>malloc(capacity)
    if grown == NULL:
        raise MemoryError
    memcpy(grown, out.data, out.size)
    release(out)
    out.data, out.capacity = grown, capacity
    return 0


cdef inline char* reserve(Buffer* out, Py_ssize_t more) except NULL:
    if out.size + more > out.capacity:
        grow(out, 2 * (out.size + more))
    return out.data + out.size


cdef inline int put(Buffer* out, const char* text, Py_ssize_t size) except -1:
    memcpy(reserve(out, size + 1), text, size)
    out.size += size
    return 0


cdef extern from *:
    """
    #ifdef __SSE2__
    #include <emmintrin.h>
    #endif
    /* Copies up to the first control character, quotation mark or backslash, and may write past that. */
    static inline Py_ssize_t copy_ordinary(char* to, const char* text, Py_ssize_t size) {
        Py_ssize_t done = 0;
    #ifdef __SSE2__
        for (; done + 16 <= size; done += 16) {
            __m128i bytes = _mm_loadu_si128((const __m128i*)(text + done));
            int stops = _mm_movemask_epi8(
                _mm_cmpeq_epi8(bytes, _mm_set1_epi8(34)) | _mm_cmpeq_epi8(bytes, _mm_set1_epi8(92))
                | _mm_cmpeq_epi8(bytes, _mm_min_epu8(bytes, _mm_set1_epi8(31))));
            _mm_storeu_si128((__m128i*)(to + done), bytes);
            if (stops) return done + __builtin_ctz(stops);
        }
    #endif
        for (; done < size && (unsigned char)text[done] >= 32 && text[done] != 34 && text[done] != 92; done++)
            to[done] = text[done];
        return done;
    }
    """
    Py_ssize_t copy_ordinary(char* to, const char* text, Py_ssize_t size) noexcept


cdef inline char* write_escape(char* to, unsigned char byte) noexcept:
    if byte >= 32:
        to[0], to[1] = 92, byte
        return to + 2
    memcpy(to, b"\\u00", 4)
    to[1], to[4], to[5] = SHORT_ESCAPES[byte], HEX[byte >> 4], HEX[byte & 15]
    return to + (6 if to[1] == c"u" else 2)


cdef int put_string(Buffer* out, const char* text, Py_ssize_t size) except -1:
    cdef const char* end = text + size
    cdef const char* stop
    cdef char* to
    put(out, b'"', 1)
    while text < end:
        stop = text + min(end - text, 512)
        to = reserve(out, 6 * (stop - text))
        while text < stop:
            size = copy_ordinary(to, text, stop - text)
            text, to = text + size, to + size
            if text < stop:
                text, to = text + 1, write_escape(to, text[0])
        out.size = to - out.data
    return put(out, b'"', 1)


cdef int put_integer(Buffer* out, long long value) except -1:
    cdef char digits[21]
    cdef int first = 21
    cdef uint64_t rest = -<uint64_t>value if value < 0 else <uint64_t>value
    while rest or first == 21:
        first -= 1
        digits[first], rest = c"0" + rest % 10, rest // 10
    if value < 0:
        put(out, b"-", 1)
    return put(out, digits + first, 21 - first)


cdef int put_object(Buffer* out, dict value, object fallback, int depth) except -1:
    """Only for ASCII keys, which sort in UTF-16 as their bytes do."""
    cdef Member members[MAX_MEMBERS]
    cdef Member member
    cdef PyObject* key
    cdef Py_ssize_t position = 0, count = 0, place
    while PyDict_Next(value, &position, &key, &member.value):
        if count == MAX_MEMBERS or type(<object>key) is not str or not PyUnicode_IS_ASCII(<object>key):
            return put_in_python(out, value, fallback)
        member.key, member.size = ascii_of(<object>key), PyUnicode_GET_LENGTH(<object>key)
        place, count = count, count + 1
        while place and comes_before(&member, &members[place - 1]):
            members[place] = members[place - 1]
            place -= 1
        members[place] = member
    put(out, b"{", 1)
    for place in range(count):
        put(out, b",", place > 0)
        put_string(out, members[place].key, members[place].size)
        put(out, b":", 1)
        put_value(out, <object>members[place].value, fallback, depth)
    return put(out, b"}", 1)


cdef inline bint comes_before(Member* one, Member* other) noexcept:
    cdef int order = memcmp(one.key, other.key, min(one.size, other.size))
    return order < 0 or (order == 0 and one.size < other.size)


cdef int put_value(Buffer* out, object value, object fallback, int depth) except -1:
    cdef int overflow = 0
    cdef long long integer
    cdef Py_ssize_t size
    cdef const char* text
    if type(value) is str:
        try:
            text = PyUnicode_AsUTF8AndSize(value, &size)
        except UnicodeEncodeError:
            return put_in_python(out, value, fallback)
        return put_string(out, text, size)
    if type(value) is int:
        integer = PyLong_AsLongLongAndOverflow(value, &overflow)
        if not overflow:
            return put_integer(out, integer)
    elif value is None or value is True:
        return put(out, <const char*>b"null" if value is None else <const char*>b"true", 4)
    elif value is False:
        return put(out, b"false", 5)
    elif type(value) is dict and depth < MAX_DEPTH:
        return put_object(out, <dict>value, fallback, depth + 1)
    elif type(value) is list and depth < MAX_DEPTH:
        put(out, b"[", 1)
        for size, item in enumerate(<list>value):
            put(out, b",", size > 0)
            put_value(out, item, fallback, depth + 1)
        return put(out, b"]", 1)
    elif type(value) is Raw:
        return put_raw(out, value)
    elif type(value) is float and is_fraction(value):
        return put_fraction(out, value)
    return put_in_python(out, value, fallback)


cdef int put_in_python(Buffer* out, object value, object fallback) except -1:
    cdef bytes text = fallback(value)
    return put(out, PyBytes_AS_STRING(text), len(text))


cdef int put_raw(Buffer* out, object value) except -1:
    cdef Py_buffer view
    PyObject_GetBuffer(value, &view, PyBUF_SIMPLE)
    try:
        return put(out, <const char*>view.buf, view.len)
    finally:
        PyBuffer_Release(&view)


cdef int put_fraction(Buffer* out, double value) except -1:
    cdef char* digits = PyOS_double_to_string(value, c"r", 0, 0, NULL)
    try:
        return put(out, digits, strlen(digits))
    finally:
        PyMem_Free(digits)


cdef class JsonWriter:
    cdef object fallback

    def __init__(self, fallback):
        self.fallback = fallback

    def dump(self, value):
        cdef Buffer out
        begin(&out)
        try:
            put_value(&out, value, self.fallback, 0)
            return PyBytes_FromStringAndSize(out.data, out.size)
        finally:
            release(&out)


def quote(bytes text not None):
    cdef Buffer out
    begin(&out)
    try:
        put_string(&out, PyBytes_AS_STRING(text), len(text))
        return Raw(PyBytes_FromStringAndSize(out.data, out.size))
    finally:
        release(&out)


def pick(keys not None, dict members not None):
    return {key: members[key] for key in keys}


cdef Py_ssize_t EMPTY_TEXT_BYTES = "".__sizeof__()


def survey(dict members not None):
    cdef Py_ssize_t size = 0
    cdef list others = []
    for key, value in members.items():
        if type(key) is not str or not (type(value) is str or type(value) is int or type(value) is bool):
            others.append(key)
        elif type(value) is str:
            size += EMPTY_TEXT_BYTES + PyUnicode_GET_LENGTH(value) if PyUnicode_IS_ASCII(value) else value.__sizeof__()
    return size, others


cpdef bint is_deeper(value, int limit) except -1:
    if type(value) is not dict and type(value) is not list:
        return False
    if limit == 0:
        return True
    for member in (<dict>value).values() if type(value) is dict else value:
        if is_deeper(member, limit - 1):
            return True
    return False
