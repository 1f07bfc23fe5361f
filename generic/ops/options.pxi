"""Reads an argument that is one of a few words."""

from libc.string cimport strcmp

from .common cimport THNN_VALUE_ERROR, State, fail


cdef int option_number(
    State* state, const char* name, const char* value, const char* first, const char* second,
    const char* third=NULL,
) noexcept nogil:
    """Which of the words an option's value is, from 0."""
    if not strcmp(value, first):
        return 0
    if not strcmp(value, second):
        return 1
    if not third:
        fail(state, THNN_VALUE_ERROR, '%s is "%.20s", expected "%s" or "%s"',
             name, value, first, second)
    elif strcmp(value, third):
        fail(state, THNN_VALUE_ERROR, '%s is "%.20s", expected "%s", "%s" or "%s"',
             name, value, first, second, third)
    else:
        return 2
    return 0
