# Carries out a plan (`conventions/plans.py`): writes a span's slots, hashes them, and writes its records.
# `assembly/step_writer.py` has the reference.

cdef enum:
    INPUT, OUTPUT, ERROR, LOGS, SLOTS
    ID_DIGITS = 64

cdef const char* SLOT_NAMES[SLOTS]
SLOT_NAMES[:] = [b'"input":', b'"output":', b'"error":', b'"logs":']

cdef struct Slot:
    bint is_present
    bint is_text
    # Where it is in `Work.slots`.
    Py_ssize_t start
    Py_ssize_t size
    char content_id[ID_DIGITS]

cdef struct Position:
    long long attempt
    bint is_declared
    long long started_us
    long long duration_us

cdef struct Work:
    Buffer slots
    # What came from the span itself, and so must be searched for secrets.
    Buffer searched
    Buffer line
    Slot slot[SLOTS]


cdef inline int put_literal(Buffer* out, const char* text) except -1:
    return put(out, text, strlen(text))


cdef inline int put_boolean(Buffer* out, bint value) except -1:
    return put(out, b"true", 4) if value else put(out, b"false", 5)


cdef inline int put_text(Buffer* out, str text) except -1:
    cdef Py_ssize_t size
    cdef const char* data = PyUnicode_AsUTF8AndSize(text, &size)
    return put_string(out, data, size)


cdef inline int mark_for_search(Work* work, Py_ssize_t start) except -1:
    put(&work.searched, work.slots.data + start, work.slots.size - start)
    return put(&work.searched, b"\n", 1)


cdef inline int end_line(Buffer* line, list lines) except -1:
    put(line, b"}\n", 2)
    lines.append(PyBytes_FromStringAndSize(line.data, line.size))
    line.size = 0
    return 0


cdef inline int put_content_id(Buffer* out, Slot* slot) except -1:
    put_literal(out, b',"content_id":"')
    put(out, slot.content_id, ID_DIGITS)
    return put_literal(out, <const char*>b'","encoding":"text"' if slot.is_text else <const char*>b'","encoding":"json"')


