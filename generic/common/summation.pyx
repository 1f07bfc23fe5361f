"""Links the sums of include/common/summation.c."""


cdef extern from "common/summation.h" nogil:
    const SumKernels* table_for "sum_kernels"(int isa)


cdef const SumKernels* sum_kernels(int isa) noexcept nogil:
    return table_for(isa)
