"""Winograd's F(2, 3) across rows and frames, for target planes too few to fill the vector lanes.

The arrays are planar, and positions along a row are in the lanes. A tile is a *pair* of output rows
that lie a dilation apart, in one frame or in such a pair of frames. The taps along a row are left
to the GEMM, as in the direct algorithm. A kernel of 6 or 9 rows is cut into *parts* of three.

Each output is made of its own window alone, so unlike larger tiles these need no guard against
outliers. Only a result that is not finite is computed again, since inf - inf may have made it NaN.
"""

from libc.math cimport isfinite, isnan
from libc.string cimport memset

from .common cimport Axis, State, ceil_div, for_each, idx, is_planar, real, round_up, scratch, times
from .convolution cimport BACKWARD, FORWARD, PARAMETERS
from .gemm cimport Gemm, even_share, odd_lines, plain_gemm

include "epilogue.pxi"
include "geometry.pxi"
include "job.pxi"


cdef extern from "conv/row_pairs.h" nogil:
    ctypedef struct RowPairKernels:
        void transform_input(real* to, idx point_step, const real* const* rows, bint frames,
                             idx length) nogil
        bint transform_output(real* const* rows, const real* source, idx point_step, bint frames,
                              idx length, real bias) nogil

    const RowPairKernels* row_pair_kernels(int isa)


cdef enum:
    MOST_PAIRED_TARGETS = 8  # More would fill the lanes of the larger tiles.
    # These bound the buffers. Other algorithms are faster beyond them.
    LONGEST_PAIRED_FILTER = 4096
    WIDEST_PAIRED_HALO = 256

    ROW_PAIR_BYTES = 256 << 10  # The transformed rows of a tile should stay in the L2 cache.


# One axis of a pass as a correlation, which for a backward pass has the taps reversed.
cdef struct PairedAxis:
    Axis axis
    idx points  # 4, or 1 if the axis is not transformed
    idx parts  # of the kernel, each of 3 taps or of 1
    idx tiles


cdef struct RowPairs:
    const ConvJob* job
    const RowPairKernels* kernels
    PairedAxis axes[3]
    idx points
    idx channels  # a source plane for each part of the kernel's frames and rows
    idx width, pitch  # of a piece's outputs, and of its transformed rows
    idx run  # the tiles of a piece, along the rows
    idx* steps  # by channel and tap along a row: the offset in a point's rows
    real* zeros  # a row of padding
    idx input_step, output_step  # between the points
    Buffers inputs, outputs, unused_row
    bint fell_back


cdef PairedAxis paired_axis(const ConvJob* job, int i) noexcept nogil:
    cdef PairedAxis paired
    cdef Axis* axis = &paired.axis
    paired.axis = job.sweeps[i].axis
    if job.direction == BACKWARD:
        axis.size, axis.out = axis.out, axis.size
        axis.pad = (axis.kernel - 1) * axis.dilation - axis.pad
    paired.points, paired.parts, paired.tiles = 1, axis.kernel, axis.out
    if i < 2 and axis.kernel % 3 == 0 and axis.out > axis.dilation:
        paired.points, paired.parts = 4, axis.kernel // 3
        paired.tiles = (axis.out // (2 * axis.dilation) * axis.dilation
                        + min(axis.dilation, axis.out % (2 * axis.dilation)))
    return paired


cdef bint suits_row_pairs(const ConvJob* job) noexcept nogil:
    cdef const Axis* across = &job.sweeps[2].axis
    return (job.direction != PARAMETERS and is_planar(job.source_layout)
            and is_planar(job.target_layout) and job.sweeps[0].axis.stride == 1
            and job.sweeps[1].axis.stride == across.stride == 1
            and (across.kernel - 1) * across.dilation <= WIDEST_PAIRED_HALO
            and times(job.sources, job.taps) <= LONGEST_PAIRED_FILTER
            and job.targets <= MOST_PAIRED_TARGETS
            and paired_axis(job, 1).points > 1)


cdef inline idx first_output(const PairedAxis* paired, idx tile) noexcept nogil:
    """Where a tile starts. Neighbouring tiles share rows, as they go dilation phase by phase."""
    if paired.points == 1:
        return tile
    cdef idx dilation = paired.axis.dilation, period = 2 * dilation
    # The first phases have one tile more than the others.
    cdef idx count = paired.axis.out // period, longer = min(dilation, paired.axis.out % period)
    if tile < longer * (count + 1):
        return tile // (count + 1) + tile % (count + 1) * period
    tile -= longer * (count + 1)
    return longer + tile // count + tile % count * period


