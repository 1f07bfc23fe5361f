from .types cimport State, idx

cdef void* scratch(State* state, idx count, idx itemsize) noexcept nogil
cdef void release_scratch(State* state) noexcept nogil
