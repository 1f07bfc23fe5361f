"""Links the micro-kernels of include/gemm/, which every other module reaches through this one."""


cdef extern from "gemm/gemm.h" nogil:
    const GemmKernels* table_for "gemm_kernels"(int isa)


cdef const GemmKernels* gemm_kernels(int isa) noexcept nogil:
    return table_for(isa)
