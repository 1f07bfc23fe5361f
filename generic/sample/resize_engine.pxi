"""Turns a rule for each axis into tables of taps, and divides the result's rows among threads."""

from libc.string cimport memset

from .common cimport (
    IDX_MAX, Planes, State, Tensor, ceil_div, for_each, idx, real, reals, round_up, scratch,
    threads_for, times,
)
from .overflow cimport Retry, finish_retry, for_each_watched, overflowed, plan_retry, start_watch


cdef extern from "sample/resize.h" nogil:
    ctypedef struct Taps:
        idx size, source_size
        idx* start
        idx* at
        real* weight

    ctypedef struct Run:
        idx padded, plain, count

    ctypedef struct Strip:
        idx left, right, first, stop

    ctypedef struct Resize:
        const real* source
        real* result
        Taps t, h
        idx width, source_width
        bint prefetches
        Run margins[2]
        Run middle
        bint mirrored
        idx depth
        idx* column
        real* weight
        real* shares[2]

    enum:
        RESIZE_GROUP

    ctypedef struct ResizeKernels:
        void pad(const Resize*, idx row, idx rows) nogil
        void repeat(const Resize*, idx row, idx rows) nogil
        void pick(const Resize*, idx row, idx rows) nogil
        void unpad(const Resize*, idx row, idx rows, real* buffer) nogil
        void unpick(const Resize*, idx row, idx rows, real* buffer) nogil
        void mix(const Resize*, idx row, idx rows, const Strip*, real* buffer) nogil

    const ResizeKernels* resize_kernels(int isa)


cdef enum:
    STRIP_COLUMNS = 320  # of the source: a group of rows and its transpose then stay in L1
    PIECE_ELEMENTS = 16384
    CACHED_BYTES = 24 << 20  # Prefetching costs 5% below this, and saves up to 40% above it.


cdef enum Rule:
    REPLICATE
    REFLECT
    NEAREST
    LINEAR_CORNERS  # the corner pixels' centres line up
    LINEAR_EDGES  # the images' edges line up


# How an operator takes x to its output, which has the (T, H, W) of `out`.
cdef struct Map:
    Rule rule
    Planes x
    idx out[3]
    idx lead[3]  # the padding before each axis


# The kernels of resize.h.
cdef enum Kernel:
    PAD, UNPAD, REPEAT, PICK, UNPICK, MIX


cdef struct Job:
    Resize resize
    const ResizeKernels* kernels
    Kernel kernel
    idx rows
    idx piece_rows
    Strip* strips
    idx strip_count
    real* buffers
    idx buffer_size


cdef Taps new_taps(State* state, idx size, idx source_size, idx count) noexcept nogil:
    cdef Taps taps = Taps(size=size, source_size=source_size, start=NULL, at=NULL, weight=NULL)
    taps.start = <idx*>scratch(state, size + 2, sizeof(idx))
    taps.at = <idx*>scratch(state, count, sizeof(idx))
    taps.weight = <real*>scratch(state, count, sizeof(real))
    return taps


cdef void fill_linear(Taps taps, bint corners) noexcept nogil:
    """Output o lies at whole + rest / unit, in integers, so that no position is rounded.

    An output that falls on a pixel has one tap, which keeps a neighbour's NaN or inf out of it.
    """
    cdef idx n = taps.source_size, m = taps.size, k = 0, o
    cdef idx unit = max(m - 1, 1) if corners else 2 * m, step = n - 1 if corners else 2 * n
    cdef idx first = unit if corners else unit + n - m  # a pixel further on, to be positive
    cdef idx whole = first // unit - 1, rest = first % unit
    cdef idx whole_step = step // unit, rest_step = step % unit
    cdef double inverse = 1.0 / unit
    for o in range(m):
        taps.start[o] = k
        if rest and 0 <= whole < n - 1:
            taps.at[k], taps.weight[k] = whole, (unit - rest) * inverse
            taps.at[k + 1], taps.weight[k + 1] = whole + 1, rest * inverse
            k += 2
        else:
            taps.at[k], taps.weight[k] = max(whole, 0), 1
            k += 1
        whole, rest = whole + whole_step, rest + rest_step
        if rest >= unit:
            whole, rest = whole + 1, rest - unit
    taps.start[m] = k


cdef inline idx padding_source(idx position, idx n, bint mirrored) noexcept nogil:
    cdef idx inside = min(max(position, 0), n - 1)
    return 2 * inside - position if mirrored else inside


