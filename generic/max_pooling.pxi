"""Max pooling over up to three axes.

Unless the windows are pooled whole, a piece of work is a tile of one plane's output, or of as many
planes as a vector has lanes. Each input slice that the tile needs is pooled along W and H once,
into a ring of slices from which the output slices are then pooled along T. Maxima are exact, so
the tiling may follow the thread count.
"""

from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX


# What the lanes of a vector hold while pooling along W.
cdef enum Layout:
    NEIGHBOURS  # outputs of one row
    GATHERED  # outputs at any stride and dilation, of several rows if those are short
    PLANES  # one output of several planes
    WINDOWS  # whole windows, along all axes at once: see max_pooling_windows.pxi
    ONE_BY_ONE  # no vectors: tiny jobs, windows of mostly padding, positions beyond 32 bits


cdef enum:
    WIDEST_TILE = 1024
    BAND_BYTES = 8 << 10  # with their positions, a band's peaks take half of L1
    RING_BYTES = 512 << 10


cdef struct MaxPooling:
    const PoolingKernels* kernels
    const real* x
    real* y
    idx* indices
    idx planes, volume, out_volume
    Axis axis[3]
    idx slice_step, row_step
    idx origin  # the position of the first row that is used
    bint listable  # WINDOWS can do it
    Layout layout
    idx depth  # the planes of a tile
    idx tile[3]
    idx tiles[3]
    char* scratch  # for each worker, the arrays of a Workspace
    idx worker_bytes, slots, slot_size, band_size, gap


cdef struct Workspace:
    idx* held  # the input slice in each slot of the ring
    const real** stack
    real* ring
    real* band
    real* turned  # a band of the input with its planes in the lanes


cdef struct Tile:
    idx plane
    idx begin[3]
    idx end[3]
    idx ahead  # from the input slice being pooled to the next one, in elements


