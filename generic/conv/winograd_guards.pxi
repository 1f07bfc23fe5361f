"""Looks at each tile's places, and spares the transform those that would spoil its outputs.

A transform spreads the rounding error of a tile's largest value over all its outputs, so it spoils
an output whose window holds only much smaller values. A place's max-abs is its largest magnitude in
any source channel. There are two cures, and a tile takes the one with fewer multiplications: the
*loud* places are transformed as zeros, or the spoilt outputs are *redone*. winograd_repair.pxi adds
what is missing in either case.

Filters that cancel an offset would leave the rounding error of the offset in a small result. So a
flat tile under such filters is *centred*: one of its pixels is subtracted from all, and comes back
through the filters' sums as a bias of that tile.
"""

from libc.math cimport INFINITY
from libc.string cimport memcpy, memset

from .common cimport idx, real

include "geometry.pxi"
include "job.pxi"
include "winograd_patch.pxi"
include "winograd_plan.pxi"
include "winograd_tiles.pxi"


cdef enum:
    SPOILING_RATIO = 32  # how far below its tile's max-abs an output's window may be
    QUIET = 1  # Such an output is redone, unless the loud places go.
    BLANK = 2  # The core of its window holds only zeros, so it is redone in any case.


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
    cdef idx counts[MOST_POINTS]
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


cdef inline Verdict* verdict_of(const Winograd* winograd, idx item, int worker) noexcept nogil:
    return <Verdict*>buffer_of(winograd.tiling.job, winograd.verdicts, worker) + item


cdef inline char* redone_of(const Winograd* winograd, idx item, int worker) noexcept nogil:
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef idx outputs = tiling.depth * tiling.height * tiling.width
    return <char*>buffer_of(tiling.job, winograd.redone, worker) + item * outputs


cdef real largest_place(const WinogradTiling* tiling, const TileRun* run) noexcept nogil:
    cdef idx t, columns = (run.tiles.columns - 1) * tiling.width + tiling.across
    cdef real largest = 0
    for t in range(tiling.depth_points):
        largest = max(largest, tiling.kernels.max_of_rectangle(run.max_abs + t * run.area,
                                                               run.pitch, tiling.rows, columns))
    return largest


cdef real least_middle(
    const WinogradTiling* tiling, const TileRun* run, const OffsetRange* core
) noexcept nogil:
    """The least max-abs in the middle of any output's core, which no window's max-abs is below."""
    cdef idx t
    cdef real least = INFINITY if core[1].length and core[2].length else 0
    cdef const real* middle = run.max_abs + (
        core[0].length // 2 * run.area + (core[1].first + core[1].length // 2) * run.pitch
        + core[2].first + core[2].length // 2
    )
    for t in range(run.size[0]):
        least = min(least, tiling.kernels.min_of_rectangle(middle + t * run.area, run.pitch,
                                                           run.size[1], run.size[2]))
    return least


cdef real largest_in_core(
    const WinogradTiling* tiling, const TileRun* run, const OffsetRange* core, idx t, idx y, idx x
) noexcept nogil:
    cdef const real* corner = run.max_abs + (y + core[1].first) * run.pitch + x + core[2].first
    cdef real largest = 0
    cdef idx i
    if not (core[1].length and core[2].length):
        return 0
    for i in range(t, t + core[0].length):
        largest = max(largest, tiling.kernels.max_of_rectangle(corner + i * run.area, run.pitch,
                                                               core[1].length, core[2].length))
    return largest


cdef Verdict judge_tile(
    const WinogradTiling* tiling, const TileRun* tile, const OffsetRange* core, real quiet,
    char* redone,
) noexcept nogil:
    """Finds the windows whose max-abs is below `quiet`, and marks the outputs to be redone."""
    cdef Verdict verdict = Verdict(needs_repair=False, limit=INFINITY)
    cdef idx t, y, x, spoilt = 0, loud = 0, outputs = tiling.depth * tiling.height * tiling.width
    cdef real size, floor = INFINITY
    cdef OffsetRange edge[3]
    memset(redone, 0, outputs)
    for t in range(tile.size[0]):
        for y in range(tile.size[1]):
            for x in range(tile.size[2]):
                size = largest_in_core(tiling, tile, core, t, y, x)
                if size < quiet and tiling.geometry.target.phases > 1:
                    edge = [core[0], core_of(tiling, 1, tile.tiles.y * tiling.height + y),
                            core_of(tiling, 2, tile.tiles.x * tiling.width + x)]
                    size = largest_in_core(tiling, tile, edge, t, y, x)
                if size < quiet:
                    redone[(t * tiling.height + y) * tiling.width + x] = QUIET if size else BLANK
                    verdict.needs_repair = True
                    spoilt += size > 0
                    floor = min(floor, size) if size else floor
    for t in range(tiling.depth_points if spoilt else 0):
        for y in range(tiling.rows):
            for x in range(tiling.across):
                loud += max_abs_at(tile, t, y, x) > SPOILING_RATIO * floor
    if loud * outputs < spoilt * tiling.points:
        verdict.limit = SPOILING_RATIO * floor
        for x in range(outputs):
            redone[x] &= BLANK
    return verdict