cdef void fill_copies(Taps taps, Rule rule, idx lead) noexcept nogil:
    cdef idx o, pixel = 0, copies = 0
    cdef idx scale = taps.size // taps.source_size if rule == NEAREST else 1
    for o in range(taps.size):
        taps.start[o], taps.weight[o] = o, 1
        taps.at[o] = padding_source(pixel - lead, taps.source_size, rule == REFLECT)
        copies += 1
        if copies == scale:
            pixel, copies = pixel + 1, 0
    taps.start[taps.size] = taps.size


cdef Taps transposed(State* state, Taps taps) noexcept nogil:
    """A counting sort, which keeps each position's taps in the order of their sources."""
    cdef Taps back = new_taps(state, taps.source_size, taps.size, taps.start[taps.size])
    cdef idx i, k, slot
    if state.status:
        return back
    memset(back.start, 0, (back.size + 2) * sizeof(idx))
    for k in range(taps.start[taps.size]):
        back.start[taps.at[k] + 2] += 1
    for i in range(back.size):
        back.start[i + 2] += back.start[i + 1]
    for i in range(taps.size):
        for k in range(taps.start[i], taps.start[i + 1]):
            slot = back.start[taps.at[k] + 1]
            back.start[taps.at[k] + 1] = slot + 1
            back.at[slot], back.weight[slot] = i, taps.weight[k]
    return back


cdef Taps taps_along(State* state, const Map* map, int axis, bint backward) noexcept nogil:
    cdef Taps taps = new_taps(state, map.out[axis], map.x.size[axis], 2 * map.out[axis])
    if state.status:
        return taps
    if map.rule == LINEAR_CORNERS or map.rule == LINEAR_EDGES:
        fill_linear(taps, map.rule == LINEAR_CORNERS)
    else:
        fill_copies(taps, map.rule, map.lead[axis])
    return transposed(state, taps) if backward else taps


cdef Run padding_run(const Map* map, idx low, idx high) noexcept nogil:
    """The part of a padded row that lies over positions [low, high) of the plain one."""
    low, high = max(low, -map.lead[2]), min(high, map.out[2] - map.lead[2])
    if low >= high:
        return Run(padded=0, plain=0, count=0)
    return Run(padded=low + map.lead[2], count=high - low,
               plain=padding_source(low, map.x.size[2], map.rule == REFLECT))


cdef void plan_padding(Job* job, const Map* map) noexcept nogil:
    job.resize.margins[0] = padding_run(map, -IDX_MAX, 0)
    job.resize.middle = padding_run(map, 0, map.x.size[2])
    job.resize.margins[1] = padding_run(map, map.x.size[2], IDX_MAX)
    job.resize.mirrored = map.rule == REFLECT


cdef void plan_pairs(State* state, Resize* resize, Taps taps) noexcept nogil:
    cdef idx j, tap, k, size = round_up(taps.size, RESIZE_GROUP)
    resize.column = <idx*>scratch(state, size, sizeof(idx))
    resize.shares[0] = <real*>scratch(state, size, sizeof(real))
    resize.shares[1] = <real*>scratch(state, size, sizeof(real))
    for j in range(0 if state.status else size):
        resize.column[j], resize.shares[0][j], resize.shares[1][j] = 0, 0, 0
        if j < taps.size:
            tap = taps.start[j]
            resize.column[j] = min(taps.at[tap], taps.source_size - 2)
            for k in range(tap, taps.start[j + 1]):
                resize.shares[taps.at[k] - resize.column[j]][j] = taps.weight[k]


cdef void plan_strips(State* state, Job* job, Taps taps) noexcept nogil:
    """Cuts the columns into strips, and gives every column as many taps. Taps are in order."""
    cdef Resize* resize = &job.resize
    cdef Strip* strip
    cdef idx i, j, k, tap, widest = 0
    if state.status:
        return
    resize.depth = 1
    for j in range(taps.size):
        resize.depth = max(resize.depth, taps.start[j + 1] - taps.start[j])
    cdef idx width = round_up(
        ceil_div(taps.size, ceil_div(taps.source_size, STRIP_COLUMNS)), RESIZE_GROUP)
    job.strip_count = ceil_div(taps.size, width)
    job.strips = <Strip*>scratch(state, job.strip_count, sizeof(Strip))
    resize.column = <idx*>scratch(state, taps.size * resize.depth, sizeof(idx))
    resize.weight = <real*>scratch(state, taps.size * resize.depth, sizeof(real))
    if state.status:
        return
    for i in range(job.strip_count):
        strip = &job.strips[i]
        strip.left, strip.right = i * width, min((i + 1) * width, taps.size)
        strip.first, strip.stop = taps.source_size, 0
        for k in range(taps.start[strip.left], taps.start[strip.right]):
            strip.first, strip.stop = min(strip.first, taps.at[k]), max(strip.stop, taps.at[k] + 1)
        strip.first = min(strip.first, strip.stop)
        widest = max(widest, strip.stop - strip.first)
        for j in range(strip.left, strip.right):
            tap = taps.start[j]
            for k in range(j * resize.depth, (j + 1) * resize.depth):
                if tap < taps.start[j + 1]:
                    resize.column[k] = taps.at[tap] - strip.first + 1
                    resize.weight[k] = taps.weight[tap]
                else:
                    resize.column[k], resize.weight[k] = 0, 0
                tap += 1
    job.buffer_size = 2 * RESIZE_GROUP * (widest + RESIZE_GROUP)


