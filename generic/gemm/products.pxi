"""Divides matrix products among the threads, and runs them by any of the .pxd's algorithms."""

from libc.string cimport memset

from .common cimport (
    Report, State, WorkerMemory, ceil_div, for_each, idx, real, reserve_own, round_up, threads_for,
    worker_memory,
)
from .fully_connected cimport (
    FC_DOTS, FC_GEMM, FC_PARAMETER_GRADIENTS, FC_PREPACKED, FC_STREAMED, FC_TRANSPOSED, FcArrays,
    FcPlan, FullyConnected,
)
from .gemm cimport (
    GEMM_KC, LINE, Dots, Epilogue, Gemm, GemmKernels, epilogue_from, even_share, odd_lines,
    plain_gemm, read_panels,
)
from .reorder cimport View, whole
from .summation cimport CARRY_PERIOD, carry, settle


cdef enum:
    FEW_SAMPLES = 15  # Up to this many cannot repay the packing of an operand.
    DOT_COLUMNS = 16  # of one piece
    DOT_DEPTH = 2048  # A longer dot product would drift,
    DEEPEST_DOTS = 512 * DOT_DEPTH  # and so would the sum of more of them.
    STREAMS = 8  # The CPU prefetches this many rows of the weight side by side.
    MC = 384  # The most rows of a piece, among which the packing of b is shared.
    NC = 16 * LINE  # The most columns of a piece. A packed block of b then takes 256 KB of L2.
    WIDE_NC = 4 * NC  # The same for a shallow or a streamed b, where long rows load faster.
    NARROW_NC = 4 * LINE  # The same where each panel is read once, and so in long runs.
    MOST_STACK_AXES = 8


cdef const char* ALGORITHM_NAMES[5]
ALGORITHM_NAMES[:] = [b"dots", b"streamed", b"gemm", b"transposed", b"prepacked"]


# Element (i, j) is data[i * row + j * column], and one of the two steps is 1.
cdef struct FcMatrix:
    real* data
    idx row, column


# An axis along which the products of a stack lie, and each array's step along it.
cdef struct StackAxis:
    idx length, a, b, c, residual


cdef struct FcJob:
    const FcPlan* plan
    const FcArrays* arrays  # Only the parameters' gradients use it.
    FcMatrix a, b, c  # of the first product
    Epilogue epilogue
    const StackAxis* stack  # from the innermost axis outwards, or NULL for a single product
    char* workspace


cdef inline FcMatrix flipped(FcMatrix matrix) noexcept nogil:
    return FcMatrix(data=matrix.data, row=matrix.column, column=matrix.row)


cdef inline FcMatrix corner(FcMatrix matrix, idx row, idx column) noexcept nogil:
    matrix.data += row * matrix.row + column * matrix.column
    return matrix


cdef void copy_matrix(
    const FullyConnected* layer, real* to, idx to_row, FcMatrix source, idx rows, idx columns
) noexcept nogil:
    cdef View view = whole(rows, columns)
    view.row_step = source.row
    if source.column == 1:
        layer.reorder.gather(to, 0, to_row, source.data, 0, 1, &view)
    else:
        layer.reorder.transpose(to, to_row, source.data, source.column, columns, rows, NULL)


cdef void pack_panels(
    const FullyConnected* layer, real* to, FcMatrix b, idx depth, idx columns
) noexcept nogil:
    cdef idx panel, nr = layer.gemm.nr
    for panel in range(ceil_div(columns, nr)):
        copy_matrix(layer, to + panel * depth * nr, nr, corner(b, 0, panel * nr), depth,
                    min(nr, columns - panel * nr))


cdef void divide_product(FcPlan* plan) noexcept nogil:
    """Cuts c into equal pieces that fit the cache, until every thread has the same number."""
    cdef const GemmKernels* gemm = plan.layer.gemm
    if plan.threads == 1 and plan.rows <= MC and plan.columns <= plan.nc:
        plan.nc = round_up(plan.columns, gemm.nr)
        return
    cdef idx down = ceil_div(plan.rows, MC), across = ceil_div(plan.columns, plan.nc)
    # Each cut across the rows reads or packs b once more, and each across the columns rereads a.
    cdef idx cost_of_b = 1 if plan.algorithm == FC_PREPACKED else 2
    while (plan.products * down * across % plan.threads
           and plan.products * down * across < 4 * plan.threads):
        if plan.algorithm != FC_STREAMED and plan.rows * across > cost_of_b * plan.columns * down:
            down += 1
        else:
            across += 1
    plan.mc = round_up(ceil_div(plan.rows, down), gemm.mr)
    plan.nc = round_up(ceil_div(plan.columns, across), gemm.nr)


cdef inline idx carry_depth(const FcPlan* plan) noexcept nogil:
    """After so many terms, a sum in c moves to its total in double."""
    return CARRY_PERIOD * (<idx>STREAMS if plan.algorithm == FC_STREAMED else <idx>GEMM_KC)


cdef inline idx own_buffer(FcPlan* plan, idx count, idx itemsize=sizeof(real)) noexcept nogil:
    return reserve_own(&plan.workspace, plan.threads, count, itemsize)


