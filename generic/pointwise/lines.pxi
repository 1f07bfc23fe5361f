"""The declarations of include/pointwise/lines.h, and ways to cut its lines into pieces."""

from libc.math cimport INFINITY
from libc.string cimport memset

from .common cimport ceil_div, idx, real


cdef extern from "pointwise/lines.h" nogil:
    ctypedef struct LineSet:
        const real* x
        const real* g
        real* y
        idx count, length, step, y_step
        bint columns
        real* maximum
        real* factor
        real* shift
        double* total
        idx first
        const real* scale
        const real* bias

    ctypedef enum LinePass:
        FIND_MAX, FIND_HIGHEST, FIND_LOWEST, FIND_POSITION, SUM_DEVIATIONS, SUM_SQUARES
        SUM_EXP, STORE_EXP, SUM_GRADIENT, SUM_PRODUCT, SUM_NEGATIVE_PRODUCT
        SOFTMAX_OUTPUT, LOG_SOFTMAX_OUTPUT, SOFTMAX_GRADIENT, LOG_SOFTMAX_GRADIENT
        NORMALIZED_OUTPUT, LINE_PASSES

    ctypedef void (*LineKernel)(const LineSet*) noexcept nogil

    ctypedef struct LineKernels:
        LineKernel of[LINE_PASSES][2]
        void set_factors(const LineSet* lines, LinePass last) nogil

    const LineKernels* line_kernels(int isa)


cdef enum:
    MOST_LINES = 512  # in a block, whose statistics lie on the stack
    MOST_PARTS = 32  # into which the length of a block is cut
    SMALLEST_PART = 16384  # in elements
    LONGEST_STRETCH = 8192  # of additions to one double total, which lose up to 3e-13 of it


cdef struct LineStatistics:
    double total[MOST_LINES]
    real maximum[MOST_LINES]
    real factor[MOST_LINES]
    real shift[MOST_LINES]


cdef void start_statistics(LineSet* block, LineStatistics* statistics) noexcept nogil:
    cdef idx i
    block.total, block.maximum = &statistics.total[0], &statistics.maximum[0]
    block.factor, block.shift = &statistics.factor[0], &statistics.shift[0]
    for i in range(block.count):
        statistics.total[i], statistics.maximum[i] = 0, -INFINITY


cdef inline void advance(LineSet* block, idx by, idx y_by) noexcept nogil:
    block.x, block.g, block.y = block.x + by, block.g + by, block.y + y_by


cdef inline LineSet some_lines(LineSet lines, idx first, idx most) noexcept nogil:
    """The block of at most `most` lines from line `first` on."""
    lines.count = min(most, lines.count - first)
    advance(&lines, first if lines.columns else first * lines.step,
            first if lines.columns else first * lines.y_step)
    return lines


cdef inline idx part_start(idx count, idx part, idx parts) noexcept nogil:
    """Where a part starts, when `count` things are divided as evenly as they can be."""
    return count // parts * part + min(part, count % parts)


cdef inline idx parts_for(idx elements) noexcept nogil:
    """Into how many parts to cut a sum. Its order must not depend on the number of threads."""
    return max(1, min(elements // SMALLEST_PART, <idx>MOST_PARTS))


cdef void keep_part(LineSet* block, idx part, idx parts) noexcept nogil:
    """Narrows a block to one part of the length of its lines."""
    cdef idx first = part_start(block.length, part, parts)
    block.length = part_start(block.length, part + 1, parts) - first
    block.first += first
    advance(block, first * block.step if block.columns else first,
            first * block.y_step if block.columns else first)


cdef void run_pass(LineKernel kernel, const LineSet* block) noexcept nogil:
    """Takes long lines a stretch at a time, since a float64 sum would otherwise drift."""
    if block.length <= LONGEST_STRETCH:
        kernel(block)
        return
    cdef double totals[MOST_LINES]
    cdef LineSet stretch
    cdef idx stretches = ceil_div(block.length, LONGEST_STRETCH), number, line
    for number in range(stretches):
        stretch = block[0]
        stretch.total = <double*>memset(totals, 0, block.count * sizeof(double))
        keep_part(&stretch, number, stretches)
        kernel(&stretch)
        for line in range(block.count):
            block.total[line] += totals[line]
