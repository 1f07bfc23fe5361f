"""Divides batch normalisation's arrays into pieces, and takes them through its two passes.

The arrays are seen as rows of C planes: a row is a planar sample, or a channels-last position,
whose planes have one element. The first pass measures each channel, and the second maps it by the
coefficients that follow. If there are many channel blocks, one thread takes a block through both
passes while it is in cache. Otherwise each block is cut into parts, and the passes take turns.
"""

from libc.string cimport memset

from .channelwise cimport BatchNorm, ChannelView
from .common cimport Task, ceil_div, idx, real, round_up
from .gemm cimport Epilogue
from .overflow cimport for_each_watched


cdef extern from "pointwise/batch_norm.h" nogil:
    ctypedef struct NormRows:
        const real* x
        const real* g
        real* y
        idx rows, length, count, step, y_step, plane, y_plane

    enum:
        CENTRE, SLOPE, SHIFT, G_CENTRE, PROJECTION, COEFFICIENTS

    ctypedef void (*NormMeasure)(double*, double*, const NormRows*, const real*) noexcept nogil
    ctypedef void (*NormMap)(const NormRows*, const real*, idx) noexcept nogil

    ctypedef struct BatchNormKernels:
        NormMeasure measure[2][2]
        NormMap map[2][2]
        void map_fused(const NormRows* p, const real* table, idx pitch, const Epilogue* e) nogil

    const BatchNormKernels* batch_norm_kernels(int isa)


cdef enum:
    NORM_PART_SIZE = 32768  # the fewest elements in a part
    MOST_NORM_PIECES = 64  # when blocks are cut into parts
    MOST_MEASUREMENTS = 4  # of one block


cdef struct BatchNormJob:
    const BatchNormKernels* kernels
    BatchNorm layer
    ChannelView view
    int threads
    NormRows measured, mapped  # the whole arrays; a pass whose x is NULL is left out
    bint by_columns  # whether each element of a row, rather than each plane, is summed apart
    idx merged  # so many narrow rows of columns are taken as one
    idx block_size, blocks
    idx row_cuts, plane_cuts, parts  # a block has row_cuts * plane_cuts parts
    idx pitch  # between the rows of `table` and of `totals`
    real* table  # of coefficients, as batch_norm.h describes
    double* totals  # a row of sums and a row of products for each part
    double* offsets  # NULL, or the rounding error of each saved mean
    char* finished  # whether each block has its coefficients
    idx buffer_pitch
    double* buffers  # for each worker, two rows of totals by column and then a table by column
    # Whether these channels' totals are accurate. If not, it has moved their centres. May be NULL.
    bint (*accept)(const BatchNormJob* job, idx first, idx stop) noexcept nogil
    # Sets these channels' coefficients from their totals.
    void (*finish)(const BatchNormJob* job, idx first, idx stop) noexcept nogil
    Task map  # The second pass over a piece.


cdef struct BatchNormPiece:
    idx first, part  # its first channel, and which part of their block it is
    idx rest  # the length of one more row, made of the rows that merging leaves over
    NormRows rows


