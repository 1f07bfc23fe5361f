cdef int current_isa() noexcept nogil
cdef bint is_intel_avx512(int isa) noexcept nogil
