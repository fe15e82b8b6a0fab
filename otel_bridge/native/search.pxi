# Looks for many words in one pass, in any ASCII case. `redaction/signs.py` says what a final `$` means.

cdef struct Word:
    Bytes letters
    Py_ssize_t size
    # Where the four bytes begin by which the word is indexed.
    Py_ssize_t offset
    bint must_end

cdef enum:
    MAX_WORDS = 256
    BUCKETS = 8
    HASH_BITS = 15


# The bits that are the same in either case.
cdef uint32_t THREE_BYTES, FOUR_BYTES = 0x5F5F5F5F
memcpy(&THREE_BYTES, <Bytes>b"\x5f\x5f\x5f\0", 4)


cdef inline uint32_t hash_at(Bytes text, uint32_t mask) noexcept:
    cdef uint32_t four
    memcpy(&four, text, 4)
    return <uint32_t>((four & mask) * <uint32_t>0x9E3779B1U) >> (32 - HASH_BITS)


cdef class WordSearch:
    """Each word is indexed by four of its bytes. They hold two trigrams, so every other position is enough."""

    cdef unsigned char has_trigram[1 << HASH_BITS]
    cdef unsigned char buckets_by_window[1 << HASH_BITS]
    cdef Word words[MAX_WORDS]
    cdef int count
    cdef tuple given

    def __init__(self, words):
        cdef bytes window
        self.given = tuple(words)
        if len(self.given) > MAX_WORDS:
            raise ValueError("too many words")
        for number, given in enumerate(self.given):
            word = given.removesuffix(b"$")
            if len(word) < 3:
                raise ValueError("a word has fewer than three bytes")
            commonness = [b"zqjxkvbywgpfmucdlhrsnioate ".find(byte) for byte in word]
            offset = min([(sum(commonness[at : at + 4]), at) for at in range(max(1, len(word) - 3))])[1]
            self.words[number] = Word(<Bytes><bytes?>given, len(word), offset, word != given)
            # Any byte may follow a word of three.
            for following in range(128):
                window = word[offset : offset + 4] + bytes([following, 0])
                self.has_trigram[hash_at(window, THREE_BYTES)] = True
                self.has_trigram[hash_at(<Bytes>window + 1, THREE_BYTES)] = True
                self.buckets_by_window[hash_at(window, FOUR_BYTES)] |= 1 << number % BUCKETS
        self.count = len(self.given)

    def finds(self, bytes text not None):
        cdef Bytes start = <Bytes>PyBytes_AS_STRING(text)
        cdef Py_ssize_t size = len(text), place = 0
        cdef uint32_t mask = THREE_BYTES
        # The last four bytes may take in the NUL that ends every bytes object.
        while place + 3 <= size:
            if self.has_trigram[hash_at(start + place, mask)]:
                if self.has_word(start, size, place) or (place and self.has_word(start, size, place - 1)):
                    return True
            place += 2
        return place > 0 and place + 2 == size and self.has_word(start, size, place - 1)

    cdef bint has_word(self, Bytes text, Py_ssize_t size, Py_ssize_t window) noexcept:
        cdef unsigned char buckets = self.buckets_by_window[hash_at(text + window, FOUR_BYTES)]
        cdef int bucket = 0, number
        while buckets >> bucket:
            number = bucket
            while buckets >> bucket & 1 and number < self.count:
                if is_at(&self.words[number], text, size, window - self.words[number].offset):
                    return True
                number += BUCKETS
            bucket += 1
        return False


cdef inline bint is_at(Word* word, Bytes text, Py_ssize_t size, Py_ssize_t start) noexcept:
    if start < 0 or start + word.size > size:
        return False
    text += start
    cdef Py_ssize_t place
    for place in range(word.size):
        if (text[place] | 32 if c"A" <= text[place] <= c"Z" else text[place]) != word.letters[place]:
            return False
    cdef unsigned char after = text[word.size]
    return not (word.must_end and (c"a" <= after | 32 <= c"z" or after == c"_" or after == c"-" or after == c"/"))
