"""Max pooling one axis at a time.

A piece of work is a tile of one plane's output, or of as many planes as a vector has lanes. Each
input slice that the tile needs is pooled along W and H once, into a ring of slices from which the
output slices are then pooled along T. Maxima are exact, so the tiling may follow the thread count.
"""

from .common cimport Axis, State, ceil_div, for_each, idx, real, round_up, scratch

include "peaks.pxi"
include "ranges.pxi"


# What the lanes of a vector hold while pooling along W. The first three index `along_rows`.
cdef enum Strategy:
    NEIGHBOURS  # outputs of one row
    GATHERED  # outputs at any stride and dilation, of several rows if those are short
    PLANES  # one output of several planes
    WINDOWS  # whole windows, along all axes at once: see whole_windows.pxi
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
    Strategy layout
    idx depth  # the planes of a tile
    idx tile[3]
    idx tiles[3]
    char* scratch  # for each worker, the arrays of a Workspace
    idx worker_bytes, slots, slot_size, gap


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
    return h.stride < span_of(h) and h.out * min(h.kernel, h.size) > h.size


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
        job.kernels.turn_planes(space.turned, band.x, job.volume, height, step, job.axis[2].size)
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


cdef void pool_tiles(State* state, MaxPooling* job, int threads) noexcept nogil:
    job.depth = job.kernels.lanes if job.layout == PLANES else 1
    job.slots = inputs_under(&job.axis[0], 1)
    cdef idx pieces = cut_tiles(job, threads)
    cdef idx rows = inputs_under(&job.axis[1], job.tile[1]), width = job.tile[2] * job.depth
    cdef idx turned = rows * job.row_step * job.depth if job.layout == PLANES else 0
    # 16 elements are the most that a kernel overruns, and keep everything aligned.
    job.slot_size = round_up(job.tile[1] * width, 16) + 16
    job.gap = job.slots * job.slot_size + round_up(rows * width, 16) + 16
    job.worker_bytes = (round_up(2 * job.slots, 8) * sizeof(idx)
                        + round_up(2 * job.gap + turned, 16) * sizeof(real))
    job.scratch = <char*>scratch(state, min(threads, pieces), job.worker_bytes)
    if not state.status:
        for_each(pool_piece, job, pieces, threads)
