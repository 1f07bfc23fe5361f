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

include "sampler_kernels.pxi"
include "sampler_schedule.pxi"
include "sampler_windows.pxi"


cdef enum:
    SCATTER_RUN = 128  # points, so that their table leaves most of L1 to the sums
    SHORTEST_SPAN = 64
    MOST_SPANS = 1 << 16
    SPANS_TOGETHER = 64
    PROBED_SPANS = 32
    LARGEST_BY_WINDOW = 1 << 20  # pixels, which bounds memory if a scattered grid needs one band
    BAND_BYTES = 256 << 10  # half of a small L2 cache
    WHOLE_BAND_BYTES = 1 << 20  # Up to this size, a survey costs more than bands save.


cdef struct BandRows:
    idx first, last


cdef inline bint is_by_window(const SamplerSchedule* s, idx planes) noexcept nogil:
    """A point then costs one addition in place of four, but a pixel takes four times the room."""
    return (planes == 1 and window_shape(&s.scattering) == WINDOW_2X2 and is_planar(s.grad_input)
            and s.volume <= min(2 * s.points, LARGEST_BY_WINDOW))


cdef inline idx band_depth(const SamplerSchedule* s, idx planes) noexcept nogil:
    if planes == 1:
        return 4 if is_by_window(s, planes) else 1
    cdef idx depth = SHALLOWEST_BAND
    while depth < min(planes, DEEPEST_BAND):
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


cdef idx rows_of_a_span(const SamplerSchedule* s, const real* grid) noexcept nogil:
    """Estimates how many rows a span reaches on average. Without a grid, it assumes the worst."""
    cdef idx i, rows = 0, probes = min(s.spans, PROBED_SPANS), height = s.size[s.axes - 1]
    cdef BandRows reached
    for i in range(probes if grid else 0):
        # The probes are spread evenly, and the jitter keeps them off any one column of the grid.
        reached = span_range(s, grid, i * s.spans // probes + i * i % (s.spans // probes))
        rows += max(0, min(reached.last + 1, height) - max(reached.first, 0))
    return rows // probes if grid else height


cdef void plan_scatter(SamplerSchedule* s, const real* grid) noexcept nogil:
    """A band fits L2, unless it must be taller for most spans to reach only one band."""
    set_indexing(&s.scattering, s, 1, True)
    s.depth = band_depth(s, s.planes)
    cdef idx height = s.size[s.axes - 1], pitch = s.scattering.axis[s.axes - 1].step
    cdef idx blocks = ceil_div(s.planes, s.depth), row_bytes = times(pitch, s.depth * sizeof(real))
    cdef idx rows = ceil_div(height, ceil_div(s.threads, s.batch * blocks))
    if rows < height or times(height, row_bytes) > WHOLE_BAND_BYTES:
        s.span = round_up(ceil_div(s.batch * s.points, MOST_SPANS), SHORTEST_SPAN)
        s.spans = ceil_div(s.batch * s.points, s.span)
        s.ranges = reserve(&s.plan.workspace, s.spans + ceil_div(s.spans, SPANS_TOGETHER),
                           sizeof(BandRows))
        rows = min(max(BAND_BYTES // row_bytes, 4 * rows_of_a_span(s, grid), 1), rows)
    s.bands = ceil_div(height, rows)
    s.band_rows, s.scatters = ceil_div(height, s.bands), blocks * s.bands
    s.pixels = round_up(times(s.band_rows + 2 * (s.scattering.taps - 1), pitch), 64)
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
    idx n, plane, planes, top, bottom


cdef inline bint reaches_band(BandRows reached, const BandJob* own) noexcept nogil:
    return reached.first < own.bottom and reached.last >= own.top


cdef void scatter_points(BandJob* own, idx start, idx stop) noexcept nogil:
    cdef const SamplerSchedule* s = own.job.schedule
    cdef const real* grid = own.job.arrays.grid + s.axes * own.n * s.points
    cdef real* grad_output = own.job.arrays.output + element_at(&s.output, own.n, own.plane, 0)
    cdef real* block = worker_block(s, own.table, 0)
    cdef idx count, depth = 1 if own.band.by_window else own.band.depth
    while start < stop:
        count = min(s.run, SCATTER_RUN, stop - start)
        if index_kernels(s.isa).index(own.table, grid + s.axes * start, count,
                                      &own.how) & SOME_UNMOVED:
            block_kernels(s.isa).pack(block, depth, grad_output + start * s.output.position,
                                      &s.output, own.planes, count)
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
    cdef idx i, outer, row, border = own.how.taps - 1, width = s.size[0]
    cdef idx rows = s.size[1] if s.axes == 3 else 1, pitch = own.how.axis[1].step
    cdef const real* sums
    cdef real* to = own.job.arrays.grad_input + element_at(&s.grad_input, own.n, own.plane,
                                                           own.top * rows * width)
    for i in range(band.pixels * band.depth if band.carried else 0):
        band.sums[i] += band.totals[i]
    for outer in range(border, border + own.bottom - own.top):
        sums = band.sums + band.depth * (
            outer * own.how.axis[s.axes - 1].step + border + (s.axes == 3) * border * pitch)
        for row in range(rows):
            if band.by_window:
                scatter_kernels(s.isa).join_windows(to, sums, pitch, width)
            else:
                block_kernels(s.isa).unpack(to, &s.grad_input, sums + row * pitch * band.depth,
                                            band.depth, own.planes, width)
            to += width * s.grad_input.position


cdef void scatter_band(const SamplerJob* job, idx n, idx piece, int worker) noexcept nogil:
    cdef const SamplerSchedule* s = job.schedule
    cdef idx first = worker * s.pixels
    cdef BandJob own
    own.job, own.how, own.table, own.n = job, s.scattering, worker_table(job, worker), n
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
