"""Divides an (N, C, plane) array into pieces, and measures and maps them.

Neighbouring channels form a group. If there are many groups, one thread takes a group through all
its passes while it is in cache. Otherwise each group is cut into parts, and the passes take turns.
The division depends on the shape alone, and so does the order of every sum.
"""

from libc.string cimport memset

from .common cimport State, ceil_div, idx, real, round_up, scratch, threads_for
from .overflow cimport for_each_watched


cdef extern from "pointwise/normalization.h" nogil:
    ctypedef struct Patch:
        const real* x
        const real* g
        real* y
        idx rows, step, length

    enum:
        CENTRE, SLOPE, SHIFT, G_CENTRE, LEAN, COEFFICIENTS

    ctypedef struct NormalizationKernels:
        void measure_planes(double* sums, double* products, const Patch* patch, const real* centre,
                            idx count, idx plane) nogil
        void measure_columns(double* sums, double* products, const Patch* patch,
                             const real* centre) nogil
        void map_planes(const Patch* patch, const real* table, idx pitch, idx count,
                        idx plane) nogil
        void map_columns(const Patch* patch, const real* table, idx pitch) nogil

    const NormalizationKernels* normalization_kernels(int isa)


cdef enum:
    PART_SIZE = 32768
    MOST_PIECES = 64  # when groups are cut into parts
    MOST_ATTEMPTS = 4


cdef struct Passes:
    const NormalizationKernels* kernels
    Patch measured, mapped  # their pointers; a pass that has no x is left out
    idx batch, channels, plane
    bint by_columns  # short planes are taken as the columns of an (N, C * plane) matrix
    idx fold  # so many narrow rows of that matrix are taken as one
    idx group_size, groups
    idx batch_cuts, plane_cuts, parts
    idx pitch  # between the rows of `table` and of `totals`
    real* table
    double* totals  # a row of sums and a row of products for each part
    char* settled  # by group
    idx room_pitch
    double* room  # for each worker, 2 rows of totals by column and then a table by column
    # Whether the channels' totals will do. If not, it has moved their centres.
    bint (*review)(const Passes* passes, idx first, idx stop) noexcept nogil
    # Fills in the channels' coefficients.
    void (*conclude)(const Passes* passes, idx first, idx stop) noexcept nogil


cdef struct Piece:
    idx first, count  # channels
    idx part
    idx rest  # the length of one more row, of the samples that folding leaves over
    Patch patch


