"""The scatter: the input's gradient, for one band of rows of one channel block.

A band's owner goes through all the points that may reach it, in order. So a pixel's sum has the
same terms in the same order however the image is cut, and the cut may follow the thread count.
To let it skip most points, a run first *surveys* the grid: it finds the range of rows that each
span of points reaches, and the joint range of each SPANS_TOGETHER spans.
"""

from libc.string cimport memset

from .common cimport ceil_div, idx, real, reserve, round_up, times

include "sampler_schedule.pxi"


cdef extern from "sample/sampler_scatter.h" nogil:
    enum:
        SHALLOWEST_BAND, DEEPEST_BAND

    ctypedef struct ScatterBand:
        idx top, bottom, planes, depth
        bint by_cell, carried
        real* sums
        unsigned char* counts
        double* totals

    ctypedef struct BandRows:
        idx first, last

    ctypedef struct ScatterKernels:
        BandRows row_range(const real* grid, idx count, const Sampling*) nogil
        void scatter(ScatterBand*, const real* grid, const real*, idx count, const Sampling*) nogil
        void unpack(real* grad_input, const ScatterBand*, const Sampling*) nogil

    const ScatterKernels* scatter_kernels(int isa)


cdef enum:
    SHORTEST_SPAN = 64
    MOST_SPANS = 1 << 16
    SPANS_TOGETHER = 64
    PROBED_SPANS = 32
    LARGEST_BY_CELL = 1 << 20  # pixels, which bounds memory if a scattered grid needs one band
    BAND_BYTES = 256 << 10  # half of a small L2 cache
    WHOLE_BAND_BYTES = 1 << 20  # Up to this size, a survey costs more than bands save.


cdef inline bint is_by_cell(const SamplerSchedule* s, idx planes) noexcept nogil:
    """A point then costs one addition in place of four, but a pixel takes four times the room."""
    return planes == 1 and image_area(s) <= min(2 * s.sampling.points, LARGEST_BY_CELL)


cdef inline idx band_depth(const SamplerSchedule* s, idx planes) noexcept nogil:
    if planes == 1:
        return 4 if is_by_cell(s, planes) else 1
    cdef idx depth = SHALLOWEST_BAND
    while depth < min(planes, DEEPEST_BAND):
        depth *= 2
    return depth


cdef BandRows span_range(const SamplerSchedule* s, const real* grid, idx span) noexcept nogil:
    cdef idx start = span * s.span, count = min(s.span, s.batch * s.sampling.points - start)
    return scatter_kernels(s.isa).row_range(grid + 2 * start, count, &s.sampling)


