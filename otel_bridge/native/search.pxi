# Looks for many words in one pass, in any ASCII case. `redaction/signs.py` says what a final `$` or `^` means.

cdef struct Word:
    Bytes letters
    Py_ssize_t size
    # Where the four bytes begin by which the word is indexed.
    Py_ssize_t offset
    char condition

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
    cdef bytes single_bytes

    def __init__(self, words):
        cdef bytes window
        self.given = tuple([given for given in words if len(given) > 1])
        self.single_bytes = bytes(set(b"".join([given + given.upper() for given in words if len(given) == 1])))
        if len(self.given) > MAX_WORDS:
            raise ValueError("too many words")
        for number, given in enumerate(self.given):
            word = given.rstrip(b"$^")
            if len(word) < 3:
                raise ValueError("a word has fewer than three bytes")
            commonness = [b"zqjxkvbywgpfmucdlhrsnioate ".find(byte) for byte in word]
            offset = min([(sum(commonness[at : at + 4]), at) for at in range(max(1, len(word) - 3))])[1]
            self.words[number] = Word(<Bytes><bytes?>given, len(word), offset, given[len(word)] if word != given else 0)
            # Any byte may follow a word of three.
            for following in range(128):
                window = word[offset : offset + 4] + bytes([following, 0])
                self.has_trigram[hash_at(window, THREE_BYTES)] = True
                self.has_trigram[hash_at(<Bytes>window + 1, THREE_BYTES)] = True
                self.buckets_by_window[hash_at(window, FOUR_BYTES)] |= 1 << number % BUCKETS
        self.count = len(self.given)

    def positions(self, str text not None):
        cdef list found = []
        self.search(text, found)
        return sorted(set(found))

    def finds(self, str text not None):
        return self.search(text, None)

    def flagged(self, dict members not None):
        return [
            key for key, value in members.items()
            if (self.search(value, None) if type(value) is str else type(value) in (bytes, list, dict))
        ]

    cdef bint search(self, str given, list found) except -1:
        """With no list to add positions to, it stops at the first."""
        # One byte for each character, so that positions are the same in both.
        encoded = None if PyUnicode_IS_ASCII(given) else given.encode("ascii", "replace")
        cdef Bytes text = <Bytes>(ascii_of(given) if encoded is None else PyBytes_AS_STRING(encoded))
        cdef Bytes at
        cdef Py_ssize_t size = PyUnicode_GET_LENGTH(given), place = 0
        cdef unsigned char byte
        for byte in self.single_bytes:
            at = <Bytes>memchr(text, byte, size)
            while at != NULL:
                if found is None:
                    return True
                found.append(at - text)
                at = <Bytes>memchr(at + 1, byte, text + size - at - 1)
        # The last four bytes may take in the NUL that ends all text.
        while place + 3 <= size:
            if self.has_trigram[hash_at(text + place, THREE_BYTES)]:
                if self.has_word(text, size, place, found) or (place and self.has_word(text, size, place - 1, found)):
                    return True
            place += 2
        return place > 0 and place + 2 == size and self.has_word(text, size, place - 1, found)

    cdef bint has_word(self, Bytes text, Py_ssize_t size, Py_ssize_t window, list found) except -1:
        cdef unsigned char buckets = self.buckets_by_window[hash_at(text + window, FOUR_BYTES)]
        cdef int bucket = 0, number
        while buckets >> bucket:
            number = bucket
            while buckets >> bucket & 1 and number < self.count:
                if is_at(&self.words[number], text, size, window - self.words[number].offset):
                    if found is None:
                        return True
                    found.append(window - self.words[number].offset)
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
    if word.condition == c"^":
        return memchr(text + word.size, c"/", size - start - word.size) == NULL
    return not (word.condition and c"a" <= text[word.size] <= c"z")
