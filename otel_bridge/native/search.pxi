# Looks for words in any ASCII case.

cdef struct Word:
    Bytes letters
    Py_ssize_t size
    # Where the word has the byte that is looked for.
    Py_ssize_t offset

cdef enum:
    MAX_ANCHORS = 32
    MAX_WORDS = 16

cdef struct Anchor:
    int byte
    int count
    Word words[MAX_WORDS]


cdef class Search:
    cdef Anchor anchors[MAX_ANCHORS]
    cdef int count
    cdef tuple words

    def __init__(self, words):
        cdef Anchor* anchor
        self.words, places = tuple(words), {}
        if len(self.words) > MAX_WORDS:
            raise ValueError("too many words")
        for word in self.words:
            # memchr is far quicker than any loop of ours, so it looks for the word's rarest byte.
            rarest = min(word, key=b"zqjxkvbywgpfmucdlhrsnioate".find)
            for byte in {rarest, ord(bytes([rarest]).upper())}:
                anchor = &self.anchors[places.setdefault(byte, len(places))]
                anchor.words[anchor.count] = Word(<Bytes><bytes?>word, len(word), word.index(rarest))
                anchor.byte, anchor.count = byte, anchor.count + 1
        self.count = len(places)

    def finds(self, bytes text not None):
        cdef Bytes start = <Bytes>PyBytes_AS_STRING(text)
        cdef Bytes end = start + len(text)
        cdef Bytes found
        cdef Anchor* anchor
        cdef int place, number
        for place in range(self.count):
            anchor = &self.anchors[place]
            found = <Bytes>memchr(start, anchor.byte, end - start)
            while found:
                for number in range(anchor.count):
                    if is_at(&anchor.words[number], found, start, end):
                        return True
                found = <Bytes>memchr(found + 1, anchor.byte, end - found - 1)
        return False


cdef inline bint is_at(Word* word, Bytes found, Bytes start, Bytes end) noexcept:
    if word.offset > found - start or word.size - word.offset > end - found:
        return False
    cdef Bytes text = found - word.offset
    cdef Py_ssize_t place
    for place in range(word.size):
        if (text[place] | 32 if c"A" <= text[place] <= c"Z" else text[place]) != word.letters[place]:
            return False
    return True