cdef void refer_to_first_phase(const Winograd* winograd, real* centre) noexcept nogil:
    """Leaves each later phase of a plane only its difference from the first.

    The first then meets the sum of the whole kernel. An offset cancels in that sum, but not in the
    sums of single phases, whose products with it would leave their rounding errors.
    """
    cdef idx plane, phase
    for phase in range(1, winograd.tiling.geometry.source.phases):
        for plane in range(winograd.tiling.job.sources):
            centre[channel_number(winograd.sources, plane, phase)] -= centre[
                channel_number(winograd.sources, plane, 0)
            ]


cdef void alter_tile(
    const Winograd* winograd, const TileRun* tile, real limit, real* centre, int worker
) noexcept nogil:
    """Transforms a tile again, with zeros for the loud places and for those that no output reads.

    Unless `centre` is NULL, it gets the middle of the first window, which is subtracted from all.
    """
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef const idx* reach = &tiling.geometry.reach[0]
    cdef real* patch = gather_tile(winograd, tile, 0, tiling.rows, worker)
    cdef idx t, y, x, pixel = winograd.patch_pixel
    if centre:
        memcpy(centre, patch + place_offset(winograd, reach[0] // 2, reach[1] // 2, reach[2] // 2),
               pixel * sizeof(real))
        tiling.kernels.subtract(patch, centre, tiling.points, pixel)
        refer_to_first_phase(winograd, centre)
    for t in range(tiling.depth_points):
        for y in range(tiling.rows):
            for x in range(tiling.across):
                if (max_abs_at(tile, t, y, x) > limit or t >= tile.size[0] + reach[0] - 1
                        or y >= tile.size[1] + reach[1] - 1 or x >= tile.size[2] + reach[2] - 1):
                    memset(patch, 0, pixel * sizeof(real))
                patch += pixel
    transform_patch(winograd, tile.item, worker)


cdef void guard_tiles(const Winograd* winograd, const GridBox* tiles, int worker) noexcept nogil:
    """Gives each of the worker's transformed tiles a verdict, and alters those that need it."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef WinogradProgress* progress = progress_of(winograd, worker)
    cdef real* centres = buffer_of(tiling.job, winograd.centres, worker)
    cdef idx band, item, pixel = winograd.patch_pixel
    cdef OffsetRange core[3]
    cdef TileRun run
    cdef Verdict* verdict
    cdef real largest, least
    core[0] = OffsetRange(first=0, length=tiling.geometry.reach[0])
    core[1], core[2] = core_of(tiling, 1, -1), core_of(tiling, 2, -1)
    progress.has_centres = False
    forget_pixels(winograd, worker)
    for item in range(tiles_in(tiles)):
        verdict_of(winograd, item, worker)[0] = Verdict(needs_repair=False, limit=INFINITY)
    if winograd.cancels_offsets:
        memset(centres, 0, tiles_in(tiles) * pixel * sizeof(real))
    for band in range(tiles.frames * tiles.rows):
        # Most rows of tiles are cleared at once.
        run = tile_run(winograd, tiles, band * tiles.columns, tiles.columns, worker)
        if not winograd.cancels_offsets and (largest_place(tiling, &run) / SPOILING_RATIO
                                             <= least_middle(tiling, &run, core)):
            continue
        for item in range(band * tiles.columns, (band + 1) * tiles.columns):
            run = tile_run(winograd, tiles, item, 1, worker)
            largest, least = largest_place(tiling, &run), least_middle(tiling, &run, core)
            if largest / SPOILING_RATIO > least:
                verdict = verdict_of(winograd, item, worker)
                verdict[0] = judge_tile(tiling, &run, core, largest / SPOILING_RATIO,
                                        redone_of(winograd, item, worker))
                if verdict.limit < INFINITY:
                    alter_tile(winograd, &run, verdict.limit, NULL, worker)
            elif winograd.cancels_offsets and least > 0.75 * largest:
                alter_tile(winograd, &run, INFINITY, centres + item * pixel, worker)
                progress.has_centres = True
