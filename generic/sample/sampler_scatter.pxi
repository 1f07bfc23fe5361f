"""The scatter: the input's gradient, for one band of rows of one channel block. For a volume, read
"frame" for "row".

A band's owner goes through all the points that may reach it, in order. So a pixel's sum has the
same terms in the same order however the image is cut, and the cut may follow the thread count.
To let it skip most points, a run first *surveys* the grid: it finds the range of rows that each
span of points reaches, and the joint range of each SPANS_TOGETHER spans.
"""

from libc.math cimport floor
from libc.string cimport memset

from .common cimport ceil_div, idx, is_planar, real, reserve, round_up, times
from .sampler cimport OUTSIDE_ZEROS

include "sampler_gather.pxi"
include "sampler_kernels.pxi"
include "sampler_schedule.pxi"
include "sampler_windows.pxi"


cdef enum:
    SCATTER_RUN = 256  # points, so that their table leaves most of L1 to the sums
    SHORTEST_SPAN = 64
    MOST_SPANS = 1 << 16
    SPANS_TOGETHER = 64
    PROBED_SPANS = 32
    LARGEST_BY_WINDOW = 1 << 20  # pixels of a band
    BAND_BYTES = 256 << 10  # half of a small L2 cache
    DEEP_BAND_BYTES = 384 << 10
    SMALL_IMAGE = 1 << 12  # pixels, for which the grid is not worth probing
    WHOLE_BAND_BYTES = 1 << 20  # Up to this size, a survey costs more than bands save.


cdef struct BandRows:
    idx first, last


cdef inline bint is_by_window(const SamplerSchedule* s, idx planes) noexcept nogil:
    return planes == 1 and s.by_window


cdef inline idx band_depth(const SamplerSchedule* s, idx planes) noexcept nogil:
    if planes == 1:
        return 4 if is_by_window(s, planes) else 1
    cdef idx depth = SHALLOWEST_BAND
    while depth < planes:
        depth *= 2
    return depth


cdef BandRows span_range(const SamplerSchedule* s, const real* grid, idx span) noexcept nogil:
    cdef idx start = span * s.span, count = min(s.span, s.batch * s.points - start)
    cdef idx wings = s.scattering.taps // 4, end = s.size[s.axes - 1] - 1
    cdef PixelRange found = index_kernels(s.isa).pixel_range(grid + s.axes * start, count,
                                                             &s.scattering)
    if s.sampler.padding != OUTSIDE_ZEROS:
        found.low, found.high = min(found.low, end), max(found.high, 0)
    # A hundredth of a pixel covers any rounding.
    return BandRows(first=<idx>floor(found.low - 0.01) - wings,
                    last=<idx>floor(found.high + 0.01) + 1 + wings)


