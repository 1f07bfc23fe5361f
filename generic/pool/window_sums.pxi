"""Sums of windows that slide down the frames of (N, L, F) arrays, a tile at a time.

With kernel = periods * stride + rest, a window is `periods` whole strides and the start of one
more. So long windows that overlap are summed stride by stride first, and those sums four by four,
at a cost that grows as log(periods). Nothing is subtracted, and the order of an output's sum does
not depend on the thread count.
"""

from libc.string cimport memcpy

from .common cimport State, ceil_div, idx, real, round_up, scratch, threads_for
from .overflow cimport for_each_watched


cdef extern from "pool/subsampling.h" nogil:
    enum:
        WIDEST_SUM

    ctypedef struct Rows:
        real* data
        idx step

    ctypedef struct RowSum:
        Rows y, x, extra, wanted
        idx rows, width, taps, tap_step
        const real* weight
        const real* bias

    ctypedef struct Spread:
        Rows y, all, early
        idx rows, width, period, split
        const real* weight

    ctypedef struct SubsamplingKernels:
        idx lanes
        void sum(const RowSum* sum) nogil
        void slide(const RowSum* sum) nogil
        void slide_wide(const RowSum* sum, real* room) nogil
        void spread(const Spread* spread) nogil
        void correlate(double* products, double* sums, Rows g, Rows x, idx rows, idx width) nogil

    const SubsamplingKernels* subsampling_kernels(int isa)


cdef enum:
    DIRECT_TAPS = 8  # up to this many are added in one pass
    SLIDING_TAPS = 40  # or this many, where four windows share theirs in registers
    RADIX = 4
    TILE_BYTES = 16 << 10
    LARGE_TILE_BYTES = 256 << 10
    # The buffers of a worker. The first two are pairs, used in turn.
    LEVELS = 0
    LEFTOVERS = 2
    STAGED = 4
    RESULT = 5
    BUFFERS = 6


cdef struct Frames:
    bint batched
    idx batch, length, features
    idx out, kernel, stride
    idx periods, rest


# `rows` rows of each sample, in tiles of at most height x width. A piece is a run of tiles in
# one strip of features.
cdef struct Tiling:
    const SubsamplingKernels* kernels
    Frames frames
    idx rows, height, width
    idx tiles, strips, runs  # in a sample, across the features, and down a strip
    idx fold  # this many narrow rows without gaps are handled as one
    bint wide  # whether windows slide by slide_wide
    real* buffers
    idx buffer_size


cdef struct Tile:
    const Tiling* tiling
    idx piece, sample, top, rows, left, width
    real* buffers


ctypedef void (*TileTask)(const Tile* tile) noexcept nogil


cdef struct TileLoop:
    const Tiling* tiling
    TileTask task


