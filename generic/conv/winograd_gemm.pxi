"""The products between Winograd's transforms: one GEMM at each point of the transformed tiles.

The GEMM reads and writes the transformed arrays where they lie. A channel block is one vector.
"""

from .common cimport ceil_div, idx
from .gemm cimport Gemm, GemmKernels, plain_gemm

include "winograd_tiles.pxi"


cdef enum:
    MOST_CHANNELS = 256  # that one product sums over, or has as its rows
    WINOGRAD_KC = 128  # The output transform magnifies the rounding error of a longer sum too much.


# The last interpolation point is infinity, where a filter's transform is its last tap. A filter
# that lacks its last row or column is therefore 0 there, and the GEMM skips its source channel.
# These masks have a bit for each such lane of a channel block.
cdef struct ZeroLanes:
    unsigned last_row, last_column


cdef inline Gemm point_gemm(
    const GemmKernels* kernels, Transformed c, Transformed b, idx rows, idx channel_blocks,
    idx depth, bint add,
) noexcept nogil:
    """The items of c are the rows, those of b are the depth, and the channels are the columns."""
    cdef Gemm gemm = plain_gemm(kernels, rows, channel_blocks, depth)
    gemm.b_step = gemm.c_row = kernels.lanes
    gemm.b_vector, gemm.b_panel = b.block_step, kernels.nr // kernels.lanes * b.block_step
    gemm.c_vector, gemm.c_lead = c.block_step, 0
    gemm.accumulate, gemm.kc = add, WINOGRAD_KC
    if depth >= WINOGRAD_KC:  # A deep panel of b then has L1 to itself, which gains 3%.
        gemm.nc = kernels.nr
    return gemm


cdef inline void multiply_at(
    const GemmKernels* kernels, Gemm* gemm, Transformed c, Transformed a, Transformed b, idx point,
    idx points,
) noexcept nogil:
    gemm.a, gemm.b = a.data + point * a.point_step, b.data + point * b.point_step
    gemm.c, gemm.batch = c.data + point * c.point_step, points
    gemm.a_batch, gemm.b_batch, gemm.c_batch = a.point_step, b.point_step, c.point_step
    kernels.multiply(gemm)


cdef inline unsigned skipped_at(ZeroLanes zero, idx point) noexcept nogil:
    return (zero.last_row * (point // POINTS == POINTS - 1)
            | zero.last_column * (point % POINTS == POINTS - 1))


cdef idx list_channels(
    idx* in_lanes, idx* as_items, idx channels, idx lanes, idx block_step, unsigned skipped
) noexcept nogil:
    """Lists where each channel lies in an array that has the channels in the lanes, and in one that
    has them as its items. Leaves out the `skipped` lanes, and returns how many channels remain."""
    cdef idx block, lane, count = 0
    for block in range(ceil_div(channels, lanes)):
        for lane in range(min(lanes, channels - block * lanes)):
            in_lanes[count] = block * block_step + lane
            as_items[count] = (block * lanes + lane) * lanes
            count += not skipped >> lane & 1
    return count


cdef void multiply_by_filters(
    const GemmKernels* kernels, Transformed outputs, Transformed inputs, Transformed filters,
    idx tiles, idx channel_blocks, idx sources, ZeroLanes zero, bint add,
) noexcept nogil:
    """outputs(tile, target) [+]= the sum of inputs(tile, source) * filters(source, target).

    There are at most MOST_CHANNELS sources.
    """
    cdef idx a_steps[MOST_CHANNELS]
    cdef idx b_steps[MOST_CHANNELS]
    cdef Gemm gemm = point_gemm(kernels, outputs, filters, tiles, channel_blocks, sources, add)
    gemm.a_row, gemm.a_steps = kernels.lanes, &a_steps[0]
    cdef unsigned skipped
    cdef idx stop, point = 0
    while point < POINTS * POINTS:
        skipped, stop = skipped_at(zero, point), point + 1
        while stop < POINTS * POINTS and skipped_at(zero, stop) == skipped:
            stop += 1
        gemm.b_steps = &b_steps[0] if skipped else NULL
        gemm.depth = list_channels(a_steps, b_steps, sources, kernels.lanes, inputs.block_step,
                                   skipped)
        multiply_at(kernels, &gemm, outputs, inputs, filters, point, stop - point)
        point = stop


cdef void multiply_over_tiles(
    const GemmKernels* kernels, Transformed filters, Transformed inputs, Transformed outputs,
    idx sources, idx channel_blocks, idx tiles, bint add,
) noexcept nogil:
    """filters(source, target) [+]= the sum of inputs(tile, source) * outputs(tile, target)."""
    cdef idx a_rows[MOST_CHANNELS]
    cdef idx as_items[MOST_CHANNELS]
    cdef Gemm gemm = point_gemm(kernels, filters, outputs, 0, channel_blocks, tiles, add)
    gemm.a_rows, gemm.a_step = &a_rows[0], kernels.lanes
    while sources > 0:
        gemm.rows = list_channels(a_rows, as_items, min(sources, <idx>MOST_CHANNELS),
                                  kernels.lanes, inputs.block_step, 0)
        multiply_at(kernels, &gemm, filters, inputs, outputs, 0, POINTS * POINTS)
        inputs.data += MOST_CHANNELS // kernels.lanes * inputs.block_step
        filters.data += MOST_CHANNELS * kernels.lanes
        sources -= MOST_CHANNELS
