"""Records why a call failed, without the GIL."""

from libc.stdio cimport snprintf

from .types cimport THNN_MESSAGE_SIZE


cdef extern from "<stdarg.h>" nogil:
    ctypedef struct va_list:
        pass
    void va_start(va_list, const char*)
    void va_end(va_list)
    int vsnprintf(char*, size_t, const char*, va_list)


cdef void fail(State* state, int status, const char* format, ...) noexcept nogil:
    """Keeps the first error of a call. Print an idx as %lld."""
    cdef va_list values
    if state.status < 0:
        return
    state.status = status
    cdef int used = snprintf(state.message, THNN_MESSAGE_SIZE, "%s: ", state.function)
    va_start(values, format)
    vsnprintf(state.message + used, THNN_MESSAGE_SIZE - used, format, values)
    va_end(values)
