from .types cimport State, idx


cdef enum:
    MOST_PIECES = 64


# The memory that a plan needs while it runs, as offsets into one block. Start it with bytes = 0.
cdef struct Workspace:
    idx bytes
    int pieces
    idx ends[MOST_PIECES]  # Under AddressSanitizer, a poisoned gap follows each piece.


cdef void* scratch(State* state, idx count, idx itemsize) noexcept nogil
cdef void release_scratch(State* state) noexcept nogil
cdef idx reserve(Workspace* workspace, idx count, idx itemsize) noexcept nogil
cdef char* take_workspace(State* state, const Workspace* workspace) noexcept nogil