cdef void divide_batch(
    BatchNormJob* p, bint matrix, bint measures, idx group, bint may_merge
) noexcept nogil:
    """A block holds a multiple of `group` channels."""
    cdef ChannelView v = p.view
    cdef idx rows = v.positions if matrix else v.samples, plane = 1 if matrix else v.positions
    cdef idx step = v.input.position if matrix else v.input.sample, wanted = 1
    cdef idx y_step = v.output.position if matrix else v.output.sample
    p.mapped = NormRows(NULL, NULL, NULL, rows, plane, v.channels, step, y_step, v.input.channel,
                        v.output.channel)
    # Short planes would waste most of a vector, and so would short rows.
    p.by_columns = (v.input.channel == v.output.channel == plane
                    and (plane == 1 or plane < min(32, 2 * rows)))
    may_merge &= p.by_columns
    p.merged = 16 if may_merge and step == y_step == v.channels * plane < 64 <= rows else 1
    if p.by_columns:
        p.block_size = round_up(ceil_div(256 if rows <= 128 else 2048, plane), 16 * group)
    else:
        p.block_size = round_up(max(ceil_div(8192, rows * plane), 1024 // plane), group)
    p.block_size = min(p.block_size, v.channels)
    p.blocks = ceil_div(v.channels, p.block_size)
    if p.blocks < 8:
        wanted = max(1, min(p.block_size * v.samples * v.positions // NORM_PART_SIZE,
                            MOST_NORM_PIECES // p.blocks))
    if p.by_columns and measures:
        # One thread adds up the parts' totals, so each must stand for many rows.
        wanted = min(wanted, max(2, rows // 128))
    p.row_cuts = min(wanted, rows // p.merged)
    p.plane_cuts = 1 if p.by_columns else min(wanted // p.row_cuts, plane)
    p.parts = p.row_cuts * p.plane_cuts
    p.pitch = round_up(v.channels, 16) + 16
    p.buffer_pitch = round_up(p.merged * p.block_size * plane, 16) if p.by_columns else 0


cdef inline NormRows moved_rows(NormRows rows, idx by, idx y_by) noexcept nogil:
    rows.x += by
    rows.g += by if rows.g else 0
    rows.y += y_by if rows.y else 0
    return rows


cdef BatchNormPiece piece_of(const BatchNormJob* p, const NormRows* all, idx number) noexcept nogil:
    cdef BatchNormPiece piece
    cdef idx top = 0, bottom = all.rows, left = 0, right = all.length, cut
    piece.first, piece.part = number * p.block_size, 0
    if p.parts > 1:
        piece.first, piece.part = number % p.blocks * p.block_size, number // p.blocks
        cut = piece.part // p.plane_cuts
        top = all.rows // p.merged * cut // p.row_cuts * p.merged
        if cut + 1 < p.row_cuts:
            bottom = all.rows // p.merged * (cut + 1) // p.row_cuts * p.merged
        cut = piece.part % p.plane_cuts
        left, right = all.length * cut // p.plane_cuts, all.length * (cut + 1) // p.plane_cuts
    cdef NormRows* rows = &piece.rows
    rows[0] = moved_rows(all[0], top * all.step + piece.first * all.plane + left,
                         top * all.y_step + piece.first * all.y_plane + left)
    rows.count, rows.rows = min(p.block_size, all.count - piece.first), (bottom - top) // p.merged
    rows.step, rows.y_step = p.merged * all.step, p.merged * all.y_step
    rows.length = p.merged * rows.count * all.length if p.by_columns else right - left
    piece.rest = (bottom - top) % p.merged * all.step
    return piece


cdef inline NormRows rest_of(NormRows rows, idx length) noexcept nogil:
    rows = moved_rows(rows, rows.rows * rows.step, rows.rows * rows.y_step)
    rows.rows, rows.length = 1, length
    return rows


cdef inline double* buffer_of(const BatchNormJob* p, int worker) noexcept nogil:
    """NULL if the kernels' channels are the layer's, so that they need no buffer."""
    if not p.by_columns or p.mapped.length == p.merged == 1:
        return NULL
    return p.buffers + worker * (2 + COEFFICIENTS) * p.buffer_pitch


cdef const real* table_of(
    const BatchNormJob* p, const BatchNormPiece* piece, int rows, double* buffer
) noexcept nogil:
    """A piece's first rows of the table. With a buffer, they are repeated for each column."""
    if not buffer:
        return p.table + piece.first
    cdef real* table = <real*>(buffer + 2 * p.buffer_pitch)
    cdef real* to
    cdef real value
    cdef idx row, _copy, c, i
    for row in range(rows):
        to = table + row * p.buffer_pitch
        for _copy in range(p.merged):
            for c in range(piece.first, piece.first + piece.rows.count):
                value = p.table[row * p.pitch + c]
                for i in range(p.mapped.length):
                    to[i] = value
                to += p.mapped.length
    return table


cdef void add_columns(
    const BatchNormJob* p, double* totals, const double* columns, idx count
) noexcept nogil:
    """Adds the totals of columns to those of their channels."""
    cdef idx _copy, c, i
    cdef double total
    for _copy in range(p.merged):
        for c in range(count):
            total = 0
            for i in range(p.mapped.length):
                total += columns[i]
            totals[c] += total
            columns += p.mapped.length


cdef void measure_piece(const void* job, idx number, int worker) noexcept nogil:
    cdef const BatchNormJob* p = <const BatchNormJob*>job
    if not p.measured.x or p.finished[number % p.blocks]:
        return
    cdef NormMeasure measure = p.kernels.measure[p.by_columns][p.measured.g != NULL]
    cdef BatchNormPiece piece = piece_of(p, &p.measured, number)
    cdef double* totals = p.totals + 2 * piece.part * p.pitch + piece.first
    cdef double* buffer = buffer_of(p, worker)
    cdef double* sums = buffer if buffer else totals
    cdef const real* centres = table_of(p, &piece, 1, buffer)
    cdef idx count = piece.rows.count, pitch = p.buffer_pitch if buffer else p.pitch
    cdef NormRows rows
    memset(totals, 0, (round_up(count, 16) if p.by_columns else count) * sizeof(double))
    memset(totals + p.pitch, 0, (round_up(count, 16) if p.by_columns else count) * sizeof(double))
    if buffer:
        memset(buffer, 0, 2 * pitch * sizeof(double))
    measure(sums, sums + pitch, &piece.rows, centres)
    if piece.rest:
        rows = rest_of(piece.rows, piece.rest)
        measure(sums, sums + pitch, &rows, centres)
    if buffer:
        add_columns(p, totals, buffer, count)
        add_columns(p, totals + p.pitch, buffer + pitch, count)


cdef void measure_backwards(const void* job, idx number, int worker) noexcept nogil:
    """Turns each thread's share of the pieces round, so that those it maps first are in cache."""
    cdef const BatchNormJob* p = <const BatchNormJob*>job
    cdef idx pieces = p.blocks * p.parts, threads = min(p.threads, pieces)
    cdef idx share = ((number + 1) * threads - 1) // pieces
    cdef idx first = pieces * share // threads, stop = pieces * (share + 1) // threads
    measure_piece(job, first + stop - 1 - number, worker)


cdef void map_piece(const void* job, idx number, int worker) noexcept nogil:
    cdef const BatchNormJob* p = <const BatchNormJob*>job
    if not p.mapped.x:
        return
    cdef NormMap map = p.kernels.map[p.by_columns][p.mapped.g != NULL]
    cdef BatchNormPiece piece = piece_of(p, &p.mapped, number)
    cdef double* buffer = buffer_of(p, worker)
    cdef const real* table = table_of(p, &piece, COEFFICIENTS if p.mapped.g else G_CENTRE, buffer)
    cdef idx pitch = p.buffer_pitch if buffer else p.pitch
    cdef NormRows rows
    map(&piece.rows, table, pitch)
    if piece.rest:
        rows = rest_of(piece.rows, piece.rest)
        map(&rows, table, pitch)


cdef bint finish_block(const BatchNormJob* p, idx block, int attempt) noexcept nogil:
    """Adds up a block's parts and sets its coefficients, unless it must be measured again."""
    cdef idx first = block * p.block_size, stop = min(first + p.block_size, p.view.channels), row, c
    if p.finished[block]:
        return True
    if p.measured.x:
        for row in range(2, 2 * p.parts):
            for c in range(first, stop):
                p.totals[row % 2 * p.pitch + c] += p.totals[row * p.pitch + c]
        if p.accept and attempt + 1 < MOST_MEASUREMENTS and not p.accept(p, first, stop):
            return False
    p.finish(p, first, stop)
    p.finished[block] = True
    return True


cdef void normalize_whole_block(const void* job, idx block, int worker) noexcept nogil:
    cdef int attempt
    for attempt in range(MOST_MEASUREMENTS):
        measure_piece(job, block, worker)
        if finish_block(<const BatchNormJob*>job, block, attempt):
            break
    (<const BatchNormJob*>job).map(job, block, worker)


cdef void measure_and_map(const BatchNormJob* p) noexcept nogil:
    cdef idx block, unfinished
    cdef int attempt
    memset(p.finished, 0, p.blocks)
    if p.parts == 1:
        for_each_watched(normalize_whole_block, p, p.blocks, p.threads)
        return
    for attempt in range(MOST_MEASUREMENTS):
        if p.measured.x:
            for_each_watched(measure_backwards, p, p.blocks * p.parts, p.threads)
        unfinished = 0
        for block in range(p.blocks):
            unfinished += not finish_block(p, block, attempt)
        if not unfinished:
            break
    for_each_watched(p.map, p, p.blocks * p.parts, p.threads)
