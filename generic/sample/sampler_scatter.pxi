"""Divides the gradient of the grid sampler's input into bands of rows of a few planes.

A band's owner goes through all the points that may reach it, in order. So a pixel's sum has the
same terms in the same order however the image is cut, and the cut may follow the thread count.
"""

from libc.string cimport memset

from .common cimport State, ceil_div, for_each, idx, real, round_up, scratch, threads_for, times


cdef extern from "sample/sampler_scatter.h" nogil:
    enum:
        SHALLOWEST_BAND
        DEEPEST_BAND

    ctypedef struct Band:
        idx top, bottom, planes, depth
        bint by_cell
        real* sums
        unsigned char* counts
        double* totals
        bint spilled

    ctypedef struct Reach:
        idx first, last

    ctypedef struct ScatterKernels:
        Reach reach(const real* grid, idx count, const Sampling* sampling) nogil
        void spread(Band* band, const real* grid, const real* grad_output, idx count,
                    const Sampling* sampling) nogil
        void collect(real* grad_input, const Band* band, const Sampling* sampling) nogil

    const ScatterKernels* scatter_kernels(int isa)


cdef enum:
    SHORTEST_SPAN = 64
    MOST_SPANS = 1 << 16
    SPANS_IN_PIECE = 64
    LARGEST_BY_CELL = 1 << 20  # pixels: a scattered grid has one band hold all of them
    BAND_BYTES = 256 << 10  # half of a small L2 cache
    WHOLE_BAND_BYTES = 1 << 20  # up to which a survey costs more than bands save


cdef struct Scatter:
    const ScatterKernels* kernels
    const Problem* problem
    real* grad_input
    idx depth, rows  # of a whole band
    idx bands, pieces  # in a plane and in a sample
    # The batch's points are cut into spans, whose reaches let a band skip most of them.
    idx span, spans
    Reach* reaches  # NULL if there is no need for them
    Reach* joint  # of each SPANS_IN_PIECE spans together
    # Each worker has a band of `pixels` pixels in these.
    idx pixels
    real* sums
    unsigned char* counts
    double* totals


cdef inline bint is_by_cell(const Problem* p, idx planes) noexcept nogil:
    """A point then costs one addition in place of four, but a pixel takes four times the room."""
    cdef idx area = p.sampling.height * p.sampling.width
    return planes == 1 and area <= min(2 * p.sampling.points, LARGEST_BY_CELL)


cdef inline idx depth_for(const Problem* p, idx planes) noexcept nogil:
    if planes == 1:
        return 4 if is_by_cell(p, planes) else 1
    cdef idx depth = SHALLOWEST_BAND
    while depth < min(planes, DEEPEST_BAND):
        depth *= 2
    return depth