cdef void reserve_buffers(FcPlan* plan) noexcept nogil:
    cdef bint gradient = plan.kind == FC_PARAMETER_GRADIENTS
    cdef bint packs = plan.algorithm in (FC_GEMM, FC_TRANSPOSED)
    plan.packed_a = own_buffer(plan, plan.packs_a * plan.mc * odd_lines(plan.kc))
    plan.packed_b = own_buffer(plan, packs * plan.kc * plan.nc)
    plan.sums = own_buffer(plan, plan.buffered * plan.mc * odd_lines(plan.nc))
    plan.totals = own_buffer(plan, (plan.depth > carry_depth(plan)) * plan.mc * plan.nc,
                             sizeof(double))
    plan.bias_totals = own_buffer(plan, gradient * plan.mc, sizeof(double))


cdef void plan_products(const State* state, FcPlan* plan) noexcept nogil:
    """Completes a plan that has its layer, kind, algorithm, shape and `packs_a`."""
    # An element takes about 0.3 cycles to move, and a vector of multiplications 0.6.
    cdef double area = <double>plan.rows * plan.columns
    cdef double moved = area + <double>plan.depth * (plan.rows + plan.columns)
    cdef double cycles = 0.3 * moved + 0.6 * area * plan.depth / plan.layer.gemm.lanes
    plan.threads, plan.workspace.bytes = threads_for(state, cycles * plan.products), 0
    plan.mc, plan.nc, plan.kc = max(plan.rows, 1), DOT_COLUMNS, DOT_DEPTH
    if plan.algorithm == FC_DOTS or not (plan.rows and plan.columns and plan.depth):
        return
    plan.kc = even_share(plan.depth, GEMM_KC)
    plan.nc = NC if plan.kc > GEMM_KC // 4 and plan.algorithm != FC_STREAMED else WIDE_NC
    if plan.algorithm == FC_PREPACKED:  # L2 holds the next block too, which is being prefetched.
        plan.nc = NARROW_NC if plan.rows <= plan.layer.gemm.mr else plan.nc // 2
    # A streamed product updates c after every few steps of depth. A buffer of the worker's own
    # spares it conflict misses, and false sharing with other threads.
    plan.buffered = plan.algorithm == FC_TRANSPOSED or (
        plan.algorithm == FC_STREAMED and plan.depth > 8 * STREAMS
    )
    divide_product(plan)
    reserve_buffers(plan)


cdef void dot_piece(
    const FcJob* job, idx column, idx columns, real* c, const Epilogue* epilogue
) noexcept nogil:
    cdef const FcPlan* plan = job.plan
    cdef idx i, k = 0
    cdef idx b_rows[DOT_COLUMNS]
    cdef Dots dots = Dots(rows=plan.rows, columns=columns, lines=1, length=0, a=NULL, b=NULL,
                          a_row=job.a.row, a_line=0, b_line=0, b_rows=&b_rows[0], c=c,
                          c_row=job.c.row)
    for i in range(columns):
        b_rows[i] = (column + i) * job.b.column
    for i in range(plan.rows):
        memset(c + i * job.c.row, 0, columns * sizeof(real))
    while k < plan.depth:
        dots.a, dots.b, dots.length = job.a.data + k, job.b.data + k, min(plan.kc, plan.depth - k)
        plan.layer.gemm.dots(&dots)
        k += plan.kc
    plan.layer.gemm.activate(c, job.c.row, plan.rows, columns, epilogue)


cdef void multiply_block(
    const FcJob* job, Gemm* gemm, idx row, idx column, idx columns, idx k, char* own
) noexcept nogil:
    """Multiplies the block of depth that starts at k, after packing the operands that need it."""
    cdef const FcPlan* plan = job.plan
    cdef const FullyConnected* layer = plan.layer
    cdef FcMatrix a = corner(job.a, row, k), b = corner(job.b, k, column)
    gemm.a, gemm.a_row = a.data, a.row
    if plan.packs_a:
        gemm.a, gemm.a_row = <real*>(own + plan.packed_a), odd_lines(plan.kc)
        copy_matrix(layer, <real*>gemm.a, gemm.a_row, a, gemm.rows, gemm.depth)
        if plan.kind == FC_PARAMETER_GRADIENTS and job.arrays.grad_bias and column == 0:
            layer.summation.sum_rows(<double*>(own + plan.bias_totals), gemm.a, gemm.a_row,
                                     gemm.rows, gemm.depth)
    if plan.algorithm == FC_STREAMED:
        gemm.b, gemm.b_step, gemm.kc = b.data, b.row, STREAMS
    elif plan.algorithm == FC_PREPACKED:
        read_panels(layer.gemm, gemm, layer.packed + column * plan.depth + k * layer.gemm.nr)
        gemm.b_panel, gemm.b_is_distant, gemm.next_b = plan.depth * layer.gemm.nr, True, NULL
        if k + gemm.depth < plan.depth:
            gemm.next_b = gemm.b + gemm.depth * layer.gemm.nr
        elif column + columns < plan.columns:
            gemm.next_b = layer.packed + (column + columns) * plan.depth
    elif columns < layer.gemm.nr:  # A panel with gaps would crowd into a few of the cache's sets.
        gemm.b, gemm.b_step = <real*>(own + plan.packed_b), gemm.vectors * layer.gemm.lanes
        copy_matrix(layer, <real*>gemm.b, gemm.b_step, b, gemm.depth, columns)
    else:
        pack_panels(layer, <real*>(own + plan.packed_b), b, gemm.depth, columns)
        read_panels(layer.gemm, gemm, <real*>(own + plan.packed_b))
    layer.gemm.multiply(gemm)


