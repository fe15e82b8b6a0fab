# Reads the slots of Structs. Compiled code would otherwise look each name up again for every span.

cdef extern from *:
    """
    #include <structmember.h>
    static Py_ssize_t slot_offset(PyObject* found) {
        if (!Py_IS_TYPE(found, &PyMemberDescr_Type)) return 0;
        PyMemberDef* member = ((PyMemberDescrObject*)found)->d_member;
        return member->type == T_OBJECT_EX ? member->offset : 0;
    }
    """
    Py_ssize_t slot_offset(object found)


@cython.final
cdef class Field:
    cdef str name
    # The type that was seen last, and where it keeps the field; 0 if not in a slot.
    cdef object owner
    cdef Py_ssize_t offset

    def __init__(self, str name):
        self.name = name

    cdef inline object of(self, holder):
        if type(holder) is not self.owner:
            self.offset, self.owner = slot_offset(getattr(type(holder), self.name, None)), type(holder)
        cdef PyObject* value = (<PyObject**>(<char*><PyObject*>holder + self.offset))[0] if self.offset else NULL
        return <object>value if value != NULL else getattr(holder, self.name)


cdef Field PLAN_ENTRIES = Field("entries")
cdef Field PLAN_ERROR = Field("error")
cdef Field PLAN_ERROR_CLASS = Field("error_class")
cdef Field PLAN_INPUT = Field("input")
cdef Field PLAN_OUTPUT = Field("output")
cdef Field PLAN_REST = Field("rest")

cdef Field GRAPH_GRAPH_ID = Field("graph_id")
cdef Field GRAPH_NEXT_ORDINALS = Field("next_ordinals")
cdef Field GRAPH_SPANS = Field("spans")
cdef Field GRAPH_STEPS = Field("steps")
cdef Field GRAPH_VALUES = Field("values")
cdef Field GRAPH_ZERO_US = Field("zero_us")

cdef Field SPAN_ATTRIBUTES = Field("attributes")
cdef Field SPAN_DROPPED = Field("dropped")
cdef Field SPAN_END_NS = Field("end_ns")
cdef Field SPAN_EVENTS = Field("events")
cdef Field SPAN_ID = Field("span_id")
cdef Field SPAN_KIND = Field("kind")
cdef Field SPAN_LINKS = Field("links")
cdef Field SPAN_NAME = Field("name")
cdef Field SPAN_ORIGIN = Field("origin")
cdef Field SPAN_PARENT_ID = Field("parent_id")
cdef Field SPAN_PARENT_IS_REMOTE = Field("parent_is_remote")
cdef Field SPAN_START_NS = Field("start_ns")
cdef Field SPAN_STATUS = Field("status")
cdef Field SPAN_STATUS_MESSAGE = Field("status_message")
cdef Field SPAN_TRACE_ID = Field("trace_id")
cdef Field SPAN_TRACE_STATE = Field("trace_state")

cdef Field PARENT_GRAPH = Field("graph")
cdef Field PARENT_NAME = Field("name")
cdef Field PARENT_PATH = Field("path")
cdef Field PARENT_RESOURCE_KEY = Field("resource_key")

cdef Field SHAPE_PLAN = Field("plan")
