"""The max poolings whose indices count from the start of each window: temporal and adaptive.

Both see planes of rows. A temporal pooling has one plane for each sample, and pools no columns.
"""

from libc.stdint cimport INT32_MAX


cdef extern from "range_peaks.h" nogil:
    ctypedef struct Frames:
        const real* x
        real* y
        idx* offsets
        idx rows, width, pitch, stride, taps

    ctypedef struct RangePeakKernels:
        void pool_frames(const Frames* frames) nogil
        void pool_strip(const Boxes* boxes, const Strip* strip, idx* rows, idx* columns) nogil
        bint all_below(const idx* offsets, idx count, idx limit) nogil
        bint each_below(const idx* offsets, idx count, const idx* limits, idx repeats) nogil

    const RangePeakKernels* range_peak_kernels(int isa)


cdef enum:
    FRAME_TILE = 4096  # outputs
    STRETCH_BYTES = 16 << 10


cdef struct FramePooling:
    const RangePeakKernels* kernels
    Frames all  # of one sample
    idx samples, length
    idx group, height, width  # samples, rows and columns of a piece
    idx bands, strips


cdef struct AdaptivePooling:
    const RangePeakKernels* kernels
    Strips strips
    idx* rows
    idx* columns


cdef struct OffsetGradient:
    const RangePeakKernels* kernels
    const real* gradient
    const idx* rows
    const idx* columns  # NULL for a temporal pooling, which has no tables either
    real* sums
    double* wide  # a stretch of sums for each worker, or NULL to add in place
    Axis h, w
    const Range* h_ranges
    const Range* w_ranges
    const idx* w_counts
    idx planes, group  # planes in all and in a piece
    idx parts, stretch  # pieces in a plane, and their input rows
    bint* refused


cdef Window temporal_window(
    State* state, Planes* x, const Tensor* input, idx kW, idx dW
) noexcept nogil:
    """Sets x to planes of (L, F), and returns a window that slides along L."""
    cdef bint batched = input.ndim == 3
    x[0] = Planes(axes=1, batched=batched, batch=1, planes=1, size=[1, 1, 1], volume=1)
    if 2 <= input.ndim <= 3 and input.size[batched] and input.size[batched + 1]:
        x.batch, x.size[2] = input.size[0] if batched else 1, input.size[batched]
        x.planes = input.size[batched + 1]
    else:
        refuse_shape(state, input, "([N,] L, F), empty only in N")
    return window_over(state, x, sliding(1), sliding(1), sliding(kW, dW), POOL_FLOOR)


cdef inline Shape temporal_shape(const Planes* x, const Window* window) noexcept nogil:
    return dims(x.batch, window.out[2], x.planes) if x.batched else dims(window.out[2], x.planes)


cdef void pool_frames_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const FramePooling* job = <const FramePooling*>context
    cdef Frames frames = job.all
    cdef idx left = piece % job.strips * job.width
    cdef idx top = piece // job.strips % job.bands * job.height
    cdef idx first = piece // job.strips // job.bands * job.group, sample, at
    frames.rows = min(job.height, job.all.rows - top)
    frames.width = min(job.width, frames.pitch - left)
    for sample in range(first, min(first + job.group, job.samples)):
        at = (sample * job.all.rows + top) * frames.pitch + left
        frames.x = job.all.x + (sample * job.length + top * frames.stride) * frames.pitch + left
        frames.y, frames.offsets = job.all.y + at, job.all.offsets + at if job.all.offsets else NULL
        job.kernels.pool_frames(&frames)