cdef void pool_one_by_one(const MaxPooling* job, idx row, idx begin, idx end) noexcept nogil:
    cdef const Axis* axis = &job.axis[0]
    cdef const real* x = job.x + row // (axis[0].out * axis[1].out) * job.volume
    cdef Taps t = taps_inside(&axis[0], row // axis[1].out % axis[0].out)
    cdef Taps h = taps_inside(&axis[1], row % axis[1].out)
    cdef Taps w
    cdef idx o, i, j, _, at, index
    cdef real best
    for o in range(begin, end):
        w = taps_inside(&axis[2], o)
        best, index = -INFINITY, -1
        for i in range(t.count):
            for j in range(h.count):
                at = (job.origin + (t.first + i * axis[0].dilation) * job.slice_step
                      + (h.first + j * axis[1].dilation) * job.row_step + w.first)
                for _ in range(w.count):
                    if x[at] > best or x[at] != x[at] or index < 0:
                        best, index = x[at], at
                    at += axis[2].dilation
        job.y[row * axis[2].out + o] = best
        if job.indices:
            job.indices[row * axis[2].out + o] = index


cdef void pool_row_one_by_one(const void* context, idx row, int worker) noexcept nogil:
    cdef const MaxPooling* job = <const MaxPooling*>context
    pool_one_by_one(job, row, 0, job.axis[2].out)


cdef inline idx inputs_under(const Axis* axis, idx outputs) noexcept nogil:
    return min(axis.size, (outputs - 1) * axis.stride + span_of(axis))


cdef inline Workspace workspace_of(const MaxPooling* job, int worker) noexcept nogil:
    cdef Workspace space
    space.held = <idx*>(job.scratch + worker * job.worker_bytes)
    space.stack = <const real**>(space.held + job.slots)
    space.ring = <real*>(space.held + round_up(2 * job.slots, 8))
    space.band = space.ring + job.slots * job.slot_size
    space.turned = space.ring + 2 * job.gap
    return space


cdef inline bint shares_rows(const Axis* h) noexcept nogil:
    """Whether windows share enough rows for H to be pooled in a pass of its own."""
    return h.out * min(h.kernel, h.size) > h.size


cdef void pool_band(
    const MaxPooling* job, const Tile* tile, const Workspace* space, real* peaks, idx position,
    idx rows, idx stride, idx taps,
) noexcept nogil:
    """Pools rows that lie `stride` apart along W, each with `taps` taps along H."""
    cdef idx step = job.row_step, before = tile.plane * job.volume + position
    cdef idx height = (rows - 1) * stride + (taps - 1) * job.axis[1].dilation + 1
    cdef Band band = Band(
        x=job.x + before, rows=rows, row_step=stride * step, taps=taps,
        tap_step=job.axis[1].dilation * step if taps > 1 else 0, position=position, before=before,
        after=job.planes * job.volume - before,
        ahead=tile.ahead if job.axis[0].size > 1 or job.tiles[1] == 1 else height * step)
    if job.layout == PLANES:
        if position + band.ahead >= job.volume:
            band.ahead += (job.depth - 1) * job.volume
        job.kernels.turn_planes(space.turned, band.x, job.volume, height, step, job.axis[2].size,
                                band.ahead)
        band.x = space.turned
    job.kernels.along_rows[<int>job.layout](peaks, job.gap, &band, &job.axis[2], tile.begin[2],
                                            tile.end[2])


cdef void pool_slice(
    const MaxPooling* job, const Tile* tile, const Workspace* space, idx t, real* peaks
) noexcept nogil:
    """Pools the tile's part of input slice t along W and H."""
    cdef const Axis* h = &job.axis[1]
    cdef idx o = tile.begin[1], end = tile.end[1], top, rows
    cdef idx width = (tile.end[2] - tile.begin[2]) * job.depth
    cdef idx first = job.origin + t * job.slice_step
    cdef Taps taps
    if shares_rows(h):
        top = max(0, o * h.stride - h.pad)
        rows = min(h.size, (end - 1) * h.stride - h.pad + span_of(h)) - top
        pool_band(job, tile, space, space.band, first + top * job.row_step, rows, 1, 1)
        job.kernels.across_rows(peaks, space.band, job.gap, width, top, h, o, end)
        return
    while o < end:
        taps = taps_inside(h, o)
        rows = windows_alike(h, taps, end - o)
        pool_band(job, tile, space, peaks, first + taps.first * job.row_step, rows,
                  h.stride if rows > 1 else taps.count, taps.count)
        o, peaks = o + rows, peaks + rows * width


cdef inline idx slices_to_next(const Axis* axis, idx t, bint ends_window) noexcept nogil:
    """A guess, for prefetching. After a plane's last slice comes the next plane's first."""
    cdef idx step = axis.dilation if axis.stride % axis.dilation == 0 else 1
    if ends_window:
        step = max(step, axis.stride - span_of(axis) + 1)
    if t + step >= inputs_under(axis, axis.out):
        return axis.size - t
    return step


cdef void pool_tile(const MaxPooling* job, Tile* tile, int worker) noexcept nogil:
    cdef Workspace space = workspace_of(job, worker)
    cdef Stack stack = Stack(slice=space.stack, count=0, gap=job.gap)
    cdef idx rows = tile.end[1] - tile.begin[1], width = tile.end[2] - tile.begin[2]
    cdef idx out_row = job.axis[2].out, o, j, t, slot, at
    cdef Taps taps
    for slot in range(job.slots):
        space.held[slot] = -1
    for o in range(tile.begin[0], tile.end[0]):
        taps = taps_inside(&job.axis[0], o)
        stack.count = taps.count
        for j in range(taps.count):
            t = taps.first + j * job.axis[0].dilation
            slot = t % job.slots
            space.stack[j] = space.ring + slot * job.slot_size
            if space.held[slot] != t:
                space.held[slot] = t
                tile.ahead = job.slice_step * slices_to_next(&job.axis[0], t, j == taps.count - 1)
                pool_slice(job, tile, &space, t, space.ring + slot * job.slot_size)
        at = (tile.plane * job.out_volume + (o * job.axis[1].out + tile.begin[1]) * out_row
              + tile.begin[2])
        if job.layout == PLANES:
            job.kernels.across_slices_of_planes(job.y + at, job.indices + at, job.out_volume,
                                                &stack, rows * width)
        else:
            job.kernels.across_slices(job.y + at, job.indices + at, out_row, &stack, rows, width)


cdef void pool_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const MaxPooling* job = <const MaxPooling*>context
    cdef Tile tile
    cdef int i
    for i in range(2, -1, -1):
        tile.begin[i] = piece % job.tiles[i] * job.tile[i]
        tile.end[i] = min(tile.begin[i] + job.tile[i], job.axis[i].out)
        piece //= job.tiles[i]
    tile.plane = piece * job.depth
    pool_tile(job, &tile, worker)
    # Planes that fill no vector are pooled with some of the last full vector's, by its thread.
    if 0 < job.planes - tile.plane - job.depth < job.depth:
        tile.plane = job.planes - job.depth
        pool_tile(job, &tile, worker)


cdef void drop_unused_rows(MaxPooling* job) noexcept nogil:
    """Where H's stride and dilation share a factor, only every such row is in any window."""
    cdef Axis* h = &job.axis[1]
    cdef idx factor = h.stride if h.out > 1 else h.dilation, other = h.dilation
    while other:
        factor, other = other, factor % other
    cdef idx first = round_up(h.pad, factor) - h.pad
    job.origin, job.row_step = first * job.axis[2].size, min(factor, h.size) * job.axis[2].size
    h.size, h.pad = (h.size - first + factor - 1) // factor, ceil_div(h.pad, factor)
    h.stride, h.dilation = ceil_div(h.stride, factor), h.dilation // factor


cdef double cycles_in(const MaxPooling* job, Layout layout) noexcept nogil:
    """Roughly how long the job takes in a layout, or infinity if that cannot do it."""
    cdef Axis t = job.axis[0], h = job.axis[1], w = job.axis[2]
    cdef idx lanes = job.kernels.lanes, quad = 16 // sizeof(real)
    cdef double planes = job.planes, vectors = ceil_div(w.out, lanes), along, across = 0, finish = 3
    cdef double t_taps = min(t.kernel, t.size), h_taps = min(h.kernel, h.size)
    cdef double slices = min(t.size, t.out * t_taps), rows = h.out * h_taps
    if layout == ONE_BY_ONE:
        return planes * job.out_volume * (10 + 3 * t_taps * h_taps * min(w.kernel, w.size))
    if span_of(&w) > 3 * w.size + 64 or job.volume + 2 * span_of(&w) + lanes * w.stride > INT32_MAX:
        return INFINITY
    if layout == WINDOWS:
        if not job.listable:
            return INFINITY
        along = 2.0 * w.kernel + lanes * ceil_div(w.kernel, max(quad // w.dilation, 1))
        return 2000 + planes * job.out_volume / lanes * (10 + t_taps * h_taps * along)
    if shares_rows(&h):
        rows, across = h.size, 1 + 2 * h_taps
    if layout == NEIGHBOURS:
        if w.stride > 2 and w.dilation > 1:
            return INFINITY
        along = 0.75 * lanes * ceil_div(w.kernel, quad)
        if w.stride <= 2:
            along = 0.5 * w.stride * w.kernel
        along = vectors * (30 + rows * (2 + 2.0 * w.kernel + along))
    elif layout == GATHERED:
        along = 4 + w.kernel * (2 + 0.6 * lanes)
        along = 100 + vectors * (30 + rows / max(1, lanes // w.out) * along)
    else:
        if planes < lanes or inputs_under(&h, 1) * job.row_step * lanes * sizeof(real) > RING_BYTES:
            return INFINITY
        planes, vectors, finish = ceil_div(job.planes, lanes), w.out, 17
        along = 5.0 * h.size * w.size + w.out * (15 + rows * (1 + 2.0 * w.kernel))
    return planes * (slices * (100 + along + h.out * vectors * across)
                     + t.out * (30 + h.out * vectors * (finish + 2 * t_taps)))


cdef inline idx overlap_of(const Axis* axis) noexcept nogil:
    """How many outputs' worth of input two neighbouring tiles both pool."""
    return (inputs_under(axis, 1) - 1) // axis.stride


cdef inline void cut_axis(MaxPooling* job, int i, idx longest) noexcept nogil:
    job.tiles[i] = ceil_div(job.axis[i].out, max(1, longest))
    job.tile[i] = ceil_div(job.axis[i].out, job.tiles[i])
    job.tiles[i] = ceil_div(job.axis[i].out, job.tile[i])


cdef idx cut_tiles(MaxPooling* job, int threads) noexcept nogil:
    """Sizes the tiles for the caches, and then for the threads. Returns the number of pieces."""
    cdef const Axis* axis = &job.axis[0]
    cdef idx item = job.depth * sizeof(real)
    cdef idx tall = job.slots * (1 + 4 * overlap_of(&axis[1])) + inputs_under(&axis[1], 1)
    cut_axis(job, 0, axis[0].out)
    cut_axis(job, 2, axis[2].out if job.layout == PLANES
             else min(WIDEST_TILE, max(4 * job.kernels.lanes, RING_BYTES // (tall * item))))
    cdef idx row_bytes = job.tile[2] * item
    cut_axis(job, 1, min(max(BAND_BYTES // (row_bytes * axis[1].stride), 6 * overlap_of(&axis[1])),
                         RING_BYTES // (row_bytes * job.slots)))

    cdef idx pieces
    cdef int i
    while True:
        pieces = job.planes // job.depth * job.tiles[0] * job.tiles[1] * job.tiles[2]
        i = (job.tile[1] // (1 + overlap_of(&axis[1])) > job.tile[0] // (1 + overlap_of(&axis[0]))
             or job.tile[0] == 1)
        # Beyond a piece for each thread, balance is not worth much repeated work.
        if pieces >= (8 * threads if threads > 1 else 1) or job.tile[i] == 1 or (
            pieces % threads == 0 and job.tile[i] < 16 * overlap_of(&axis[i])
        ):
            return pieces
        cut_axis(job, i, ceil_div(job.tile[i], 2))


cdef void reserve_workspaces(State* state, MaxPooling* job, int threads) noexcept nogil:
    cdef idx rows = inputs_under(&job.axis[1], job.tile[1]), width = job.tile[2] * job.depth
    cdef idx turned = rows * job.row_step * job.depth if job.layout == PLANES else 0
    # 16 elements are the most that a kernel overruns, and keep everything aligned.
    job.slot_size = round_up(job.tile[1] * width, 16) + 16
    job.gap = job.slots * job.slot_size + round_up(rows * width, 16) + 16
    job.worker_bytes = (round_up(2 * job.slots, 8) * sizeof(idx)
                        + round_up(2 * job.gap + turned, 16) * sizeof(real))
    job.scratch = <char*>scratch(state, threads, job.worker_bytes)


cdef void max_pool(
    State* state, const Planes* x, const Window* window, const Tensor* input, Tensor* output,
    Tensor* indices, bint with_indices,
) noexcept nogil:
    """Shapes and fills the output and the indices."""
    cdef Shape shape = shape_like(x, x.planes, &window.out[0])
    shape_maxima(state, output, shape, indices, shape, with_indices)
    if state.status or not output.count:
        return

    cdef MaxPooling job
    job.kernels = pooling_kernels(state.isa)
    job.x, job.y, job.indices = reals(input), reals(output), <idx*>indices.data
    job.planes, job.volume, job.out_volume = x.batch * x.planes, x.volume, window.out_volume
    cdef Window turned = with_long_rows(window)
    cdef int i
    for i in range(3):
        job.axis[i] = turned.axis[i]
        if turned.out[i] == 1:
            job.axis[i].stride = 1
    job.slice_step = job.axis[1].size * job.axis[2].size
    cdef Axis axes[3]  # with all their rows
    axes = job.axis
    job.listable = windows_can_be_listed(&axes[0], output.count)
    drop_unused_rows(&job)

    job.layout = ONE_BY_ONE
    cdef double cycles = cycles_in(&job, ONE_BY_ONE), other
    if not only_padding(window):
        for i in range(<int>ONE_BY_ONE):
            other = cycles_in(&job, <Layout>i) + 300
            if other < cycles:
                job.layout, cycles = <Layout>i, other
    # Without indices, the engine of the sums is faster, except where it has to transpose.
    cdef bint slides = job.axis[2].stride <= 2 and 2 * job.axis[2].out > job.kernels.lanes
    if not with_indices and (job.layout != WINDOWS or slides or covers_the_plane(window)):
        pool_ranges(state, x, window, input, output, MAXIMUM, NO_DIVISOR)
        return
    cdef int threads = threads_for(state, cycles)
    if job.layout == ONE_BY_ONE:
        for_each(pool_row_one_by_one, &job, output.count // job.axis[2].out, threads)
        return
    cdef idx last, width = job.axis[2].out
    if job.layout == WINDOWS:
        pool_whole_windows(job.kernels, job.x, job.y, job.indices, job.planes, &axes[0], threads)
        for last in range(output.count - LEFT_OVER, output.count):
            pool_one_by_one(&job, last // width, last % width, last % width + 1)
        return

    job.depth = job.kernels.lanes if job.layout == PLANES else 1
    job.slots = inputs_under(&job.axis[0], 1)
    cdef idx pieces = cut_tiles(&job, threads)
    reserve_workspaces(state, &job, min(threads, pieces))
    if not state.status:
        for_each(pool_piece, &job, pieces, threads)
