"""The gradient of a max pooling whose indices count from the start of each window.

It sees planes of rows: a temporal pooling has one plane for each sample, and pools no columns.
A piece of work owns some rows of gradInput, and adds to them in gradOutput's order.
"""

from libc.string cimport memset

from .checks cimport Bounds, IndexRangeKernels, index_range_kernels
from .common cimport (
    Axis, State, Tensor, ceil_div, for_each, idx, real, reals, round_up, scratch, threads_for,
)

include "ranges.pxi"
include "unpooling.pxi"


cdef enum:
    STRETCH_BYTES = 16 << 10
    FEWEST_LISTED = 128  # outputs
    MOST_LISTED = 1024


cdef struct OffsetGradient:
    const UnpoolingKernels* kernels
    const IndexRangeKernels* checks
    const real* gradient
    const idx* rows
    const idx* columns  # NULL for a temporal pooling, as are h_ranges and w_counts
    real* sums
    double* wide  # a stretch of sums for each worker, or NULL to add in place
    Axis h, w
    const Range* h_ranges
    const idx* w_firsts
    const idx* w_counts
    idx together  # short rows of a temporal pooling, which w_firsts then runs through
    idx planes, group  # planes in all and in a piece
    idx parts, stretch  # pieces in a plane, and their input rows
    bint* refused
    # Small planes are taken `period` at a time, with these lists of their outputs' windows.
    idx period
    const idx* corners
    const idx* heights
    const idx* widths


cdef inline Range rows_under(const OffsetGradient* job, idx o) noexcept nogil:
    return job.h_ranges[o] if job.columns else Range(first=o * job.h.stride, count=job.h.kernel)


cdef void check_offsets_piece(const void* context, idx piece, int worker) noexcept nogil:
    """Checks a share of the output rows of the piece's planes."""
    cdef const OffsetGradient* job = <const OffsetGradient*>context
    cdef idx first = piece // job.parts * job.group, planes = min(job.group, job.planes - first)
    cdef idx share = ceil_div(job.h.out, job.parts), top = min(piece % job.parts * share, job.h.out)
    cdef idx rows = planes * min(share, job.h.out - top), width = job.w.out
    cdef idx at = (first * job.h.out + top) * width, o = top, _
    cdef bint good = True
    if job.columns:
        good = job.checks.each_below(job.columns + at, width, job.w_counts, rows)
    if job.h.kernel != ADAPTIVE:
        good &= job.checks.all_within(job.rows + at, rows * width, 0, job.h.kernel - 1)
    else:
        for _ in range(rows):
            good &= job.checks.all_within(job.rows + at, width, 0, job.h_ranges[o].count - 1)
            at, o = at + width, o + 1 if o + 1 < job.h.out else 0
    job.refused[piece] = not good