cdef void plan_row_pairs(State* state, RowPairs* plan, ConvJob* job) noexcept nogil:
    cdef PairedAxis* axes = &plan.axes[0]
    cdef const Axis* across = &axes[2].axis
    cdef idx i, lanes = job.gemm.lanes
    for i in range(3):
        axes[i] = paired_axis(job, i)
    plan.kernels, plan.points = row_pair_kernels(job.isa), axes[0].points * axes[1].points
    plan.channels = job.sources * axes[0].parts * axes[1].parts
    cdef idx widest = ROW_PAIR_BYTES // (plan.points * (plan.channels + job.targets) * sizeof(real))
    plan.width = round_up(even_share(across.out, max(widest, 64)), job.gemm.nr)
    plan.pitch = odd_lines(plan.width + (across.kernel - 1) * across.dilation + 2 * lanes)
    cdef idx others = job.batch * axes[0].tiles * ceil_div(across.out, plan.width)
    plan.run = min(max(ceil_div(axes[1].tiles, ceil_div(pieces_wanted(job), others)), 4),
                   axes[1].tiles)
    plan.input_step = odd_lines(plan.channels * plan.pitch)
    plan.output_step = odd_lines(job.targets * plan.width)
    plan.inputs = buffers_for(job, plan.points * plan.input_step)
    plan.outputs = buffers_for(job, plan.points * plan.output_step)
    plan.unused_row = buffers_for(job, plan.width)
    reserve_packed(job, plan.points * job.targets * plan.channels * across.kernel)
    plan.steps = <idx*>scratch(state, plan.channels * across.kernel, sizeof(idx))
    plan.zeros = <real*>scratch(state, plan.pitch, sizeof(real))
    if state.status:
        return
    memset(plan.zeros, 0, plan.pitch * sizeof(real))
    for i in range(plan.channels * across.kernel):
        plan.steps[i] = i // across.kernel * plan.pitch + i % across.kernel * across.dilation


cdef inline real tap_of(const ConvJob* job, idx target, idx source, idx tap) noexcept nogil:
    if job.direction == BACKWARD:
        return job.weight[(source * job.targets + target + 1) * job.taps - 1 - tap]
    return job.weight[(target * job.sources + source) * job.taps + tap]


cdef inline void filter_line(double* g, idx step) noexcept nogil:
    """Turns three taps that lie `step` apart into four points."""
    cdef double ends = g[0] + g[2 * step], middle = g[step]
    g[3 * step], g[step], g[2 * step] = g[2 * step], (ends + middle) / 2, (ends - middle) / 2


cdef void pack_row_pairs(const RowPairs* plan, const ConvJob* job) noexcept nogil:
    """The filters lie by point, target plane, channel and tap along a row."""
    cdef const PairedAxis* axes = &plan.axes[0]
    cdef idx frames = min(axes[0].points, 3), columns = axes[2].axis.kernel
    cdef idx i, t, y, rest, x, top, front, source, count = job.targets * plan.channels * columns
    cdef double g[16]
    for i in range(count):
        rest = i
        x = next_digit(&rest, columns)
        top = 3 * next_digit(&rest, axes[1].parts)
        front = frames * next_digit(&rest, axes[0].parts)
        source = next_digit(&rest, job.sources)
        for t in range(frames):
            for y in range(3):
                g[4 * t + y] = tap_of(job, rest, source,
                                      ((front + t) * axes[1].axis.kernel + top + y) * columns + x)
            filter_line(g + 4 * t, 1)
        for y in range(4 if frames > 1 else 0):
            filter_line(g + y, 4)
        for t in range(plan.points):
            job.packed[t * count + i] = <real>g[t]


# The first output of a tile, and how many columns it has.
cdef struct RowTile:
    idx sample, t, y, x, columns