cdef FcJob job_of_product(const FcJob* first, idx product) noexcept nogil:
    cdef FcJob job = first[0]
    cdef idx index
    while product:
        product, index = product // job.stack.length, product % job.stack.length
        job.a.data += index * job.stack.a
        job.b.data += index * job.stack.b
        job.c.data += index * job.stack.c
        if job.epilogue.residual:
            job.epilogue.residual += index * job.stack.residual
        job.stack += 1
    return job


cdef inline idx pieces_of_product(const FcPlan* plan) noexcept nogil:
    return ceil_div(plan.rows, plan.mc) * ceil_div(plan.columns, plan.nc)


cdef void multiply_piece(const void* context, idx piece, int worker) noexcept nogil:
    """Computes one block of c."""
    cdef const FcPlan* plan = (<const FcJob*>context).plan
    cdef const GemmKernels* kernels = plan.layer.gemm
    cdef idx across = ceil_div(plan.columns, plan.nc), pieces = pieces_of_product(plan)
    cdef FcJob job = job_of_product(<const FcJob*>context, piece // pieces)
    piece %= pieces
    cdef idx row = piece // across * plan.mc, column = piece % across * plan.nc
    cdef idx rows = min(plan.mc, plan.rows - row), columns = min(plan.nc, plan.columns - column)
    cdef FcMatrix c = corner(job.c, row, column)
    cdef idx sample = row, channel = column
    if plan.algorithm == FC_TRANSPOSED:
        sample, channel = column, row
    cdef Epilogue epilogue = epilogue_from(job.epilogue, channel,
                                           sample * job.epilogue.residual_row + channel)
    if plan.algorithm == FC_DOTS:
        dot_piece(&job, column, columns, c.data, &epilogue)
        return

    cdef WorkerMemory memory = worker_memory(&plan.workspace, job.workspace)
    cdef char* own = memory.first + worker * memory.step
    cdef double* totals = <double*>(own + plan.totals)
    cdef double* bias_totals = <double*>(own + plan.bias_totals)
    cdef bint gradient = plan.kind == FC_PARAMETER_GRADIENTS
    cdef Gemm gemm = plain_gemm(kernels, rows, ceil_div(columns, kernels.lanes), 0)
    gemm.missing, gemm.c, gemm.c_row = gemm.vectors * kernels.lanes - columns, c.data, c.row
    if plan.buffered:
        gemm.c, gemm.c_row = <real*>(own + plan.sums), odd_lines(plan.nc)
    if gradient:
        gemm.scale = <real>job.arrays.scale
        memset(bias_totals, 0, rows * sizeof(double))

    # A long sum moves to `totals` now and then, and comes back before the last block of depth.
    cdef idx i, k = 0, carried = 0
    while k < plan.depth:
        gemm.depth, gemm.accumulate = min(plan.kc, plan.depth - k), gradient or k > 0
        if k + gemm.depth == plan.depth:
            for i in range(rows if carried else 0):
                settle(gemm.c + i * gemm.c_row, totals + i * columns, columns)
            if not plan.buffered:
                gemm.epilogue = epilogue
        elif k >= carried + carry_depth(plan):
            for i in range(rows):
                carry(totals + i * columns, gemm.c + i * gemm.c_row, columns, not carried)
            carried = k
        multiply_block(&job, &gemm, row, column, columns, k, own)
        k += gemm.depth

    if plan.algorithm == FC_TRANSPOSED:
        copy_matrix(plan.layer, c.data, c.column, FcMatrix(gemm.c, 1, gemm.c_row), columns, rows)
        kernels.activate(c.data, c.column, columns, rows, &epilogue)
    elif plan.buffered:
        copy_matrix(plan.layer, c.data, c.row, FcMatrix(gemm.c, gemm.c_row, 1), rows, columns)
        kernels.activate(c.data, c.row, rows, columns, &epilogue)
    for i in range(rows if gradient and job.arrays.grad_bias and column == 0 else 0):
        job.arrays.grad_bias[row + i] += <real>(job.arrays.scale * bias_totals[i])


cdef void run_products(const FcJob* job, Report* report) noexcept nogil:
    cdef const FcPlan* plan = job.plan
    report[0] = Report(algorithm=ALGORITHM_NAMES[<int>plan.algorithm], fell_back=False)
    if plan.depth:
        for_each(multiply_piece, job, plan.products * pieces_of_product(plan), plan.threads)
