"""The declarations of include/pointwise/lines.h, and the sharing of long lines among threads."""

from libc.math cimport INFINITY
from libc.string cimport memset

from .common cimport ceil_div, idx, real

include "elementwise.pxi"


cdef extern from "pointwise/lines.h" nogil:
    ctypedef struct Lines:
        const real* x
        const real* g
        real* y
        idx lines, length, step
        real* peak
        real* factor
        double* total

    ctypedef enum Pass:
        FIND_PEAK, SUM_EXP, STORE_EXP, SUM_GRADIENT, SUM_PRODUCT, SUM_NEGATIVE_PRODUCT
        SCALE, SUBTRACT, SOFTMAX_GRADIENT, LOG_SOFTMAX_GRADIENT, PASSES

    ctypedef void (*Sweep)(const Lines*) noexcept nogil

    ctypedef struct LineKernels:
        Sweep sweep[PASSES][2]
        void prepare(const Lines* lines, Pass next) nogil

    const LineKernels* line_kernels(int isa)


cdef enum:
    MOST_LINES = 512  # in one block
    MOST_PARTS = 32
    LONGEST_STRETCH = 8192  # of additions to one total, which lose up to 3e-13 of it


# What is known of each line of a block.
cdef struct Statistics:
    double total[MOST_LINES]
    real peak[MOST_LINES]
    real factor[MOST_LINES]


cdef void start_statistics(Lines* block, Statistics* statistics) noexcept nogil:
    cdef idx i
    block.total, block.peak = &statistics.total[0], &statistics.peak[0]
    block.factor = &statistics.factor[0]
    for i in range(block.lines):
        statistics.total[i] = 0
        statistics.peak[i] = -INFINITY


cdef inline void advance(Lines* block, idx elements) noexcept nogil:
    block.x += elements
    block.g += elements
    block.y += elements


cdef inline idx share(idx count, idx part, idx parts) noexcept nogil:
    """Where a part starts, when `count` things are dealt as evenly as they can be."""
    return count // parts * part + min(part, count % parts)


cdef inline idx parts_for(idx elements) noexcept nogil:
    """Into how many parts to cut a sum. The threads have no say, since its order would change."""
    return max(1, min(elements // (4 * PIECE), <idx>MOST_PARTS))


cdef void keep_part(Lines* block, bint columns, idx part, idx parts) noexcept nogil:
    """Narrows a block to one part of the length of its lines."""
    cdef idx first = share(block.length, part, parts)
    block.length = share(block.length, part + 1, parts) - first
    advance(block, first * block.step if columns else first)


cdef void sweep_stretches(Sweep sweep, const Lines* block, bint columns) noexcept nogil:
    cdef double totals[MOST_LINES]
    cdef Lines stretch
    cdef idx stretches = ceil_div(block.length, LONGEST_STRETCH), number, line
    for number in range(stretches):
        stretch = block[0]
        stretch.total = <double*>memset(totals, 0, block.lines * sizeof(double))
        keep_part(&stretch, columns, number, stretches)
        sweep(&stretch)
        for line in range(block.lines):
            block.total[line] += totals[line]


cdef inline void run_sweep(Sweep sweep, const Lines* block, bint columns) noexcept nogil:
    """Takes long lines a stretch at a time, since a float64 sum would otherwise drift."""
    if block.length <= LONGEST_STRETCH:
        sweep(block)
    else:
        sweep_stretches(sweep, block, columns)