@cython.final
cdef class StepWriter:
    cdef object keys_type, fallback, might_hold_secret, shared_members, own_members
    cdef Py_ssize_t max_slot, remembered_digits

    def __init__(self, keys_type, fallback, might_hold_secret, shared_members, own_members, max_slot, remembered_digits):
        self.keys_type, self.fallback, self.might_hold_secret = keys_type, fallback, might_hold_secret
        self.shared_members, self.own_members = shared_members, own_members
        self.max_slot, self.remembered_digits = min(max_slot, sys.maxsize), remembered_digits

    def write(
        self, span, plan, str name not None, dict notes not None, with_resource, bint searches,
        attempt, long long started_us, long long duration_us, graph, list lines not None,
    ):
        position = Position(attempt.number, attempt.declared, started_us, duration_us)
        return self.write_at(
            span, plan, name, notes, with_resource, searches, position, attempt.path, attempt.parent_name, graph, lines
        )

    cdef bint write_at(
        self, span, plan, str name, dict notes, with_resource, bint searches,
        Position position, str path, parent_name, graph, list lines,
    ) except -1:
        cdef Work work
        cdef int number
        begin(&work.slots)
        begin(&work.searched)
        begin(&work.line)
        try:
            error = PLAN_ERROR.of(plan)
            self.put_slots(&work, span, plan, error, notes, with_resource)
            put_text(&work.searched, name)
            for number in range(SLOTS):
                if work.slot[number].is_present and work.slot[number].size > self.max_slot:
                    return False
            if searches and (
                work.slots.has_fallback
                or self.might_hold_secret(PyBytes_FromStringAndSize(work.searched.data, work.searched.size))
            ):
                return False
            graph_id = GRAPH_GRAPH_ID.of(graph)
            self.add_values(&work, graph_id, GRAPH_VALUES.of(graph), lines)
            error_class = None if error is None else PLAN_ERROR_CLASS.of(plan)
            self.add_step(&work, graph_id, name, position, path, parent_name, error_class, lines)
            return True
        except (Unusual, UnicodeEncodeError):
            return False
        finally:
            release(&work.slots)
            release(&work.searched)
            release(&work.line)

    cdef int put_slots(self, Work* work, span, plan, error, dict notes, with_resource) except -1:
        cdef dict attributes = SPAN_ATTRIBUTES.of(span)
        cdef Buffer* out = &work.slots
        cdef Slot* logs = &work.slot[LOGS]
        self.put_slot(work, &work.slot[INPUT], PLAN_INPUT.of(plan), attributes)
        self.put_slot(work, &work.slot[OUTPUT], PLAN_OUTPUT.of(plan), attributes)
        self.put_slot(work, &work.slot[ERROR], error, attributes)
        logs.is_present, logs.is_text, logs.start = True, False, out.size
        put_literal(out, b'[{"attributes":')
        self.put_picked(work, PLAN_REST.of(plan), attributes)
        self.put_other_members(work, span, notes, with_resource)
        for entry in PLAN_ENTRIES.of(plan):
            put(out, b",", 1)
            self.put_searched(work, entry)
        put(out, b"]", 1)
        logs.size = out.size - logs.start
        return 0

    cdef int put_slot(self, Work* work, Slot* slot, value, dict attributes) except -1:
        cdef const char* text
        cdef Py_ssize_t size
        slot.is_present, slot.is_text, slot.start = value is not None, type(value) is str, work.slots.size
        if type(value) is self.keys_type:
            self.put_picked(work, value, attributes)
        elif slot.is_text:
            text = PyUnicode_AsUTF8AndSize(value, &size)
            put(&work.slots, text, size)
            mark_for_search(work, slot.start)
        elif type(value) is bytes:
            raise Unusual
        elif slot.is_present:
            self.put_searched(work, value)
        slot.size = work.slots.size - slot.start
        return 0

    cdef inline int put_searched(self, Work* work, value) except -1:
        cdef Py_ssize_t start = work.slots.size
        put_value(&work.slots, value, self.fallback, 0)
        return 0 if type(value) is int else mark_for_search(work, start)

    cdef int put_picked(self, Work* work, keys, dict attributes) except -1:
        cdef Py_ssize_t place
        if type(keys) is not self.keys_type:
            raise TypeError("not a plan's keys")
        put(&work.slots, b"{", 1)
        for place in range(len(<tuple>keys)):
            key = (<tuple>keys)[place]
            put(&work.slots, b",", place > 0)
            put_text(&work.slots, key)
            put(&work.slots, b":", 1)
            self.put_searched(work, attributes[key])
        return put(&work.slots, b"}", 1)

    cdef int put_other_members(self, Work* work, span, dict notes, with_resource) except -1:
        """The span entry after its attributes: the members that are written already, and the span's own."""
        cdef Buffer* out = &work.slots
        cdef tuple shared = self.shared_members(SPAN_ORIGIN.of(span), SPAN_KIND.of(span), with_resource)
        cdef Member members[MAX_MEMBERS]
        cdef Py_ssize_t count = 0, place, position = 0
        cdef PyObject* key
        cdef PyObject* value
        parent_id, span_id, trace_id = SPAN_PARENT_ID.of(span) or None, SPAN_ID.of(span), SPAN_TRACE_ID.of(span)
        if (
            SPAN_STATUS.of(span) or SPAN_STATUS_MESSAGE.of(span) or SPAN_PARENT_IS_REMOTE.of(span)
            or SPAN_TRACE_STATE.of(span) or SPAN_LINKS.of(span) or SPAN_DROPPED.of(span)
        ):
            notes = self.own_members(span) | notes
        for name, written in shared:
            count = add_member(members, count, name, written)
        count = add_member(members, count, "parent_span_id", parent_id)
        count = add_member(members, count, "span_id", span_id)
        count = add_member(members, count, "trace_id", trace_id)
        while PyDict_Next(notes, &position, &key, &value):
            count = add_member(members, count, <object>key, <object>value)
        for place in range(count):
            put(out, b',"', 2)
            put(out, members[place].key, members[place].size)
            put(out, b'":', 2)
            member = <object>members[place].value
            if type(member) is bytes:
                put_bytes(out, member)
            elif member is span_id or member is trace_id or member is parent_id:
                put_value(out, member, self.fallback, 0)
            else:
                self.put_searched(work, member)
        return put(out, b"}", 1)

    cdef int add_values(self, Work* work, str graph_id, set sent, list lines) except -1:
        cdef Buffer* line = &work.line
        cdef Slot* slot
        cdef int number
        for number in range(SLOTS):
            slot = &work.slot[number]
            if not slot.is_present:
                continue
            hash_into(slot.content_id, work.slots.data + slot.start, slot.size)
            if number != LOGS:
                key = slot.content_id[: self.remembered_digits].decode("ascii")
                if slot.is_text:
                    key += "text"
                if key in sent:
                    continue
                sent.add(key)
            put_literal(line, b'{"kind":"value","trace_id":')
            put_text(line, graph_id)
            put_content_id(line, slot)
            put_literal(line, b',"value":')
            put_string(line, work.slots.data + slot.start, slot.size)
            end_line(line, lines)
        return 0

    cdef int add_step(
        self, Work* work, str graph_id, str name, Position position, str path, parent_name, error_class, list lines
    ) except -1:
        cdef Buffer* line = &work.line
        cdef int number
        put_literal(line, b'{"kind":"step","trace_id":')
        put_text(line, graph_id)
        put_literal(line, b',"path":')
        put_text(line, path)
        put_literal(line, b',"attempt":')
        put_integer(line, position.attempt)
        put_literal(line, b',"name":')
        put_text(line, name)
        put_literal(line, b',"started_us":')
        put_integer(line, position.started_us)
        put_literal(line, b',"duration_us":')
        put_integer(line, position.duration_us)
        put_literal(line, <const char*>b',"status":"error"' if work.slot[ERROR].is_present else <const char*>b',"status":"ok"')
        put_literal(line, b',"declared_retryable":')
        put_boolean(line, position.is_declared)
        put_literal(line, b',"continues_retry":')
        put_boolean(line, position.attempt > 0)
        put_literal(line, b',"slots":{')
        for number in range(SLOTS):
            if work.slot[number].is_present:
                put_literal(line, SLOT_NAMES[number])
                put_literal(line, b'{"state":"present"')
                put_content_id(line, &work.slot[number])
                put_literal(line, b',"size_bytes":')
                put_integer(line, work.slot[number].size)
                put(line, <const char*>b"}}" if number == LOGS else <const char*>b"},", 2)
        if parent_name is not None:
            put_literal(line, b',"parent_name":')
            put_text(line, parent_name)
        if error_class is not None:
            put_literal(line, b',"error_class":')
            put_text(line, error_class)
        return end_line(line, lines)


cdef Py_ssize_t add_member(Member* members, Py_ssize_t count, str key, value) except -1:
    """Keeps `members` in order. Their keys are our own words, which come after `attributes`."""
    cdef Py_ssize_t place = count
    if count == MAX_MEMBERS or not PyUnicode_IS_ASCII(key):
        raise Unusual
    cdef Member member = Member(ascii_of(key), PyUnicode_GET_LENGTH(key), <PyObject*>value)
    while place and comes_before(&member, &members[place - 1]):
        members[place] = members[place - 1]
        place -= 1
    members[place] = member
    return count + 1


cdef int hash_into(char* digits, const char* data, Py_ssize_t size) except -1:
    cdef bytes digest = sha256(PyBytes_FromStringAndSize(data, size)).digest()
    cdef Bytes byte = <Bytes>PyBytes_AS_STRING(digest)
    cdef int place
    for place in range(ID_DIGITS // 2):
        digits[2 * place], digits[2 * place + 1] = HEX[byte[place] >> 4], HEX[byte[place] & 15]
    return 0