cdef idx rows_of_a_span(const SamplerSchedule* s, const real* grid) noexcept nogil:
    """Estimates how many rows a span reaches on average. Without a grid, it assumes the worst."""
    cdef idx i, rows = 0, probes = min(s.spans, PROBED_SPANS)
    cdef BandRows reached
    for i in range(probes if grid else 0):
        # The probes are spread evenly, and the jitter keeps them off any one column of the grid.
        reached = span_range(s, grid, i * s.spans // probes + i * i % (s.spans // probes))
        rows += max(0, min(reached.last, s.sampling.height) - max(reached.first, 0))
    return rows // probes if grid else s.sampling.height


cdef void plan_scatter(SamplerSchedule* s, const real* grid) noexcept nogil:
    """A band fits L2, unless it must be taller for most spans to reach only one band."""
    s.depth = band_depth(s, s.planes)
    cdef idx height = s.sampling.height, pitch = s.sampling.width + 2
    cdef idx blocks = ceil_div(s.planes, s.depth), row_bytes = pitch * s.depth * sizeof(real)
    cdef idx rows = ceil_div(height, ceil_div(s.threads, s.batch * blocks))
    if rows < height or height * row_bytes > WHOLE_BAND_BYTES:
        s.span = round_up(ceil_div(s.batch * s.sampling.points, MOST_SPANS), SHORTEST_SPAN)
        s.spans = ceil_div(s.batch * s.sampling.points, s.span)
        s.ranges = reserve(&s.plan.workspace, s.spans + ceil_div(s.spans, SPANS_TOGETHER),
                           sizeof(BandRows))
        rows = min(max(BAND_BYTES // row_bytes, 4 * rows_of_a_span(s, grid), 1), rows)
    s.bands = ceil_div(height, rows)
    s.band_rows, s.scatters = ceil_div(height, s.bands), blocks * s.bands
    s.pixels = round_up(times(s.band_rows + 2, pitch), 64)
    s.images = reserve(&s.plan.workspace, times(s.threads, s.pixels), s.depth * sizeof(real))
    s.counts = reserve(&s.plan.workspace, times(s.threads, s.pixels), 1)
    s.totals = reserve(&s.plan.workspace, times(s.threads, s.pixels), s.depth * sizeof(double))
    s.plan.algorithm = b"scatter by cell" if is_by_cell(s, s.planes) else b"scatter"


cdef void survey_piece(const void* context, idx piece, int worker) noexcept nogil:
    """Finds the ranges of SPANS_TOGETHER spans. The joint ranges follow those of all the spans."""
    cdef const SamplerJob* job = <const SamplerJob*>context
    cdef const SamplerSchedule* s = job.schedule
    cdef BandRows* ranges = <BandRows*>(job.workspace + s.ranges)
    cdef idx i, first = s.sampling.height, last = -2
    for i in range(piece * SPANS_TOGETHER, min((piece + 1) * SPANS_TOGETHER, s.spans)):
        ranges[i] = span_range(s, job.arrays.grid, i)
        first, last = min(first, ranges[i].first), max(last, ranges[i].last)
    ranges[s.spans + piece] = BandRows(first=first, last=last)


cdef inline bint reaches_band(BandRows reached, const ScatterBand* band) noexcept nogil:
    return reached.first < band.bottom and reached.last >= band.top - 1


cdef void scatter_points(const SamplerJob* job, ScatterBand* band, idx n, idx plane) noexcept nogil:
    """Adds the points of sample n to the band, skipping the spans that miss it."""
    cdef const SamplerSchedule* s = job.schedule
    cdef idx points = s.sampling.points, origin = n * points
    cdef const real* grid = job.arrays.grid + 2 * origin
    cdef const real* grad_output = job.arrays.output + plane * points
    if not s.spans:
        scatter_kernels(s.isa).scatter(band, grid, grad_output, points, &s.sampling)
        return
    cdef const BandRows* ranges = <BandRows*>(job.workspace + s.ranges)
    cdef idx start, stop, i = origin // s.span, end = ceil_div(origin + points, s.span)
    while i < end:
        if not reaches_band(ranges[s.spans + i // SPANS_TOGETHER], band):
            i = round_up(i + 1, SPANS_TOGETHER)
            continue
        start = max(i * s.span - origin, 0)
        while i < end and reaches_band(ranges[i], band):
            i += 1
        stop = min(i * s.span - origin, points)
        if start < stop:
            scatter_kernels(s.isa).scatter(band, grid + 2 * start, grad_output + start,
                                           stop - start, &s.sampling)
        i += 1


cdef void scatter_band(const SamplerJob* job, idx n, idx piece, int worker) noexcept nogil:
    cdef const SamplerSchedule* s = job.schedule
    cdef idx plane = piece // s.bands * s.depth, planes = min(s.depth, s.planes - plane)
    cdef idx top = piece % s.bands * s.band_rows, own = worker * s.pixels
    cdef ScatterBand band = ScatterBand(
        top=top, bottom=min(top + s.band_rows, s.sampling.height), planes=planes,
        depth=band_depth(s, planes), by_cell=is_by_cell(s, planes), carried=False,
        sums=<real*>(job.workspace + s.images) + own * s.depth,
        counts=<unsigned char*>(job.workspace + s.counts) + own,
        totals=<double*>(job.workspace + s.totals) + own * s.depth)
    plane += n * s.planes
    memset(band.sums, 0, s.pixels * band.depth * sizeof(real))
    memset(band.counts, 0, s.pixels)
    scatter_points(job, &band, n, plane)
    scatter_kernels(s.isa).unpack(job.arrays.grad_input + plane * image_area(s), &band, &s.sampling)
