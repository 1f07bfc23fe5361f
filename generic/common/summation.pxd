"""Long sums that do not drift: short chains of `real` additions join totals in double."""

from .common cimport idx, real


cdef extern from "common/sums.h" nogil:
    ctypedef struct SumKernels:
        void sum_rows(double* total, const real* x, idx x_row, idx rows, idx length) nogil
        void combine(real* y, real beta, real alpha, const real* x, idx part_step, idx parts,
                     idx length) nogil


cdef const SumKernels* sum_kernels(int isa) noexcept nogil



cdef enum:
    LONGEST_CHAIN = 128  # of additions to one `real`, which lose up to 2e-6 of a float32 sum


cdef inline void carry(double* totals, real* sums, idx count, bint first) noexcept nogil:
    """Moves the sums into the totals, which are not read the `first` time."""
    cdef idx i
    for i in range(count):
        totals[i] = sums[i] if first else totals[i] + sums[i]
        sums[i] = 0


cdef inline void settle(real* sums, const double* totals, idx count) noexcept nogil:
    """Gives back what was carried."""
    cdef idx i
    for i in range(count):
        sums[i] = <real>(totals[i] + sums[i])
