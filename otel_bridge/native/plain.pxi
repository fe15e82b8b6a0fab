# Gives spans that need no decision the next ordinal under their parent, and writes their steps.
# `assembly/plain.py` sets it up, and `assembly/positions.py` has the reference.

cdef enum:
    MAX_KNOWN_NAMES = 4096


@cython.final
cdef class PlainPlacer:
    cdef StepWriter writer
    cdef object node_type, plan_of, step_name
    cdef bint searches
    cdef long long max_spans, max_path, longest_us
    # Span names that are their step's name as they are.
    cdef set known_names
    cdef dict no_notes

    def __init__(self, StepWriter writer not None, node_type, plan_of, step_name, searches, max_spans, max_path, longest_us):
        self.writer, self.node_type, self.plan_of, self.step_name = writer, node_type, plan_of, step_name
        self.searches, self.max_spans, self.max_path, self.longest_us = searches, max_spans, max_path, longest_us
        self.known_names, self.no_notes = set(), {}

    @cython.boundscheck(True)
    def place(
        self, list order not None, Py_ssize_t position, list spans not None, list shapes not None,
        list parents not None, set others not None, ledger, records, list placed not None,
    ):
        cdef dict nodes = ledger.nodes
        cdef list graphs = ledger.graphs
        cdef Py_ssize_t rank
        while position < len(order):
            rank = order[position]
            span, parent = spans[rank], nodes.get(parents[rank])
            span_id = SPAN_ID.of(span)
            if parent is None or span_id in others:
                break
            number = PARENT_GRAPH.of(parent)
            if number < 0:
                break
            try:
                node = self.place_one(span, shapes[rank], parent, number, graphs[number], records)
            except Exception:
                break  # The reference meets the same fault, and counts and logs it.
            if node is None:
                break
            nodes[span_id] = node
            placed.append(span)
            position += 1
        return position

    cdef object place_one(self, span, shape, parent, number, graph, records):
        cdef str name = SPAN_NAME.of(span), parent_path = PARENT_PATH.of(parent)
        cdef uint64_t start_ns = SPAN_START_NS.of(span), end_ns = SPAN_END_NS.of(span)
        cdef long long graph_spans = GRAPH_SPANS.of(graph)
        cdef long long zero_us = GRAPH_ZERO_US.of(graph)
        cdef Position position = Position(0, False, <long long>(start_ns // 1000) - zero_us, (end_ns - start_ns) // 1000)
        if end_ns < start_ns or not 0 <= position.started_us <= self.longest_us or position.duration_us > self.longest_us:
            return None
        if graph_spans >= self.max_spans or len(parent_path) >= self.max_path or not self.is_known(name):
            return None
        plan = SHAPE_PLAN.of(shape)
        if plan is None or SPAN_EVENTS.of(span):
            plan = self.plan_of(span, shape)
            if plan is None:
                return None

        cdef dict next_ordinals = GRAPH_NEXT_ORDINALS.of(graph)
        cdef int ordinal = next_ordinals.get(parent_path, 0), place
        cdef char digits[4]
        for place in range(4):
            digits[place] = HEX[ordinal >> 12 - 4 * place & 15]
        cdef str path = parent_path + digits[:4].decode("ascii")
        resource_key = SPAN_ORIGIN.of(span).resource_key
        with_resource = PARENT_RESOURCE_KEY.of(parent) != resource_key
        if not self.writer.write_at(
            span, plan, name, self.no_notes, with_resource, self.searches,
            position, path, PARENT_NAME.of(parent), graph, records[number],
        ):
            return None
        next_ordinals[parent_path] = ordinal + 1
        graph.steps, graph.spans = <long long>GRAPH_STEPS.of(graph) + 1, graph_spans + 1
        return self.node_type(number, path, name, resource_key)

    cdef bint is_known(self, str name) except -1:
        if name not in self.known_names:
            if self.step_name(name) != name:
                return False
            if len(self.known_names) == MAX_KNOWN_NAMES:
                self.known_names.clear()
            self.known_names.add(name)
        return True
