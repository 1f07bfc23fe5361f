from .types cimport State

cdef void fail(State* state, int status, const char* format, ...) noexcept nogil
