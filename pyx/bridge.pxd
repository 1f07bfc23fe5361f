from cpython.object cimport PyObject

from .function cimport Function

cdef object call_with(Function function, PyObject** values)