cdef void resize_piece(const void* given, idx piece, int worker) noexcept nogil:
    cdef const Job* job = <const Job*>given
    cdef idx row = piece // job.strip_count * job.piece_rows
    cdef idx rows = min(job.piece_rows, job.rows - row)
    cdef real* buffer = job.buffers + worker * job.buffer_size
    if job.kernel == PAD:
        job.kernels.pad(&job.resize, row, rows)
    elif job.kernel == UNPAD:
        job.kernels.unpad(&job.resize, row, rows, buffer)
    elif job.kernel == REPEAT:
        job.kernels.repeat(&job.resize, row, rows)
    elif job.kernel == PICK:
        job.kernels.pick(&job.resize, row, rows)
    elif job.kernel == UNPICK:
        job.kernels.unpick(&job.resize, row, rows, buffer)
    else:
        job.kernels.mix(&job.resize, row, rows, &job.strips[piece % job.strip_count], buffer)


cdef Kernel kernel_for(const Map* map, bint backward, idx rows) noexcept nogil:
    """Mixing goes through every column with a row in each lane. Picking skips unused columns."""
    if map.rule == REPLICATE or map.rule == REFLECT:
        return UNPAD if backward else PAD
    if map.rule == NEAREST:
        return MIX if backward else REPEAT
    if map.x.size[2] >= 3 * map.out[2]:
        return UNPICK if backward else PICK
    return PICK if not backward and rows < 8 and map.x.size[2] > 1 else MIX


cdef void apply(
    State* state, const Map* map, const Tensor* source, Tensor* result, bint backward
) noexcept nogil:
    """Runs the map, or its transpose. A thread gathers all that its rows are made of."""
    if state.status or not result.count:
        return
    cdef Job job
    cdef Resize* resize = &job.resize
    resize.source, resize.result = reals(source), reals(result)
    resize.width, resize.source_width = result.size[result.ndim - 1], source.size[source.ndim - 1]
    resize.t, resize.h = taps_along(state, map, 0, backward), taps_along(state, map, 1, backward)
    job.rows = result.count // resize.width
    job.kernels, job.kernel = resize_kernels(state.isa), kernel_for(map, backward, job.rows)
    job.strip_count = 1
    job.buffer_size = round_up(resize.source_width + RESIZE_GROUP, RESIZE_GROUP) if backward else 0
    if job.kernel == PAD or job.kernel == UNPAD:
        plan_padding(&job, map)
    elif job.kernel == PICK or job.kernel == UNPICK:
        plan_pairs(state, resize, taps_along(state, map, 2, False))
    elif job.kernel == MIX:
        plan_strips(state, &job, taps_along(state, map, 2, backward))

    cdef double elements = source.count + result.count
    if job.kernel == PICK:
        elements = 12.0 * result.count  # A result costs as much as copying that many.
    resize.prefetches = elements * sizeof(real) > CACHED_BYTES
    job.piece_rows = <idx>(PIECE_ELEMENTS * job.strip_count * (job.rows / elements)) + 1
    if job.kernel == MIX:
        job.piece_rows = round_up(job.piece_rows, RESIZE_GROUP)
    cdef idx pieces = ceil_div(job.rows, job.piece_rows) * job.strip_count
    cdef double cycles = elements * (0.6 if job.kernel == MIX else 0.25) + 10.0 * job.rows
    cdef int threads = min(threads_for(state, cycles), pieces)
    job.buffers = <real*>scratch(state, times(threads, job.buffer_size), sizeof(real))
    if state.status:
        return
    cdef Retry retry
    cdef bint watch = start_watch()
    for_each_watched(resize_piece, &job, pieces, threads)
    if overflowed(watch) and plan_retry(state, &retry, source, result):
        resize.source, resize.result = reals(&retry.source), reals(&retry.result)
        for_each(resize_piece, &job, pieces, threads)
        finish_retry(state, &retry, result)
