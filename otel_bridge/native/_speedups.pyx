# cython: language_level=3, boundscheck=False, wraparound=False, binding=False, auto_pickle=False
"""Byte work that is too slow in Python. `_speedups.pyi` has the interface.

Each function does the ordinary case, and leaves anything unusual to the Python code that it stands in for.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memchr, memcmp, memcpy

cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object text)
    const char* ascii_of "(const char*)PyUnicode_1BYTE_DATA"(object text)
    Py_ssize_t PyUnicode_GET_LENGTH(object text)

ctypedef const unsigned char* Bytes


cdef enum:
    MAX_DEPTH = 100

cdef const char* HEX = b"0123456789abcdef"

include "protobuf.pxi"
include "search.pxi"
