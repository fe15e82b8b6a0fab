# Looks for words in any ASCII case.

cdef class Search:
    cdef dict words_by_anchor

    def __init__(self, words):
        self.words_by_anchor = {}
        for word in words:
            # memchr is far quicker than any loop of ours, so it looks for the word's rarest byte.
            anchor = min(word, key=b"zqjxkvbywgpfmucdlhrsnioate".find)
            for byte in {anchor, ord(bytes([anchor]).upper())}:
                self.words_by_anchor.setdefault(byte, []).append((word, word.index(anchor)))

    def finds(self, bytes text not None):
        cdef Bytes start = <Bytes>PyBytes_AS_STRING(text)
        cdef Bytes end = start + len(text)
        cdef Bytes found
        cdef int anchor
        cdef Py_ssize_t offset
        cdef bytes word
        for anchor, words in self.words_by_anchor.items():
            found = <Bytes>memchr(start, anchor, end - start)
            while found:
                for word, offset in <list>words:
                    if offset <= found - start and len(word) - offset <= end - found and is_word(found - offset, word):
                        return True
                found = <Bytes>memchr(found + 1, anchor, end - found - 1)
        return False


cdef inline bint is_word(Bytes text, bytes word) noexcept:
    cdef Bytes wanted = <Bytes>PyBytes_AS_STRING(word)
    cdef Py_ssize_t place
    for place in range(len(word)):
        if (text[place] | 32 if c"A" <= text[place] <= c"Z" else text[place]) != wanted[place]:
            return False
    return True