cdef void divide(Passes* p) noexcept nogil:
    cdef idx per_channel = p.batch * p.plane, wanted = 1
    p.by_columns = p.plane == 1 or p.plane < min(32, 2 * p.batch)
    p.fold = 16 if p.by_columns and p.channels * p.plane < 64 <= p.batch else 1
    if p.by_columns:
        p.group_size = round_up(ceil_div(256 if p.batch <= 128 else 2048, p.plane), 16)
    else:
        p.group_size = max(ceil_div(8192, per_channel), 1024 // p.plane)
    p.group_size = min(p.group_size, p.channels)
    p.groups = ceil_div(p.channels, p.group_size)
    if p.groups < 8:
        wanted = max(1, min(p.group_size * per_channel // PART_SIZE, MOST_PIECES // p.groups))
    if p.by_columns and p.measured.x:
        # One thread adds up the parts' totals, so each must stand for many rows.
        wanted = min(wanted, max(2, p.batch // 128))
    p.batch_cuts = min(wanted, p.batch // p.fold)
    p.plane_cuts = 1 if p.by_columns else min(wanted // p.batch_cuts, p.plane)
    p.parts = p.batch_cuts * p.plane_cuts


cdef inline Patch moved(Patch patch, idx by) noexcept nogil:
    patch.x += by
    patch.g += by if patch.g else 0
    patch.y += by if patch.y else 0
    return patch


cdef Piece piece_of(const Passes* p, const Patch* arrays, idx number) noexcept nogil:
    cdef Piece piece
    cdef idx top = 0, bottom = p.batch, left = 0, right = p.plane, cut
    piece.first, piece.part = number * p.group_size, 0
    if p.parts > 1:
        piece.first, piece.part = number % p.groups * p.group_size, number // p.groups
        cut = piece.part // p.plane_cuts
        top = p.batch // p.fold * cut // p.batch_cuts * p.fold
        if cut + 1 < p.batch_cuts:
            bottom = p.batch // p.fold * (cut + 1) // p.batch_cuts * p.fold
        cut = piece.part % p.plane_cuts
        left, right = p.plane * cut // p.plane_cuts, p.plane * (cut + 1) // p.plane_cuts
    piece.count = min(p.group_size, p.channels - piece.first)
    cdef idx sample = p.channels * p.plane, at = top * sample + piece.first * p.plane + left
    piece.rest = (bottom - top) % p.fold * sample
    piece.patch = moved(arrays[0], at)
    piece.patch.rows, piece.patch.step = (bottom - top) // p.fold, p.fold * sample
    piece.patch.length = p.fold * piece.count * p.plane if p.by_columns else right - left
    return piece


cdef Patch rest_of(const Piece* piece) noexcept nogil:
    cdef Patch rest = moved(piece.patch, piece.patch.rows * piece.patch.step)
    rest.rows, rest.length = 1, piece.rest
    return rest


cdef inline bint columns_are_channels(const Passes* p) noexcept nogil:
    return p.plane == 1 and p.fold == 1


cdef inline double* room_of(const Passes* p, int worker) noexcept nogil:
    return p.room + worker * (2 + COEFFICIENTS) * p.room_pitch


cdef const real* table_by_column(
    const Passes* p, const Piece* piece, int rows, int worker
) noexcept nogil:
    if columns_are_channels(p):
        return p.table + piece.first
    cdef real* table = <real*>(room_of(p, worker) + 2 * p.room_pitch)
    cdef real* to
    cdef real value
    cdef idx row, _copy, c, i
    for row in range(rows):
        to = table + row * p.room_pitch
        for _copy in range(p.fold):
            for c in range(piece.first, piece.first + piece.count):
                value = p.table[row * p.pitch + c]
                for i in range(p.plane):
                    to[i] = value
                to += p.plane
    return table


cdef void add_columns(
    const Passes* p, double* totals, const double* columns, idx count
) noexcept nogil:
    cdef idx _copy, c, i
    cdef double total
    for _copy in range(p.fold):
        for c in range(count):
            total = 0
            for i in range(p.plane):
                total += columns[i]
            totals[c] += total
            columns += p.plane


cdef void measure_piece(const void* job, idx number, int worker) noexcept nogil:
    cdef const Passes* p = <const Passes*>job
    if p.settled[number % p.groups]:
        return
    cdef Piece piece = piece_of(p, &p.measured, number)
    cdef double* sums = p.totals + 2 * piece.part * p.pitch + piece.first
    cdef double* products = sums + p.pitch
    cdef idx padded = round_up(piece.count, 16) if p.by_columns else piece.count
    memset(sums, 0, padded * sizeof(double))
    memset(products, 0, padded * sizeof(double))
    if not p.by_columns:
        p.kernels.measure_planes(sums, products, &piece.patch, p.table + piece.first, piece.count,
                                 p.plane)
        return
    cdef const real* centre = table_by_column(p, &piece, 1, worker)
    if columns_are_channels(p):
        p.kernels.measure_columns(sums, products, &piece.patch, centre)
        return
    cdef double* room = room_of(p, worker)
    cdef Patch rest = rest_of(&piece)
    memset(room, 0, 2 * p.room_pitch * sizeof(double))
    p.kernels.measure_columns(room, room + p.room_pitch, &piece.patch, centre)
    p.kernels.measure_columns(room, room + p.room_pitch, &rest, centre)
    add_columns(p, sums, room, piece.count)
    add_columns(p, products, room + p.room_pitch, piece.count)


cdef void map_piece(const void* job, idx number, int worker) noexcept nogil:
    cdef const Passes* p = <const Passes*>job
    if not p.mapped.x:
        return
    cdef Piece piece = piece_of(p, &p.mapped, number)
    if not p.by_columns:
        p.kernels.map_planes(&piece.patch, p.table + piece.first, p.pitch, piece.count, p.plane)
        return
    cdef int rows = <int>COEFFICIENTS if p.mapped.g else <int>G_CENTRE
    cdef const real* table = table_by_column(p, &piece, rows, worker)
    cdef idx pitch = p.pitch if columns_are_channels(p) else p.room_pitch
    cdef Patch rest = rest_of(&piece)
    p.kernels.map_columns(&piece.patch, table, pitch)
    p.kernels.map_columns(&rest, table, pitch)


cdef bint settle(const Passes* p, idx group, int attempt) noexcept nogil:
    """Adds a group's parts to its first, and concludes unless it has to be measured again."""
    cdef idx first = group * p.group_size, stop = min(first + p.group_size, p.channels), row, c
    if p.settled[group]:
        return True
    if p.measured.x:
        for row in range(2, 2 * p.parts):
            for c in range(first, stop):
                p.totals[row % 2 * p.pitch + c] += p.totals[row * p.pitch + c]
        if p.review and attempt + 1 < MOST_ATTEMPTS and not p.review(p, first, stop):
            return False
    p.conclude(p, first, stop)
    p.settled[group] = True
    return True


cdef void whole_group(const void* job, idx group, int worker) noexcept nogil:
    cdef const Passes* p = <const Passes*>job
    cdef int attempt
    for attempt in range(MOST_ATTEMPTS):
        if p.measured.x:
            measure_piece(p, group, worker)
        if settle(p, group, attempt):
            break
    map_piece(p, group, worker)


cdef int prepare(State* state, Passes* p) noexcept nogil:
    """Returns the number of threads. The centres start at 0."""
    divide(p)
    cdef double cycles = p.channels * (p.batch * p.plane + 32.0) * sizeof(real) / 16
    cdef int threads = threads_for(state, cycles * (1 + (p.measured.x != NULL)))
    p.kernels = normalization_kernels(state.isa)
    p.pitch = round_up(p.channels, 16) + 16
    p.room_pitch = round_up(p.fold * p.group_size * p.plane, 16) if p.by_columns else 0
    p.table = <real*>scratch(state, COEFFICIENTS * p.pitch, sizeof(real))
    p.totals = <double*>scratch(state, 2 * p.parts * p.pitch, sizeof(double))
    p.room = <double*>scratch(state, threads * (2 + COEFFICIENTS) * p.room_pitch, sizeof(double))
    p.settled = <char*>scratch(state, p.groups, 1)
    if not state.status:
        memset(p.table, 0, p.channels * sizeof(real))
    return threads


cdef void run_passes(const Passes* p, int threads) noexcept nogil:
    cdef idx group, unsettled
    cdef int attempt
    memset(p.settled, 0, p.groups)
    if p.parts == 1:
        for_each_watched(whole_group, p, p.groups, threads)
        return
    for attempt in range(MOST_ATTEMPTS):
        if p.measured.x:
            for_each_watched(measure_piece, p, p.groups * p.parts, threads)
        unsettled = 0
        for group in range(p.groups):
            unsettled += not settle(p, group, attempt)
        if not unsettled:
            break
    for_each_watched(map_piece, p, p.groups * p.parts, threads)
