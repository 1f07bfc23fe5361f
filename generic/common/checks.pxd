"""Range checks of arrays of indices, which run before an operator writes anything."""

from .common cimport State, Tensor, idx


cdef extern from "common/index_range.h" nogil:
    ctypedef struct Bounds:
        idx low, high

    ctypedef struct IndexRangeKernels:
        bint all_within(const idx* indices, idx count, idx low, idx high) nogil
        bint each_below(const idx* indices, idx count, const idx* limits, idx repeats) nogil
        Bounds bounds(const idx* indices, idx count) nogil


cdef const IndexRangeKernels* index_range_kernels(int isa) noexcept nogil


cdef void expect_range(
    State* state, const Tensor* tensor, idx low, idx high, idx exempt
) noexcept nogil
