"""Finds the outputs that Winograd's algorithm has spoilt, and computes them from the definition.

A transform spreads the rounding error of a tile's largest value over all its outputs, so it spoils
an output whose window holds only much smaller values. A place's max-abs is its largest magnitude in
any source channel.
"""

from libc.math cimport INFINITY, isfinite
from libc.string cimport memset

from .common cimport idx, real
from .gemm cimport Dots
from .reorder cimport View

include "channels.pxi"
include "geometry.pxi"
include "job.pxi"
include "winograd_plan.pxi"
include "winograd_tiles.pxi"


cdef enum:
    SPOILING_RATIO = 32  # how far below its tile's max-abs an output's window may be


# Some neighbouring offsets within a window.
cdef struct OffsetRange:
    idx first
    idx length


cdef OffsetRange core_of(const WinogradTiling* tiling, int i, idx position) noexcept nogil:
    """The offsets along axis i at which every filter of a grid position has a tap.

    Filters of target phases that lie outside the array there do not count. -1 counts them all.
    """
    cdef const PhaseGeometry* geometry = &tiling.geometry
    cdef const AxisPhases* target = &geometry.target.axis[i]
    cdef idx counts[POINTS]
    cdef idx phase, offset, filters = 0
    cdef AxisTap tap
    cdef OffsetRange core = OffsetRange(first=0, length=0)
    memset(counts, 0, sizeof(counts))
    for phase in range(target.phases):
        if position < 0 or 0 <= position * target.step + target.origin[phase] < target.size:
            filters += geometry.source.axis[i].phases
            for tap in geometry.taps[i][:geometry.kernel[i]]:
                counts[tap.offset] += tap.target_phase == phase
    for offset in range(geometry.reach[i]):
        if counts[offset] == filters:
            core.first = core.first if core.length else offset
            core.length += 1
    return core


cdef inline bint is_below(
    const WinogradTiling* tiling, const real* window, idx pitch, OffsetRange y, OffsetRange x,
    real limit,
) noexcept nogil:
    return not y.length or not x.length or limit > tiling.kernels.max_of_rectangle(
        window + y.first * pitch + x.first, pitch, y.length, x.length
    )