cdef void transform_rows(const RowPairs* plan, real* to, const RowTile* tile) noexcept nogil:
    """Element 0 of a transformed row is what the tile's first tap reads. Padding is left alone."""
    cdef const ConvJob* job = plan.job
    cdef const Axis* deep = &plan.axes[0].axis
    cdef const Axis* down = &plan.axes[1].axis
    cdef const Axis* across = &plan.axes[2].axis
    cdef idx start = tile.x - across.pad, begin = max(start, 0)
    cdef idx end = min(start + tile.columns + (across.kernel - 1) * across.dilation, across.size)
    cdef idx plane, front, top, i, t, y, frames = plan.axes[0].points
    cdef const real* image
    cdef const real* rows[16]
    for plane in range(job.sources if begin < end else 0):
        image = job.source + tile.sample * job.source_layout.sample
        image += plane * job.source_layout.channel + begin
        for front in range(plan.axes[0].parts):
            for top in range(plan.axes[1].parts):
                for i in range(plan.points):
                    t = tile.t - deep.pad + (front * min(frames, 3) + i // 4) * deep.dilation
                    y = tile.y - down.pad + (top * 3 + i % 4) * down.dilation
                    rows[i] = plan.zeros
                    if 0 <= t < deep.size and 0 <= y < down.size:
                        rows[i] = image + (t * down.size + y) * across.size
                plan.kernels.transform_input(to + begin - start, plan.input_step, rows, frames > 1,
                                             end - begin)
                to += plan.pitch


cdef real output_by_definition(const RowPairs* plan, idx sample, idx plane, idx at) noexcept nogil:
    """`at` counts through a target plane. Only a forward pass multiplies the padding."""
    cdef const ConvJob* job = plan.job
    cdef const real* image = job.source + sample * job.source_layout.sample
    cdef const Axis* axis
    cdef double total = job.bias[plane] if job.bias else 0
    cdef idx tap, source, position, rest, along, read, step
    cdef int i
    for tap in range(job.taps):
        position, rest, read, step = at, tap, 0, 1
        for i in range(2, -1, -1):
            axis = &plan.axes[i].axis
            along = next_digit(&position, axis.out) - axis.pad
            along += next_digit(&rest, axis.kernel) * axis.dilation
            read = read + along * step if read >= 0 and 0 <= along < axis.size else -1
            step *= axis.size
        for source in range(job.sources if read >= 0 or job.direction == FORWARD else 0):
            total += (<double>tap_of(job, plane, source, tap)
                      * (image[source * job.source_layout.channel + read] if read >= 0 else 0))
        if isnan(total):
            break
    return <real>total


cdef void store_rows(
    RowPairs* plan, const real* products, const RowTile* tile, int worker
) noexcept nogil:
    cdef const ConvJob* job = plan.job
    cdef const Axis* deep = &plan.axes[0].axis
    cdef const Axis* down = &plan.axes[1].axis
    cdef idx plane, i, t, y, x, first, count = 4 if plan.points > 4 else 2
    cdef idx starts[4]  # in a plane, or -1 for a row that overhangs the target
    cdef real* rows[4]
    for i in range(count):
        t, y = tile.t + i // 2 * deep.dilation, tile.y + i % 2 * down.dilation
        starts[i] = -1
        if t < deep.out and y < down.out:
            starts[i] = (t * down.out + y) * plan.axes[2].axis.out + tile.x
    for plane in range(job.targets):
        first = target_offset(job, tile.sample, plane)
        for i in range(count):
            rows[i] = (job.target + first + starts[i] if starts[i] >= 0
                       else buffer_of(job, plan.unused_row, worker))
        if not plan.kernels.transform_output(rows, products + plane * plan.width, plan.output_step,
                                             count == 4, tile.columns,
                                             job.bias[plane] if job.bias else 0):
            for i in range(count):
                for x in range(tile.columns if starts[i] >= 0 else 0):
                    if not isfinite(rows[i][x]):
                        rows[i][x] = output_by_definition(plan, tile.sample, plane, starts[i] + x)
                        plan.fell_back = True
        for i in range(count if job.has_epilogue else 0):
            if starts[i] >= 0:
                apply_epilogue(job, first + starts[i], tile.columns, plane, 1)


cdef void row_pairs_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef RowPairs* plan = <RowPairs*>context
    cdef const ConvJob* job = plan.job
    cdef const PairedAxis* axes = &plan.axes[0]
    cdef const Axis* across = &axes[2].axis
    cdef idx number, lanes = job.gemm.lanes
    cdef idx first = next_digit(&piece, ceil_div(axes[1].tiles, plan.run)) * plan.run
    cdef RowTile tile
    tile.x = next_digit(&piece, ceil_div(across.out, plan.width)) * plan.width
    tile.t = first_output(&axes[0], next_digit(&piece, axes[0].tiles))
    tile.sample, tile.columns = piece, min(plan.width, across.out - tile.x)
    cdef real* inputs = buffer_of(job, plan.inputs, worker)
    memset(inputs, 0, plan.points * plan.input_step * sizeof(real))
    inputs += lanes - max(across.pad - tile.x, 0) % lanes  # This aligns the transform's stores.

    cdef Gemm gemm = plain_gemm(job.gemm, job.targets, ceil_div(tile.columns, lanes),
                                plan.channels * across.kernel)
    gemm.a, gemm.a_row, gemm.a_batch = job.packed, gemm.depth, gemm.rows * gemm.depth
    gemm.b, gemm.b_steps, gemm.b_batch = inputs, plan.steps, plan.input_step
    gemm.c, gemm.c_row = buffer_of(job, plan.outputs, worker), plan.width
    gemm.batch, gemm.c_batch, gemm.c_lead = plan.points, plan.output_step, 0
    for number in range(first, min(first + plan.run, axes[1].tiles)):
        tile.y = first_output(&axes[1], number)
        transform_rows(plan, inputs, &tile)
        job.gemm.multiply(&gemm)
        store_rows(plan, gemm.c, &tile, worker)


cdef bint run_row_pairs(RowPairs* plan, const ConvJob* job) noexcept nogil:
    """Returns whether any output was computed from the definition."""
    cdef idx pieces = job.batch * plan.axes[0].tiles * ceil_div(plan.axes[1].tiles, plan.run)
    plan.job, plan.fell_back = job, False
    for_each(row_pairs_piece, plan, pieces * ceil_div(plan.axes[2].axis.out, plan.width),
             job.threads)
    return plan.fell_back
