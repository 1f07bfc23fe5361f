"""The loop that every criterion shares, and the shapes of those that take classes."""

cdef extern from "losses.h" nogil:
    ctypedef enum Loss:
        ABS_LOSS, BCE_LOSS, KL_LOSS, L1_LOSS, MARGIN_LOSS, MSE_LOSS, SMOOTH_L1_LOSS
        SOFT_MARGIN_LOSS

    ctypedef struct Operands:
        const real* x
        const real* target
        const real* weights
        real* gradient
        real margin, scale

    ctypedef struct Hinges:
        const real* x
        const real* listed
        idx length, skipped
        real label, margin
        bint squared

    ctypedef struct LossKernels:
        double (*sum[8])(const Operands* operands, idx first, idx stop) noexcept nogil
        void (*differentiate[8])(const Operands* operands, idx first, idx stop) noexcept nogil
        double sum_hinges(const Hinges* hinges) nogil
        double differentiate_hinges(const Hinges* hinges, real* gradient, bint add,
                                    real scale) nogil

    const LossKernels* loss_kernels(int isa)


cdef enum:
    BLOCK_CYCLES = 8192
    MOST_PIECES = 128


cdef struct Totals:
    double loss
    double weight


# Works on items [first, stop), and returns their totals. A gradient has none.
ctypedef Totals (*Block)(const void* job, idx first, idx stop, int worker) noexcept nogil


cdef struct Sweep:
    Block block
    const void* job
    idx count, block_size, piece_size
    Totals* totals  # by piece


cdef inline void add_totals(Totals* totals, Totals more) noexcept nogil:
    totals.loss += more.loss
    totals.weight += more.weight


cdef void sweep_piece(const void* job, idx piece, int worker) noexcept nogil:
    cdef const Sweep* s = <const Sweep*>job
    cdef idx first = piece * s.piece_size, stop = min(first + s.piece_size, s.count)
    cdef Totals totals = Totals(0, 0)
    while first < stop:
        add_totals(&totals, s.block(s.job, first, min(first + s.block_size, stop), worker))
        first += s.block_size
    s.totals[piece] = totals


cdef Totals sweep(
    const State* state, Block block, const void* job, idx count, double cycles
) noexcept nogil:
    """Covers `count` items of about so many cycles each, in an order that threads do not change."""
    if count * cycles <= BLOCK_CYCLES:
        return block(job, 0, count, 0)
    cdef Totals by_piece[MOST_PIECES]
    cdef Totals totals = Totals(0, 0)
    cdef idx size = <idx>(<int>BLOCK_CYCLES / cycles), piece
    size = round_up(size, 64) if size > 64 else max(size, 1)
    cdef Sweep s = Sweep(block=block, job=job, count=count, block_size=size,
                         piece_size=round_up(ceil_div(count, MOST_PIECES), size),
                         totals=&by_piece[0])
    cdef idx pieces = ceil_div(count, s.piece_size)
    for_each(sweep_piece, &s, pieces, threads_for(state, count * cycles))
    for piece in range(pieces):
        add_totals(&totals, by_piece[piece])
    return totals


cdef inline double divisor(bint sizeAverage, double count) noexcept nogil:
    return count if sizeAverage and count else 1


# Scores of shape (batch, classes, plane), and the samples' targets.
cdef struct Scores:
    const real* x
    const idx* target
    const real* weights  # by class; may be NULL
    real* gradient  # NULL in the forward pass
    idx batch, classes, plane
    double scale


cdef Scores read_scores(
    State* state, const Tensor* input, const Tensor* target, const Tensor* weights, bint spatial
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2 if spatial else 0)
    if spatial and not x.batched:
        refuse_shape(state, input, "(N, C, H, W)")
    expect_shape(state, weights, dims(x.planes))
    return Scores(x=reals(input), target=<const idx*>target.data, weights=reals(weights),
                  gradient=NULL, batch=x.batch, classes=x.planes, plane=x.volume, scale=1)
