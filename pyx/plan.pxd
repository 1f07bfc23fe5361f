"""What the Python classes that keep an engine's plan have in common."""

from .layout cimport Layout
from .shapes cimport Planes
from .types cimport THNN_MESSAGE_SIZE, State


# A NumPy array of shape ([N,] C, *axes) as an engine sees it.
cdef struct Images:
    void* data
    Planes shape
    Layout layout


# Owns whatever an engine allocates from `state`, until the object is freed.
cdef class Kept:
    cdef object __weakref__
    cdef State state
    cdef char message[THNN_MESSAGE_SIZE]


cdef Images read_images(str name, object array, int axes, int itemsize, bint written) except *
cdef int raise_failure(State* state) except -1
cdef object array_in(Kept owner, const void* data, int itemsize, tuple shape, tuple steps)