cdef void refuse_offsets(
    State* state, const OffsetGradient* job, const Tensor* indices
) noexcept nogil:
    cdef idx at, limit, outputs = job.planes * job.h.out * job.w.out
    for at in range(indices.count):
        limit = (rows_under(job, at // job.w.out % job.h.out).count if at < outputs
                 else job.w_counts[at % job.w.out])
        if not 0 <= job.rows[at] < limit:
            refuse_index(state, indices, at, Bounds(low=0, high=limit - 1))
            return


cdef inline idx add_offset_rows(
    const OffsetGradient* job, real* sums, double* wide, idx plane, idx o, idx top, idx height
) noexcept nogil:
    """Adds output row o, or a few from it on, to the input rows from `top`. Returns how many."""
    cdef idx at = (plane * job.h.out + o) * job.w.out, pitch = job.w.size, count = 1, i, row, column
    cdef const real* gradient = job.gradient + at
    cdef const idx* rows = job.rows + at
    cdef const idx* columns = job.columns + at if job.columns else NULL
    cdef Range under = rows_under(job, o)
    cdef idx first = under.first - top, room = height - first - under.count
    if not wide and first >= 0 and room >= 0:
        if job.together > 1:
            count = min(job.together, room // job.h.stride + 1, job.h.out - o)
        job.kernels.add_at_offsets(sums + first * pitch, pitch, gradient, rows, columns,
                                   job.w_firsts, count * job.w.out)
        return count
    for i in range(job.w.out):
        row, column = first + rows[i], job.w_firsts[i] + columns[i] if columns else i
        if 0 <= row < height and wide:
            wide[row * pitch + column] += gradient[i]
        elif 0 <= row < height:
            sums[row * pitch + column] += gradient[i]
    return 1


cdef void add_offsets_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const OffsetGradient* job = <const OffsetGradient*>context
    cdef idx first = piece // job.parts * job.group, top = piece % job.parts * job.stretch
    cdef idx height = min(job.stretch, job.h.size - top), length = height * job.w.size
    cdef idx begin = 0, end = job.h.out, middle, plane, o, i
    cdef double* wide = job.wide + worker * job.stretch * job.w.size if job.wide else NULL
    cdef real* sums
    cdef Range under
    while top and begin < end:  # The first window that reaches the stretch.
        middle = (begin + end) // 2
        under = rows_under(job, middle)
        if under.first + under.count > top:
            end = middle
        else:
            begin = middle + 1
    for plane in range(first, min(first + job.group, job.planes)):
        sums = job.sums + (plane * job.h.size + top) * job.w.size
        if wide:
            memset(wide, 0, length * sizeof(double))
        else:
            memset(sums, 0, length * sizeof(real))
        o = begin
        while o < job.h.out and rows_under(job, o).first < top + height:
            o += add_offset_rows(job, sums, wide, plane, o, top, height)
        for i in range(length if wide else 0):
            sums[i] = <real>wide[i]


cdef void check_listed_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const OffsetGradient* job = <const OffsetGradient*>context
    cdef idx area = job.h.out * job.w.out, first = piece * job.group, listed = job.period * area
    cdef idx count = min(job.group, job.planes - first) * area, whole = count // listed
    cdef const idx* offsets
    cdef const idx* limits
    cdef bint good = True
    cdef int axis
    for axis in range(2 if job.columns else 1):
        offsets = (job.columns if axis else job.rows) + first * area
        limits = job.widths if axis else job.heights
        good &= job.checks.each_below(offsets, listed, limits, whole)
        good &= job.checks.each_below(offsets + whole * listed, count % listed, limits, 1)
    job.refused[piece] = not good


cdef void add_listed_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const OffsetGradient* job = <const OffsetGradient*>context
    cdef idx area = job.h.out * job.w.out, volume = job.h.size * job.w.size, planes, at
    cdef idx plane = piece * job.group, stop = min(plane + job.group, job.planes)
    while plane < stop:
        planes, at = min(job.period, stop - plane), plane * area
        memset(job.sums + plane * volume, 0, planes * volume * sizeof(real))
        job.kernels.add_at_offsets(job.sums + plane * volume, job.w.size, job.gradient + at,
                                   job.rows + at, job.columns + at if job.columns else NULL,
                                   job.corners, planes * area)
        plane += planes


cdef void list_small_planes(State* state, OffsetGradient* job) noexcept nogil:
    cdef idx count = job.period * job.h.out * job.w.out, at = 0, plane, o, i
    cdef idx* lists = <idx*>scratch(state, 3 * count, sizeof(idx))
    cdef Range under, along
    if state.status:
        return
    job.corners, job.heights, job.widths = lists, lists + count, lists + 2 * count
    for plane in range(job.period):
        for o in range(job.h.out):
            under = rows_under(job, o)
            for i in range(job.w.out):
                along = Range(first=i, count=1)
                if job.columns:
                    along = Range(first=job.w_firsts[i], count=job.w_counts[i])
                lists[at] = (plane * job.h.size + under.first) * job.w.size + along.first
                lists[count + at], lists[2 * count + at] = under.count, along.count
                at += 1


cdef void list_short_rows(State* state, OffsetGradient* job) noexcept nogil:
    job.together = min(ceil_div(FEWEST_LISTED, job.w.out), job.h.out)
    cdef idx* firsts = <idx*>scratch(state, job.together * job.w.out, sizeof(idx))
    cdef idx o, i
    job.w_firsts = firsts
    for o in range(job.together if firsts else 0):
        for i in range(job.w.out):
            firsts[o * job.w.out + i] = o * job.h.stride * job.w.size + i


cdef void tabulate_offsets(State* state, OffsetGradient* job) noexcept nogil:
    cdef Range* ranges = <Range*>scratch(state, job.h.out + job.w.out, sizeof(Range))
    cdef idx* counts = <idx*>scratch(state, 2 * job.w.out, sizeof(idx))
    cdef idx o
    if state.status:
        return
    job.h_ranges, job.w_counts, job.w_firsts = ranges + job.w.out, counts, counts + job.w.out
    list_ranges(&job.w, ranges)
    list_ranges(&job.h, ranges + job.w.out)
    for o in range(job.w.out):
        counts[o], counts[job.w.out + o] = ranges[o].count, ranges[o].first


cdef void offset_gradient(
    State* state, idx planes, Axis h, Axis w, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* indices,
) noexcept nogil:
    """Fills gradInput, from arrays of the right shapes."""
    if state.status or not gradInput.count:
        return
    cdef OffsetGradient job
    memset(&job, 0, sizeof(job))
    job.kernels, job.checks = unpooling_kernels(state.isa), index_range_kernels(state.isa)
    job.planes, job.h, job.w = planes, h, w
    job.gradient, job.rows, job.sums = reals(gradOutput), <idx*>indices.data, reals(gradInput)
    cdef idx longest = h.kernel, piece
    cdef double sharing = min(h.out, ceil_div(h.kernel, h.stride)) if h.kernel != ADAPTIVE else 1
    if indices.count > gradOutput.count:  # Adaptive: the offsets along W follow those along H.
        job.columns, longest = job.rows + gradOutput.count, h.size // h.out + 2
        sharing = (h.out // h.size + 2.0) * (w.out // w.size + 2)
        tabulate_offsets(state, &job)
    elif w.out < FEWEST_LISTED // 2:
        list_short_rows(state, &job)
    cdef int threads = threads_for(state, 2.0 * indices.count + gradInput.count * sizeof(real) / 16)
    job.stretch = round_up(ceil_div(STRETCH_BYTES, w.size * sizeof(real)), max(h.stride, 1))
    if h.kernel != h.stride or h.kernel == ADAPTIVE:  # Windows that straddle are visited twice.
        job.stretch = max(job.stretch, 16 * longest)
    job.stretch = min(job.stretch, h.size)
    job.parts = ceil_div(h.size, job.stretch)
    job.group = ceil_div(planes, 32 * threads if threads > 1 else 1) if job.parts == 1 else 1
    cdef idx pieces = ceil_div(planes, job.group) * job.parts
    job.refused = <bint*>scratch(state, pieces, sizeof(bint))
    if sums_are_long(sharing):
        job.wide = <double*>scratch(state, threads * job.stretch * w.size, sizeof(double))
    elif job.parts == 1 and planes >= 4 and h.out * w.out <= MOST_LISTED and not state.status:
        job.period = min(ceil_div(FEWEST_LISTED, h.out * w.out), job.group, planes // 4,
                         ceil_div(STRETCH_BYTES, h.size * w.size * sizeof(real)))
        list_small_planes(state, &job)
    if state.status:
        return
    for_each(check_listed_piece if job.period else check_offsets_piece, &job, pieces, threads)
    for piece in range(pieces):
        if job.refused[piece]:
            refuse_offsets(state, &job, indices)
            return
    for_each(add_listed_piece if job.period else add_offsets_piece, &job, pieces, threads)
