"""The products between Winograd's transforms: one GEMM at each point of the transformed tiles.

The GEMM reads and writes the transformed arrays where they lie. A channel block is one vector.
"""

from .common cimport ceil_div, idx, real
from .gemm cimport Gemm, GemmKernels, plain_gemm

include "winograd_tiles.pxi"


cdef enum:
    MOST_CHANNELS = 256  # that one product sums over, or has as its rows
    WINOGRAD_KC = 128  # The output transform magnifies the rounding error of a longer sum too much.
    GRADIENT_KC = 32  # The weight's gradient needs still shorter ones in float32.

    # How far below the largest term that the output transform reads its results may be. The error
    # is up to 8e-7 of that term in float32, and 5e-15 in float64.
    CANCELLATION = 11 + 139 * (sizeof(real) // 8)

    # The last interpolation point is infinity, where a filter's transform is its last tap. A filter
    # that lacks its last row or column is therefore 0 there, and the GEMM skips its source channel.
    LAST_ROW = 1
    LAST_COLUMN = 2


cdef inline void read_transformed(
    const GemmKernels* kernels, Gemm* gemm, Transformed b
) noexcept nogil:
    """The items of b are the depth, and its channels are the columns."""
    gemm.b, gemm.b_step, gemm.b_vector = b.data, b.item_step, b.block_step
    gemm.b_panel = kernels.nr // kernels.lanes * b.block_step


cdef inline Gemm point_gemm(
    const GemmKernels* kernels, Transformed c, Transformed b, idx rows, idx channel_blocks,
    idx depth, bint add,
) noexcept nogil:
    """The items of c are the rows."""
    cdef Gemm gemm = plain_gemm(kernels, rows, channel_blocks, depth)
    read_transformed(kernels, &gemm, b)
    gemm.c_row, gemm.c_vector, gemm.c_lead = c.item_step, c.block_step, 0
    gemm.accumulate, gemm.kc = add, WINOGRAD_KC
    return gemm


cdef inline void multiply_at(
    const GemmKernels* kernels, Gemm* gemm, Transformed c, Transformed a, Transformed b, idx point,
    idx points,
) noexcept nogil:
    gemm.a, gemm.b = a.data + point * a.point_step, b.data + point * b.point_step
    gemm.c, gemm.batch = c.data + point * c.point_step, points
    gemm.a_batch, gemm.b_batch, gemm.c_batch = a.point_step, b.point_step, c.point_step
    kernels.multiply(gemm)


cdef void list_channels(idx* offsets, idx channels, idx lanes, idx block_step) noexcept nogil:
    cdef idx block, lane
    for block in range(ceil_div(channels, lanes)):
        for lane in range(lanes):
            offsets[block * lanes + lane] = block * block_step + lane


cdef inline int edges_of(const WinogradTiling* tiling, idx point) noexcept nogil:
    return (LAST_ROW * (point // tiling.across == tiling.rows - 1)
            | LAST_COLUMN * (point % tiling.across == tiling.across - 1))


cdef void multiply_by_filters(
    const WinogradTiling* tiling, Transformed outputs, Transformed inputs, Transformed filters,
    idx tiles, idx channel_blocks, idx sources, const unsigned char* lacks, bint add,
) noexcept nogil:
    """outputs(tile, target) [+]= the sum of inputs(tile, source) * filters(source, target).

    It takes one frame of points. There are at most MOST_CHANNELS sources. `lacks` is NULL, or has
    the flags of each.
    """
    cdef const GemmKernels* kernels = tiling.job.gemm
    cdef Gemm gemm = point_gemm(kernels, outputs, filters, tiles, channel_blocks, sources, add)
    cdef idx a_steps[MOST_CHANNELS]
    cdef idx b_steps[MOST_CHANNELS]
    cdef idx point, points, source, frame = tiling.rows * tiling.across
    cdef int edges
    cdef NarrowProducts narrow
    if (tiling.kernels.multiply_narrow and channel_blocks == 1 and not lacks
            and sources % kernels.lanes == 0):
        narrow = NarrowProducts(outputs=outputs, inputs=inputs, filters=filters, points=frame,
                                tiles=tiles, source_blocks=sources // kernels.lanes, add=add)
        tiling.kernels.multiply_narrow(&narrow)
        return
    gemm.a_row = inputs.item_step
    if filters.item_step > kernels.lanes:  # They are in panels.
        gemm.b_vector = kernels.lanes
    if inputs.block_step != kernels.lanes or inputs.item_step == kernels.lanes:
        gemm.a_steps = &a_steps[0]
        list_channels(a_steps, sources, kernels.lanes, inputs.block_step)
    if not lacks:
        multiply_at(kernels, &gemm, outputs, inputs, filters, 0, frame)
        return
    for edges in range(4):
        if edges:
            gemm.depth, gemm.a_steps, gemm.b_steps = 0, &a_steps[0], &b_steps[0]
            list_channels(a_steps, sources, kernels.lanes, inputs.block_step)
        for source in range(sources if edges else 0):
            a_steps[gemm.depth], b_steps[gemm.depth] = a_steps[source], source * filters.item_step
            gemm.depth += not lacks[source] & edges
        point = 0
        while point < frame and (gemm.depth or not add):
            points = 1 if point % tiling.across else tiling.across - 1
            if edges_of(tiling, point) == edges:
                multiply_at(kernels, &gemm, outputs, inputs, filters, point, points)
            point += points


cdef void multiply_over_tiles(
    const WinogradTiling* tiling, Transformed filters, Transformed inputs, Transformed outputs,
    idx sources, idx channel_blocks, idx tiles, bint add,
) noexcept nogil:
    """filters(source, target) [+]= the sum of inputs(tile, source) * outputs(tile, target)."""
    cdef const GemmKernels* kernels = tiling.job.gemm
    cdef idx a_rows[MOST_CHANNELS]
    cdef Gemm gemm = point_gemm(kernels, filters, outputs, 0, channel_blocks, tiles, add)
    gemm.a_rows, gemm.a_step = &a_rows[0], inputs.item_step
    if sizeof(real) == 4:
        gemm.kc = GRADIENT_KC if magnifies_errors(tiling) else 2 * GRADIENT_KC
    cdef idx lanes = kernels.lanes
    list_channels(a_rows, min(sources, <idx>MOST_CHANNELS), lanes, inputs.block_step)
    while sources > 0:
        gemm.rows = min(sources, <idx>MOST_CHANNELS)
        multiply_at(kernels, &gemm, filters, inputs, outputs, 0, tiling.points)
        inputs, filters = moved(inputs, MOST_CHANNELS // lanes), moved(filters, 0, MOST_CHANNELS)
        sources -= MOST_CHANNELS