cdef idx list_spoilt(const Winograd* winograd, const GridBox* tiles, int worker) noexcept nogil:
    """Lists the spoilt outputs of a box, and returns their number."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef const WinogradKernels* kernels = tiling.kernels
    cdef const idx* grid = &tiling.geometry.grid[0]
    cdef GridBox box = with_halo(&tiling.geometry, positions_of(tiling, tiles[0]))
    cdef const real* max_abs = buffer_of(tiling.job, winograd.max_abs, worker)
    cdef int* spoilt = <int*>buffer_of(tiling.job, winograd.spoilt, worker)
    cdef OffsetRange down = core_of(tiling, 1, -1), across = core_of(tiling, 2, -1)
    cdef idx pitch = box.columns, columns = min(tiles.columns * tiling.width, grid[2] - box.x)
    cdef idx middle = (down.first + down.length // 2) * pitch + across.first + across.length // 2
    cdef bint has_core = down.length and across.length
    cdef idx band, top, rows, start, y, x, place, count = 0
    cdef real limit = 0
    for band in range(tiles.frames * tiles.rows):
        top = band % tiles.rows * tiling.height
        rows = min(<idx>tiling.height, grid[1] - box.y - top)
        start = (band // tiles.rows * box.rows + top) * pitch
        # Most rows of tiles are cleared at once, by the middles of their windows.
        limit = kernels.max_of_rectangle(max_abs + start, pitch, POINTS, pitch) / SPOILING_RATIO
        if has_core and limit <= kernels.min_of_rectangle(max_abs + start + middle, pitch, rows,
                                                          columns):
            continue
        for x in range(columns):
            if x % tiling.width == 0:
                limit = kernels.max_of_rectangle(max_abs + start + x, pitch, POINTS,
                                                 POINTS) / SPOILING_RATIO
            for y in range(rows if limit else 0):
                place = start + y * pitch + x
                if has_core and max_abs[place + middle] >= limit:
                    continue
                if is_below(tiling, max_abs + place, pitch, down, across, limit) and (
                    tiling.geometry.target.phases == 1
                    or is_below(tiling, max_abs + place, pitch,
                                core_of(tiling, 1, box.y + top + y), core_of(tiling, 2, box.x + x),
                                limit)
                ):
                    spoilt[count] = place
                    count += 1
    return count


cdef void write_position(
    const Winograd* winograd, const GridBox* position, const real* sums, idx first, idx stop
) noexcept nogil:
    """Stores the bias plus `sums`, or the bias alone, in channels [first, stop)."""
    cdef const PhaseGeometry* geometry = &winograd.tiling.geometry
    cdef idx phases = geometry.target.phases, i, channel, at
    cdef View view
    for i in range(first, min(first + phases, stop)):
        view = target_view(geometry, i // phases, 0, position, i % phases)
        channel, at = i, view.first
        while channel < stop and view.y_begin < view.y_end:
            winograd.tiling.job.target[at] = (
                bias_of(winograd, channel) + (sums[channel - first] if sums else 0)
            )
            channel += phases
            at += geometry.target.layout.channel


cdef void repair(
    const Winograd* winograd, const GridBox* tiles, idx first, idx stop, int worker
) noexcept nogil:
    """Computes the listed outputs of channels [first, stop) from the definition."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef const ConvJob* job = tiling.job
    cdef const idx* reach = &tiling.geometry.reach[0]
    cdef GridBox box = with_halo(&tiling.geometry, positions_of(tiling, tiles[0]))
    cdef const int* spoilt = <int*>buffer_of(tiling.job, winograd.spoilt, worker)
    cdef const real* max_abs = buffer_of(tiling.job, winograd.max_abs, worker)
    cdef idx i, j, place, count = progress_of(winograd, worker).spoilt, pending = 0
    cdef idx depth = winograd.sources * tiling.slots
    cdef real* patches = buffer_of(tiling.job, winograd.patches, worker)
    cdef real* sums = patches + REPAIR_RUN * depth
    cdef PackedSteps layout = PackedSteps(pitch=reach[2], frame_step=0, channel_step=tiling.slots)
    cdef GridBox positions[REPAIR_RUN]
    cdef idx filters[4]
    cdef Dots dots = Dots(
        rows=0, columns=0, lines=1, length=depth, a=patches, b=NULL, a_row=depth, a_line=0,
        b_line=0, b_rows=&filters[0], c=NULL, c_row=stop - first,
    )
    filters = [0, depth, 2 * depth, 3 * depth]
    for i in range(count):
        place = spoilt[i]
        positions[pending] = GridBox(
            frame=box.frame + place // box.columns // box.rows, frames=1,
            y=box.y + place // box.columns % box.rows, rows=1, x=box.x + place % box.columns,
            columns=1,
        )
        if not tiling.kernels.max_of_rectangle(max_abs + place, box.columns, reach[1], reach[2]):
            write_position(winograd, &positions[pending], NULL, first, stop)
        else:
            pack_box(job, &tiling.geometry, patches + pending * depth, layout, positions[pending],
                     0, job.sources)
            pending += 1
        if pending == REPAIR_RUN or pending and i == count - 1:
            memset(sums, 0, pending * dots.c_row * sizeof(real))
            for j in range(0, stop - first, 4):
                dots.rows, dots.columns = pending, min(4, stop - first - j)
                dots.b, dots.c = filter_of(winograd, first + j), sums + j
                job.gemm.dots(&dots)
            # A window's slot that has no tap holds a zero, which an infinite input turns into NaN.
            for j in range(pending * dots.c_row):
                if not isfinite(sums[j]):
                    progress_of(winograd, worker).largest_output = INFINITY
            for j in range(pending):
                write_position(winograd, &positions[j], sums + j * dots.c_row, first, stop)
            pending = 0