cdef void find_reaches(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Scatter* job = <const Scatter*>context
    cdef const Problem* p = job.problem
    cdef Reach joint = Reach(first=p.sampling.height, last=-2)
    cdef idx s, start
    for s in range(piece * SPANS_IN_PIECE, min((piece + 1) * SPANS_IN_PIECE, job.spans)):
        start = s * job.span
        job.reaches[s] = job.kernels.reach(
            p.grid + 2 * start, min(job.span, p.batch * p.sampling.points - start), &p.sampling)
        joint.first = min(joint.first, job.reaches[s].first)
        joint.last = max(joint.last, job.reaches[s].last)
    job.joint[piece] = joint


cdef idx survey(State* state, Scatter* job) noexcept nogil:
    """Finds the spans' reaches, and returns how many rows a span covers on average."""
    cdef const Problem* p = job.problem
    cdef idx s, points = p.batch * p.sampling.points, rows = 0
    job.span = round_up(ceil_div(points, MOST_SPANS), SHORTEST_SPAN)
    job.spans = ceil_div(points, job.span)
    job.reaches = <Reach*>scratch(state, job.spans, sizeof(Reach))
    job.joint = <Reach*>scratch(state, ceil_div(job.spans, SPANS_IN_PIECE), sizeof(Reach))
    if state.status:
        return 0
    for_each(find_reaches, job, ceil_div(job.spans, SPANS_IN_PIECE), threads_for(state, points))
    for s in range(job.spans):
        rows += max(0, min(job.reaches[s].last, p.sampling.height) - max(job.reaches[s].first, 0))
    return rows // job.spans


cdef Scatter scatter_of(
    State* state, const Problem* p, real* grad_input, int threads
) noexcept nogil:
    cdef Scatter job
    job.kernels, job.problem, job.grad_input = scatter_kernels(state.isa), p, grad_input
    job.depth = depth_for(p, p.planes)
    job.reaches = NULL
    cdef idx height = p.sampling.height, pitch = p.sampling.width + 2
    cdef idx stacks = ceil_div(p.planes, job.depth), row_bytes = pitch * job.depth * sizeof(real)
    cdef idx for_threads = ceil_div(height, ceil_div(threads, p.batch * stacks))
    cdef idx covered
    job.rows = for_threads
    if job.rows < height or height * row_bytes > WHOLE_BAND_BYTES:
        covered = survey(state, &job)
        job.rows = min(max(BAND_BYTES // row_bytes, 4 * covered, 1), for_threads)
    job.bands = ceil_div(height, job.rows)
    job.rows = ceil_div(height, job.bands)
    job.pieces = stacks * job.bands
    job.pixels = round_up(times(job.rows + 2, pitch), 64)
    cdef idx pixels = times(threads, job.pixels)
    job.sums = <real*>scratch(state, pixels, job.depth * sizeof(real))
    job.counts = <unsigned char*>scratch(state, pixels, 1)
    job.totals = <double*>scratch(state, pixels, job.depth * sizeof(double))
    return job


cdef inline bint reaches_band(const Reach* reach, const Band* band) noexcept nogil:
    return reach.first < band.bottom and reach.last >= band.top - 1


cdef void fill_band(const Scatter* job, Band* band, idx n, idx plane) noexcept nogil:
    cdef const Problem* p = job.problem
    cdef idx points = p.sampling.points, origin = n * points
    cdef const real* grid = p.grid + 2 * origin
    cdef const real* grad_output = p.grad_output + plane * points
    if not job.reaches:
        job.kernels.spread(band, grid, grad_output, points, &p.sampling)
        return
    cdef idx start, stop, s = origin // job.span, end = ceil_div(origin + points, job.span)
    while s < end:
        if not reaches_band(&job.joint[s // SPANS_IN_PIECE], band):
            s = round_up(s + 1, SPANS_IN_PIECE)
            continue
        start = max(s * job.span - origin, 0)
        while s < end and reaches_band(&job.reaches[s], band):
            s += 1
        stop = min(s * job.span - origin, points)
        if start < stop:
            job.kernels.spread(band, grid + 2 * start, grad_output + start, stop - start,
                               &p.sampling)
        s += 1


cdef void scatter_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Scatter* job = <const Scatter*>context
    cdef const Problem* p = job.problem
    cdef idx n = piece // job.pieces, plane = piece % job.pieces // job.bands * job.depth
    cdef idx top = piece % job.bands * job.rows, own = worker * job.pixels
    cdef idx planes = min(job.depth, p.planes - plane)
    cdef Band band = Band(
        top=top, bottom=min(top + job.rows, p.sampling.height), planes=planes,
        depth=depth_for(p, planes), by_cell=is_by_cell(p, planes),
        sums=job.sums + own * job.depth, counts=job.counts + own,
        totals=job.totals + own * job.depth, spilled=False)
    plane += n * p.planes
    memset(band.sums, 0, job.pixels * band.depth * sizeof(real))
    memset(band.counts, 0, job.pixels)
    fill_band(job, &band, n, plane)
    job.kernels.collect(job.grad_input + plane * p.sampling.height * p.sampling.width, &band,
                        &p.sampling)