cdef idx rows_of_a_band(const SamplerSchedule* s, const real* grid) noexcept nogil:
    """So many that most spans reach only one band. Without a grid, it assumes the worst."""
    cdef idx spans = ceil_div(s.batch * s.points, s.span), probes = min(spans, PROBED_SPANS)
    cdef idx i, rows = 0, height = s.size[s.axes - 1]
    cdef BandRows reached
    for i in range(probes if grid else 0):
        # The probes are spread evenly, and the jitter keeps them off any one column of the grid.
        reached = span_range(s, grid, i * spans // probes + i * i % (spans // probes))
        rows += max(0, min(reached.last + 1, height) - max(reached.first, 0))
    return min(max(4 * rows // probes, 1), height) if grid else height


cdef void plan_scatter(SamplerSchedule* s, const real* grid) noexcept nogil:
    """A band fits L2, unless it must be taller for most spans to reach only one band."""
    set_indexing(&s.scattering, s, 1, True)
    s.span = round_up(ceil_div(s.batch * s.points, MOST_SPANS), SHORTEST_SPAN)
    cdef idx height = s.size[s.axes - 1], pitch = s.scattering.axis[s.axes - 1].step
    cdef idx least_rows = height if s.volume <= SMALL_IMAGE else rows_of_a_band(s, grid)
    cdef idx least_pixels = s.volume // height * least_rows
    # By window, a point costs a quarter of the additions, but a pixel takes four times the room.
    s.by_window = (s.scattering.taps == 2 and is_planar(s.grad_input) and s.volume <= 2 * s.points
                   and least_pixels <= LARGEST_BY_WINDOW)
    # The table of a small sample serves all of its blocks.
    s.quick_scatter = (
        window_shape(&s.scattering) == WINDOW_2X2 and s.sampler.padding == OUTSIDE_ZEROS
        and not s.scattering.huge and is_planar(s.output)
        and (s.planes <= 8 or s.points > CHUNK_POINTS))
    # Deeper blocks share a table, but should leave a band in L2.
    cdef bint is_deep = least_pixels <= DEEP_BAND_BYTES // (DEEPEST_BAND * <idx>sizeof(real))
    s.depth = band_depth(s, min(s.planes, DEEPEST_BAND if is_deep and not s.quick_scatter else 8))
    cdef idx blocks = ceil_div(s.planes, s.depth), row_bytes = times(pitch, s.depth * sizeof(real))
    cdef idx rows = ceil_div(height, ceil_div(s.threads, s.batch * blocks))
    if rows < height or times(height, row_bytes) > WHOLE_BAND_BYTES:
        s.spans = ceil_div(s.batch * s.points, s.span)
        s.ranges = reserve(&s.plan.workspace, s.spans + ceil_div(s.spans, SPANS_TOGETHER),
                           sizeof(BandRows))
        rows = min(max(BAND_BYTES // row_bytes, least_rows), rows)
    s.bands = ceil_div(height, rows)
    s.band_rows, s.scatters = ceil_div(height, s.bands), blocks * s.bands
    s.pixels = round_up(times(s.band_rows + 2 * (s.scattering.taps - 1), pitch) + 16, 64)
    s.images = reserve(&s.plan.workspace, times(s.threads, s.pixels), s.depth * sizeof(real))
    s.counts = reserve(&s.plan.workspace, times(s.threads, s.pixels), 1)
    s.totals = reserve(&s.plan.workspace, times(s.threads, s.pixels), s.depth * sizeof(double))
    s.plan.algorithm = b"scatter by window" if is_by_window(s, s.planes) else b"scatter"


cdef void survey_piece(const void* context, idx piece, int worker) noexcept nogil:
    """Finds the ranges of SPANS_TOGETHER spans. The joint ranges follow those of all the spans."""
    cdef const SamplerJob* job = <const SamplerJob*>context
    cdef const SamplerSchedule* s = job.schedule
    cdef BandRows* ranges = <BandRows*>(job.workspace + s.ranges)
    cdef idx i, first = s.size[s.axes - 1], last = -1
    for i in range(piece * SPANS_TOGETHER, min((piece + 1) * SPANS_TOGETHER, s.spans)):
        ranges[i] = span_range(s, job.arrays.grid, i)
        first, last = min(first, ranges[i].first), max(last, ranges[i].last)
    ranges[s.spans + piece] = BandRows(first=first, last=last)


# A piece of work: rows [top, bottom) of some planes of sample n.
cdef struct BandJob:
    const SamplerJob* job
    ScatterBand band
    Indexing how
    char* table
    idx* held  # the sample whose points are all in the table, which then serves further blocks
    idx n, plane, planes, top, bottom


cdef inline bint reaches_band(BandRows reached, const BandJob* own) noexcept nogil:
    return reached.first < own.bottom and reached.last >= own.top


cdef void scatter_points(BandJob* own, idx start, idx stop) noexcept nogil:
    cdef const SamplerSchedule* s = own.job.schedule
    cdef const real* grid = own.job.arrays.grid + s.axes * own.n * s.points
    cdef real* grad_output = own.job.arrays.output + element_at(&s.output, own.n, own.plane, 0)
    cdef real* block
    cdef idx count
    cdef bint is_held
    if s.quick_scatter and own.planes > 1:
        scatter_kernels(s.isa).scatter_quickly(&own.band, grid + 2 * start, grad_output + start,
                                               own.planes, s.output.channel, stop - start, &own.how)
        return
    while start < stop:
        count = min(s.run if s.points <= s.run else SCATTER_RUN, s.run, stop - start)
        is_held = own.held[0] == own.n
        own.held[0] = own.n if count == s.points and not s.spans else -1
        if is_held or index_kernels(s.isa).index(own.table, grid + s.axes * start, count,
                                                 &own.how) & SOME_UNMOVED:
            block = grad_output + start * s.output.position
            if own.planes > 1 or not is_planar(s.output):
                block = worker_block(s, own.table, 0)
                block_kernels(s.isa).pack(
                    block, 1 if own.planes == 1 else own.band.depth,
                    grad_output + start * s.output.position, &s.output, own.planes, count)
            scatter_kernels(s.isa).scatter(&own.band, own.table, block, count)
        start += count


cdef void scatter_spans(BandJob* own) noexcept nogil:
    """Adds the sample's points to the band, skipping the spans that miss it."""
    cdef const SamplerSchedule* s = own.job.schedule
    cdef const BandRows* ranges = <BandRows*>(own.job.workspace + s.ranges)
    cdef idx origin = own.n * s.points
    cdef idx start, i = origin // s.span, end = ceil_div(origin + s.points, s.span)
    while i < end:
        if not reaches_band(ranges[s.spans + i // SPANS_TOGETHER], own):
            i = round_up(i + 1, SPANS_TOGETHER)
            continue
        start = max(i * s.span - origin, 0)
        while i < end and reaches_band(ranges[i], own):
            i += 1
        scatter_points(own, start, min(i * s.span - origin, s.points))
        i += 1


cdef void unpack_band(const BandJob* own) noexcept nogil:
    cdef const SamplerSchedule* s = own.job.schedule
    cdef const ScatterBand* band = &own.band
    cdef idx i, frames = 1, rows = own.bottom - own.top, width = s.size[0]
    cdef idx pitch = own.how.axis[1].step, area = 0
    if s.axes == 3:
        frames, rows, area = rows, s.size[1], own.how.axis[2].step
    cdef const real* sums = band.sums + (own.how.taps - 1) * (1 + pitch + area) * band.depth
    cdef real* to = own.job.arrays.grad_input + element_at(
        &s.grad_input, own.n, own.plane, own.top * (s.volume // s.size[s.axes - 1]))
    for i in range(band.pixels * band.depth if band.carried else 0):
        band.sums[i] += band.totals[i]
    for _ in range(frames):
        for i in range(rows if band.by_window else 0):
            scatter_kernels(s.isa).join_windows(to + i * width, sums + 4 * i * pitch, pitch, width)
        if not band.by_window:
            block_kernels(s.isa).unpack(to, &s.grad_input, sums, band.depth, own.planes, width,
                                        rows, pitch)
        sums, to = sums + area * band.depth, to + rows * width * s.grad_input.position


cdef void scatter_band(const SamplerJob* job, idx n, idx piece, int worker) noexcept nogil:
    cdef const SamplerSchedule* s = job.schedule
    cdef idx first = worker * s.pixels
    cdef BandJob own
    own.job, own.how, own.table, own.n = job, s.scattering, worker_table(job, worker), n
    own.held = worker_holds(job, worker)
    own.plane, own.top = piece // s.bands * s.depth, piece % s.bands * s.band_rows
    own.planes = min(s.depth, s.planes - own.plane)
    own.bottom = min(own.top + s.band_rows, s.size[s.axes - 1])
    own.how.axis[s.axes - 1].first += own.top
    own.how.axis[s.axes - 1].last = own.bottom - 1

    cdef ScatterBand* band = &own.band
    band.shape, band.pixels, band.carried = window_shape(&own.how), s.pixels, False
    band.depth, band.by_window = band_depth(s, own.planes), is_by_window(s, own.planes)
    band.sums = <real*>(job.workspace + s.images) + first * s.depth
    band.counts = <unsigned char*>(job.workspace + s.counts) + first
    band.totals = <double*>(job.workspace + s.totals) + first * s.depth
    list_pixels(band.pixel, &own.how, 0)
    memset(band.sums, 0, s.pixels * band.depth * sizeof(real))
    memset(band.counts, 0, s.pixels)
    if s.spans:
        scatter_spans(&own)
    else:
        scatter_points(&own, 0, s.points)
    unpack_band(&own)
