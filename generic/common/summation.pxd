"""Long sums whose error does not grow with their length. include/simd/summation.h gives the bound.

Code that accumulates into an array of `real` calls `carry` after every CARRY_PERIOD additions to an
element, and `settle` at the end if it has carried.
"""

from .common cimport idx, real


cdef extern from "common/summation.h" nogil:
    ctypedef struct SumKernels:
        void sum_rows(double* total, const real* x, idx x_row, idx rows, idx length) nogil
        void combine(real* y, real beta, real alpha, const real* x, idx part_step, idx parts,
                     idx length) nogil


cdef enum:
    CARRY_PERIOD = 128


cdef const SumKernels* sum_kernels(int isa) noexcept nogil


cdef inline void carry(double* totals, real* sums, idx count, bint first) noexcept nogil:
    """Adds the sums to the totals and clears them. The `first` time, the totals are not read."""
    cdef idx i
    for i in range(count):
        totals[i] = sums[i] if first else totals[i] + sums[i]
        sums[i] = 0


cdef inline void settle(real* sums, const double* totals, idx count) noexcept nogil:
    """Adds the totals back to the sums, which then hold the result."""
    cdef idx i
    for i in range(count):
        sums[i] = <real>(totals[i] + sums[i])
