"""Refuses an array of indices that leaves its range."""

from .common cimport THNN_INDEX_ERROR, State, Tensor, ceil_div, fail, for_each, idx, threads_for


cdef extern from "common/index_range.h" nogil:
    const IndexRangeKernels* table_for "index_range_kernels"(int isa)


cdef const IndexRangeKernels* index_range_kernels(int isa) noexcept nogil:
    return table_for(isa)


cdef enum:
    RANGE_PIECES = 64


cdef struct RangeCheck:
    const IndexRangeKernels* kernels
    const idx* indices
    idx count, piece_size, low, high, exempt
    idx* culprits  # for each piece, the position of its first bad index, or -1


cdef void check_piece(const void* job, idx piece, int _worker) noexcept nogil:
    cdef const RangeCheck* check = <const RangeCheck*>job
    cdef idx first = piece * check.piece_size, stop = min(first + check.piece_size, check.count), i
    cdef idx index
    cdef size_t span = <size_t>check.high - <size_t>check.low
    check.culprits[piece] = -1
    if check.kernels.all_within(check.indices + first, stop - first, check.low, check.high):
        return
    for i in range(first, stop):
        index = check.indices[i]
        if (<size_t>index - <size_t>check.low > span) & (index != check.exempt):
            check.culprits[piece] = i
            return


cdef void expect_range(
    State* state, const Tensor* tensor, idx low, idx high, idx exempt
) noexcept nogil:
    """Every index is from `low` to `high`, or is `exempt`. A call that has stopped skips this."""
    if state.status or not tensor.count:
        return
    cdef idx culprits[RANGE_PIECES]
    cdef RangeCheck check = RangeCheck(
        kernels=index_range_kernels(state.isa), indices=<const idx*>tensor.data, count=tensor.count,
        piece_size=max(8192, ceil_div(tensor.count, RANGE_PIECES)), low=low, high=high,
        exempt=exempt, culprits=&culprits[0])
    cdef idx pieces = ceil_div(check.count, check.piece_size), piece
    for_each(check_piece, &check, pieces, threads_for(state, 0.5 * check.count))
    for piece in range(pieces):
        if culprits[piece] >= 0:
            fail(state, THNN_INDEX_ERROR, "%s holds %lld at position %lld, expected %lld to %lld",
                 tensor.name, check.indices[culprits[piece]], culprits[piece], low, high)
