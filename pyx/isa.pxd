cdef int current_isa() noexcept nogil