cdef void run_tiles(const void* context, idx piece, int worker) noexcept nogil:
    cdef const TileLoop* loop = <const TileLoop*>context
    cdef const Tiling* tiling = loop.tiling
    cdef idx run = piece // tiling.strips, count = tiling.frames.batch * tiling.tiles
    cdef idx first = count * run // tiling.runs, _
    cdef Tile tile
    tile.tiling, tile.piece = tiling, piece
    tile.buffers = tiling.buffers + worker * BUFFERS * tiling.buffer_size
    tile.left = piece % tiling.strips * tiling.width
    tile.width = min(tiling.width, tiling.frames.features - tile.left)
    tile.sample, tile.top = first // tiling.tiles, first % tiling.tiles * tiling.height
    for _ in range(first, count * (run + 1) // tiling.runs):
        tile.rows = min(tiling.height, tiling.rows - tile.top)
        loop.task(&tile)
        tile.top += tiling.height
        if tile.top >= tiling.rows:
            tile.sample, tile.top = tile.sample + 1, 0


cdef void for_each_tile(TileTask task, const Tiling* tiling, int threads) noexcept nogil:
    cdef TileLoop loop = TileLoop(tiling=tiling, task=task)
    for_each_watched(run_tiles, &loop, tiling.runs * tiling.strips, threads)


cdef inline bint is_staged(const Frames* frames) noexcept nogil:
    """Whether sharing partial sums among windows beats adding each window up."""
    return frames.kernel > DIRECT_TAPS and frames.periods > 1 and frames.out > 2


cdef inline bint slides_wide(const Frames* frames, idx lanes) noexcept nogil:
    """Whether slide_wide beats slide: on long windows, and on those that overflow the L1 cache."""
    if not DIRECT_TAPS <= frames.periods <= SLIDING_TAPS or frames.features < 4 * lanes:
        return False
    return frames.periods >= 20 or (frames.periods + 3) * frames.features * sizeof(real) > 32 << 10


cdef int plan_tiles(
    State* state, Tiling* tiling, const Frames* frames, idx rows, idx halo, idx row_frames
) noexcept nogil:
    """Returns the thread count, on which the tiles do not depend.

    A tile works through `halo` more rows than it has, and a row stands for row_frames frames.
    """
    cdef idx features = frames.features, lanes, item = sizeof(real)
    tiling.kernels, tiling.frames, tiling.rows = subsampling_kernels(state.isa), frames[0], rows
    lanes = tiling.kernels.lanes
    cdef idx tall = max(DIRECT_TAPS, 8 * halo if halo > DIRECT_TAPS else 0)
    tiling.wide = slides_wide(frames, lanes)
    cdef idx block = frames.periods // 4 * 4 if tiling.wide else 1  # slide_wide's rows at a time
    if tiling.wide and frames.stride == 1:
        tall = block
    cdef idx widest = LARGE_TILE_BYTES // (item * min(tall, rows + halo))
    widest = min(WIDEST_SUM, max(4 * lanes, widest))
    if frames.batch * rows < 4 * tall:
        widest = min(widest, max(8 * lanes, features // 4))
    tiling.strips = ceil_div(features, widest)
    tiling.width = min(features, round_up(ceil_div(features, tiling.strips), 4 * lanes))
    tiling.strips = ceil_div(features, tiling.width)

    cdef idx row_bytes = tiling.width * item
    tiling.height = min(max(tall, TILE_BYTES // row_bytes),
                        max(1, 4 * halo, 2 * LARGE_TILE_BYTES // (row_bytes * row_frames)))
    tiling.height = round_up(tiling.height, block)
    tiling.tiles = ceil_div(rows, tiling.height)
    tiling.height = min(rows, tiling.height)
    tiling.fold = 1
    while tiling.strips == 1 and features < 8 * lanes and 4 * tiling.fold <= tiling.height and (
        tiling.fold * features % lanes or tiling.fold * features < 8 * lanes
    ):
        tiling.fold *= 2

    cdef double cycles = (<double>frames.batch * (frames.length + 2 * frames.out)
                          * (0.5 + <double>features / lanes))
    cdef int threads = threads_for(state, 2 * cycles)
    tiling.runs = min(frames.batch * tiling.tiles, 1 + <idx>(cycles / 8000), 256)
    cdef idx room = (frames.periods + 1) * round_up(tiling.width, lanes) if tiling.wide else 0
    tiling.buffer_size = round_up(max((tiling.height + halo) * tiling.width, room), 16) + 16
    threads = min(threads, tiling.runs * tiling.strips)
    tiling.buffers = <real*>scratch(state, threads * BUFFERS * tiling.buffer_size, item)
    return threads


cdef const real* folded(State* state, const Tiling* tiling, const real* values) noexcept nogil:
    """A value for each feature, repeated `fold` times."""
    cdef idx features = tiling.frames.features, i
    if tiling.fold == 1:
        return values
    cdef real* copies = <real*>scratch(state, tiling.fold * features, sizeof(real))
    if copies:
        for i in range(tiling.fold):
            memcpy(copies + i * features, values, features * sizeof(real))
    return copies


cdef inline Rows buffer_of(const Tile* tile, int number) noexcept nogil:
    return Rows(data=tile.buffers + number * tile.tiling.buffer_size, step=tile.width)


cdef inline Rows rows_of(const Tile* tile, const real* array, idx length, idx top) noexcept nogil:
    """The tile's features of an (N, length, F) array, from row `top` of its sample on."""
    cdef idx features = tile.tiling.frames.features
    cdef idx row = tile.sample * length + top
    return Rows(data=<real*>array + row * features + tile.left, step=features)


cdef inline Rows below(Rows rows, idx count) noexcept nogil:
    if rows.data:
        rows.data += count * rows.step
    return rows


cdef inline RowSum plain_sum(const Tile* tile, Rows y, idx rows) noexcept nogil:
    """Where a sum goes. The function that it is passed to fills in the terms."""
    cdef Rows absent = Rows(data=NULL, step=tile.width)
    return RowSum(y=y, x=absent, extra=absent, wanted=absent, rows=rows, width=tile.width, taps=0,
                  tap_step=0, weight=NULL, bias=NULL)


cdef inline bint can_slide(const Tile* tile, idx rows) noexcept nogil:
    return rows >= 4 and tile.width >= tile.tiling.kernels.lanes


cdef void add_rows(
    const Tile* tile, RowSum sum, Rows x, idx taps, idx stride, idx dilation
) noexcept nogil:
    """Row r of the sum takes rows r * stride + j * dilation of x, for j < taps."""
    cdef idx width = sum.width, fold = tile.tiling.fold if sum.weight else sum.rows, left = 0
    sum.x, sum.taps, sum.tap_step = Rows(data=x.data, step=x.step * stride), taps, x.step * dilation
    if stride == dilation and RADIX < taps <= SLIDING_TAPS and can_slide(tile, sum.rows):
        if tile.tiling.wide:  # Only dilated sums read the levels, so those are free.
            tile.tiling.kernels.slide_wide(&sum, buffer_of(tile, LEVELS).data)
        else:
            tile.tiling.kernels.slide(&sum)
        return
    if taps <= DIRECT_TAPS and fold > 1 and sum.x.step == sum.y.step == sum.extra.step == width:
        sum.rows, left = sum.rows // fold, sum.rows % fold
        sum.width = sum.x.step = sum.y.step = sum.extra.step = sum.wanted.step = fold * width
    tile.tiling.kernels.sum(&sum)
    if left:
        sum.y, sum.x = below(sum.y, sum.rows), below(sum.x, sum.rows)
        sum.extra = below(sum.extra, sum.rows)
        sum.rows, sum.width = 1, left * width
        tile.tiling.kernels.sum(&sum)


cdef void slide(const Tile* tile, RowSum sum, Rows x, idx taps) noexcept nogil:
    """Row r of the sum takes rows [r, r + taps) of x. sum.extra may be the second leftovers."""
    cdef idx dilation = 1, left
    cdef int level = 0, leftover = 0
    cdef RowSum part
    while taps > (SLIDING_TAPS if dilation == 1 and can_slide(tile, sum.rows) else DIRECT_TAPS):
        taps, left = taps // RADIX, taps % RADIX
        if left:
            part = plain_sum(tile, buffer_of(tile, LEFTOVERS + leftover), sum.rows)
            part.extra = sum.extra
            add_rows(tile, part, below(x, RADIX * taps * dilation), left, 1, dilation)
            sum.extra, leftover = part.y, 1 - leftover
        part = plain_sum(tile, buffer_of(tile, LEVELS + level),
                         sum.rows + (taps - 1) * RADIX * dilation)
        add_rows(tile, part, x, RADIX, 1, dilation)
        x, level, dilation = part.y, 1 - level, RADIX * dilation
    add_rows(tile, sum, x, taps, 1, dilation)


cdef void sum_windows(const Tile* tile, RowSum sum, const real* input) noexcept nogil:
    """Row r of the sum takes the window of the tile's output r."""
    cdef const Frames* frames = &tile.tiling.frames
    cdef idx stride = frames.stride
    cdef Rows x = rows_of(tile, input, frames.length, tile.top * stride)
    cdef RowSum part
    if not is_staged(frames):
        add_rows(tile, sum, x, frames.kernel, stride, 1)
        return
    if frames.rest == 1:
        sum.extra = Rows(data=below(x, frames.kernel - 1).data, step=stride * x.step)
    elif frames.rest:
        sum.extra = buffer_of(tile, LEFTOVERS + 1)
        add_rows(tile, plain_sum(tile, sum.extra, tile.rows), below(x, frames.periods * stride),
                 frames.rest, stride, 1)
    if stride > 1:
        part = plain_sum(tile, buffer_of(tile, STAGED), tile.rows + frames.periods - 1)
        add_rows(tile, part, x, stride, stride, 1)
        x = part.y
    slide(tile, sum, x, frames.periods)