cdef void temporal_max_pool(
    State* state, const Planes* x, const Axis* axis, const Tensor* input, Tensor* output,
    Tensor* indices,
) noexcept nogil:
    cdef FramePooling job
    job.kernels, job.samples, job.length = range_peak_kernels(state.isa), x.batch, axis.size
    job.all = Frames(x=reals(input), y=reals(output), offsets=<idx*>indices.data, rows=axis.out,
                     width=x.planes, pitch=x.planes, stride=axis.stride, taps=axis.kernel)
    cdef idx tile = max(FRAME_TILE // axis.kernel * 4, 64)
    job.width = min(x.planes, round_up(tile, 16))
    job.height = min(axis.out, max(tile // job.width, 1))
    job.group = max(tile // (job.height * job.width), 1)
    job.strips, job.bands = ceil_div(x.planes, job.width), ceil_div(axis.out, job.height)
    for_each(pool_frames_piece, &job, ceil_div(x.batch, job.group) * job.bands * job.strips,
             threads_for(state, output.count * (1 + axis.kernel * max(0.3, 2.0 / x.planes))))


cdef Shape offsets_shape(Shape shape) noexcept nogil:
    """(2, *shape)."""
    cdef int i
    for i in range(shape.ndim, 0, -1):
        shape.size[i] = shape.size[i - 1]
    shape.ndim, shape.size[0] = shape.ndim + 1, 2
    return shape


cdef void pool_adaptive_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const AdaptivePooling* job = <const AdaptivePooling*>context
    cdef Strip strip = strip_of(&job.strips, piece, worker)
    cdef idx at = strip.y - job.strips.y
    job.kernels.pool_strip(&job.strips.boxes, &strip, job.rows + at, job.columns + at)


cdef void adaptive_max_pool(
    State* state, const Planes* x, const Window* window, const Tensor* input, Tensor* output,
    Tensor* indices,
) noexcept nogil:
    cdef AdaptivePooling job
    cdef int threads = plan_strips(state, &job.strips, input, reals(output), x.batch * x.planes,
                                   window, MAXIMUM, NO_DIVISOR, 2.5)
    if state.status:
        return
    if max(job.strips.boxes.axis[1].longest, job.strips.boxes.axis[2].longest) > INT32_MAX:
        fail(state, THNN_VALUE_ERROR, "owidth and oheight give windows longer than %d", INT32_MAX)
        return
    job.kernels, job.rows = range_peak_kernels(state.isa), <idx*>indices.data
    job.columns = job.rows + output.count
    for_each(pool_adaptive_piece, &job, job.strips.bands * job.strips.columns, threads)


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
        good = job.kernels.each_below(job.columns + at, width, job.w_counts, rows)
    if job.h.kernel != ADAPTIVE:
        good &= job.kernels.all_below(job.rows + at, rows * width, job.h.kernel)
    else:
        for _ in range(rows):
            good &= job.kernels.all_below(job.rows + at, width, job.h_ranges[o].count)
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


cdef inline void add_offset_row(
    const OffsetGradient* job, real* sums, double* wide, idx at, Range under, idx height
) noexcept nogil:
    """Adds the output row that starts at `at` to `height` rows. `under` counts from the first."""
    cdef const real* gradient = job.gradient + at
    cdef const idx* rows = job.rows + at
    cdef const idx* columns = job.columns + at if job.columns else NULL
    cdef const Range* ranges = job.w_ranges
    cdef idx pitch = job.w.size, i, row, column
    if wide or under.first < 0 or under.first + under.count > height:
        for i in range(job.w.out):
            row, column = under.first + rows[i], ranges[i].first + columns[i] if columns else i
            if 0 <= row < height and wide:
                wide[row * pitch + column] += gradient[i]
            elif 0 <= row < height:
                sums[row * pitch + column] += gradient[i]
        return
    sums += under.first * pitch
    if columns:
        for i in range(job.w.out):
            sums[rows[i] * pitch + ranges[i].first + columns[i]] += gradient[i]
    else:
        for i in range(job.w.out):
            sums[rows[i] * pitch + i] += gradient[i]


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
        for o in range(begin, job.h.out):
            under = rows_under(job, o)
            under.first -= top
            if under.first >= height:
                break
            add_offset_row(job, sums, wide, (plane * job.h.out + o) * job.w.out, under, height)
        for i in range(length if wide else 0):
            sums[i] = <real>wide[i]


cdef void tabulate_offsets(State* state, OffsetGradient* job) noexcept nogil:
    cdef Range* ranges = <Range*>scratch(state, job.h.out + job.w.out, sizeof(Range))
    cdef idx* counts = <idx*>scratch(state, job.w.out, sizeof(idx))
    cdef idx o
    if state.status:
        return
    job.w_ranges, job.h_ranges, job.w_counts = ranges, ranges + job.w.out, counts
    list_ranges(&job.w, ranges)
    list_ranges(&job.h, ranges + job.w.out)
    for o in range(job.w.out):
        counts[o] = ranges[o].count


cdef void offset_gradient(
    State* state, idx planes, Axis h, Axis w, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* indices,
) noexcept nogil:
    """Fills gradInput, from arrays of the right shapes."""
    if state.status or not gradInput.count:
        return
    cdef OffsetGradient job
    memset(&job, 0, sizeof(job))
    job.kernels, job.planes, job.h, job.w = range_peak_kernels(state.isa), planes, h, w
    job.gradient, job.rows, job.sums = reals(gradOutput), <idx*>indices.data, reals(gradInput)
    cdef idx longest = h.kernel, piece
    cdef double sharing = min(h.out, ceil_div(h.kernel, h.stride)) if h.kernel else 1
    if indices.count > gradOutput.count:
        job.columns, longest = job.rows + gradOutput.count, h.size // h.out + 2
        sharing = (h.out // h.size + 2.0) * (w.out // w.size + 2)
        tabulate_offsets(state, &job)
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
    if state.status:
        return
    for_each(check_offsets_piece, &job, pieces, threads)
    for piece in range(pieces):
        if job.refused[piece]:
            refuse_offsets(state, &job, indices)
            return
    for_each(add_offsets_piece, &job, pieces, threads)
