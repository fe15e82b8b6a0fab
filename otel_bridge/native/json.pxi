# Writes text as a JSON string, and weighs it.

cdef struct Buffer:
    char* data
    Py_ssize_t size
    Py_ssize_t capacity
    # Most values are small, and fit here.
    char first[8192]

cdef struct Member:
    const char* key
    Py_ssize_t size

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


cdef inline bint comes_before(Member* one, Member* other) noexcept:
    cdef int order = memcmp(one.key, other.key, min(one.size, other.size))
    return order < 0 or (order == 0 and one.size < other.size)


def quote(bytes text not None):
    cdef Buffer out
    begin(&out)
    try:
        put_string(&out, PyBytes_AS_STRING(text), len(text))
        return Raw(PyBytes_FromStringAndSize(out.data, out.size))
    finally:
        release(&out)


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
