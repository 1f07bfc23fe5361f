"""Plans and runs the products of a fully connected layer. The .pxd describes the algorithms."""

from libc.string cimport memset

from .common cimport (
    Report, State, Workspace, ceil_div, for_each, idx, real, reserve, round_up, scratch,
    threads_for, times,
)
from .gemm cimport (
    GEMM_KC, LINE, NO_EPILOGUE, Dots, Epilogue, Gemm, GemmKernels, epilogue_from, even_share,
    gemm_kernels, odd_lines, plain_gemm, read_panels,
)
from .reorder cimport View, reorder_kernels, whole
from .summation cimport CARRY_PERIOD, carry, settle, sum_kernels

include "kept_layer.pxi"


cdef enum:
    FEW_SAMPLES = 15  # Up to this many cannot repay the packing of an operand,
    FEW_KEPT_SAMPLES = 3  # and up to this many gain nothing from a packed weight.
    DOT_COLUMNS = 16  # of one piece
    DOT_DEPTH = 2048  # A longer dot product would drift,
    DEEPEST_DOTS = 512 * DOT_DEPTH  # and so would the sum of more of them.
    STREAMS = 8  # The CPU prefetches this many rows of the weight side by side.
    MC = 384  # The most rows of a piece, among which the packing of b is shared.
    NC = 16 * LINE  # The most columns of a piece. A packed block of b then takes 256 KB of L2.
    WIDE_NC = 4 * NC  # The same for a shallow or a streamed b, where long rows load faster.


cdef const char* ALGORITHM_NAMES[5]
ALGORITHM_NAMES[:] = [b"dots", b"streamed", b"gemm", b"transposed", b"prepacked"]


# Element (i, j) is data[i * row + j * column], and one of the two steps is 1.
cdef struct FcMatrix:
    real* data
    idx row, column


cdef struct FcJob:
    const FcPlan* plan
    const FcArrays* arrays
    FcMatrix a, b, c
    Epilogue epilogue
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


cdef void pack_weight_panel(const void* context, idx panel, int worker) noexcept nogil:
    cdef const FullyConnected* layer = <const FullyConnected*>context
    cdef idx nr = layer.gemm.nr, first = panel * nr * layer.inputs
    pack_panels(layer, layer.packed + first, FcMatrix(<real*>layer.weight + first, 1, layer.inputs),
                layer.inputs, min(nr, layer.outputs - panel * nr))


cdef FullyConnected create_fully_connected(
    State* state, idx inputs, idx outputs, const real* weight, Epilogue epilogue
) noexcept nogil:
    return FullyConnected(
        owner=state, gemm=gemm_kernels(state.isa), reorder=reorder_kernels(state.isa),
        summation=sum_kernels(state.isa), inputs=inputs, outputs=outputs, weight=weight,
        packed=NULL, epilogue=epilogue,
    )


cdef FcAlgorithm choose_algorithm(
    const FullyConnected* layer, FcPass kind, idx batch
) noexcept nogil:
    cdef bint kept = layer.owner.lasting
    if kind != FC_OUTPUT:
        return FC_STREAMED if kind == FC_INPUT_GRADIENT and batch <= FEW_SAMPLES else FC_GEMM
    if batch <= (FEW_KEPT_SAMPLES if kept else FEW_SAMPLES) and layer.inputs <= DEEPEST_DOTS:
        return FC_DOTS
    return FC_PREPACKED if kept else FC_TRANSPOSED if batch < min(layer.outputs, MC) else FC_GEMM


cdef void divide_product(FcPlan* plan) noexcept nogil:
    """Cuts c into equal pieces that fit the cache, until every thread has the same number."""
    cdef const GemmKernels* gemm = plan.layer.gemm
    if plan.threads == 1 and plan.rows <= MC and plan.columns <= plan.nc:
        plan.nc = round_up(plan.columns, gemm.nr)
        return
    cdef idx down = ceil_div(plan.rows, MC), across = ceil_div(plan.columns, plan.nc)
    while down * across % plan.threads and down * across < 4 * plan.threads:
        # Each cut across the rows packs b once more, and each cut across the columns rereads a.
        if plan.algorithm != FC_STREAMED and plan.rows * across > 2 * plan.columns * down:
            down += 1
        else:
            across += 1
    plan.mc = round_up(ceil_div(plan.rows, down), gemm.mr)
    plan.nc = round_up(ceil_div(plan.columns, across), gemm.nr)


cdef inline idx carry_depth(const FcPlan* plan) noexcept nogil:
    """After so many terms, a sum in c moves to its total in double."""
    return CARRY_PERIOD * (<idx>STREAMS if plan.algorithm == FC_STREAMED else <idx>GEMM_KC)


cdef void reserve_buffers(FcPlan* plan) noexcept nogil:
    """Lays out the first worker's share of the workspace. Those of the others follow it."""
    cdef Workspace* workspace = &plan.workspace
    cdef bint gradient = plan.kind == FC_PARAMETER_GRADIENTS
    cdef bint packs = plan.algorithm in (FC_GEMM, FC_TRANSPOSED)
    plan.packed_a = reserve(workspace, gradient * plan.mc * odd_lines(plan.kc), sizeof(real))
    plan.packed_b = reserve(workspace, packs * plan.kc * plan.nc, sizeof(real))
    plan.sums = reserve(workspace, plan.buffered * plan.mc * odd_lines(plan.nc), sizeof(real))
    plan.totals = reserve(workspace, (plan.depth > carry_depth(plan)) * plan.mc * plan.nc,
                          sizeof(double))
    plan.bias_totals = reserve(workspace, gradient * plan.mc, sizeof(double))
    plan.share = workspace.bytes
    reserve(workspace, plan.threads - 1, plan.share)


cdef void reshape_fully_connected(
    State* state, FcPlan* plan, FullyConnected* layer, FcPass kind, idx batch, idx input_row,
    idx output_row,
) noexcept nogil:
    cdef idx lanes = layer.gemm.lanes, nr = layer.gemm.nr
    plan.layer, plan.kind, plan.algorithm = layer, kind, choose_algorithm(layer, kind, batch)
    plan.input_row, plan.output_row, plan.workspace.bytes = input_row, output_row, 0
    plan.rows, plan.columns, plan.depth = batch, layer.outputs, layer.inputs
    if plan.algorithm == FC_TRANSPOSED:
        plan.rows, plan.columns = layer.outputs, batch
    elif kind == FC_INPUT_GRADIENT:
        plan.columns, plan.depth = layer.inputs, layer.outputs
    elif kind == FC_PARAMETER_GRADIENTS:
        plan.rows, plan.columns, plan.depth = layer.outputs, layer.inputs, batch

    # An element takes about 0.3 cycles to move, and a vector of multiplications 0.6.
    cdef double weights = <double>layer.inputs * layer.outputs
    cdef double moved = weights + <double>batch * (layer.inputs + layer.outputs)
    plan.threads = threads_for(state, 0.3 * moved + 0.6 * weights * batch / lanes)
    plan.mc, plan.nc, plan.kc = max(plan.rows, 1), DOT_COLUMNS, DOT_DEPTH
    if plan.algorithm == FC_DOTS or not batch or state.status:
        return
    plan.kc = even_share(plan.depth, GEMM_KC)
    plan.nc = NC if plan.kc > GEMM_KC // 4 and plan.algorithm != FC_STREAMED else WIDE_NC
    # A streamed product updates c after every few steps of depth. A buffer of the worker's own
    # spares it conflict misses, and false sharing with other threads.
    plan.buffered = plan.algorithm == FC_TRANSPOSED or (
        plan.algorithm == FC_STREAMED and plan.depth > 8 * STREAMS
    )
    divide_product(plan)
    reserve_buffers(plan)
    if plan.algorithm == FC_PREPACKED and not layer.packed:
        layer.packed = <real*>scratch(layer.owner, times(round_up(layer.outputs, nr), layer.inputs),
                                      sizeof(real))
        if layer.packed:
            for_each(pack_weight_panel, layer, ceil_div(layer.outputs, nr), plan.threads)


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
    if plan.kind == FC_PARAMETER_GRADIENTS:
        gemm.a, gemm.a_row = <real*>(own + plan.packed_a), odd_lines(plan.kc)
        copy_matrix(layer, <real*>gemm.a, gemm.a_row, a, gemm.rows, gemm.depth)
        if job.arrays.grad_bias and column == 0:
            layer.summation.sum_rows(<double*>(own + plan.bias_totals), gemm.a, gemm.a_row,
                                     gemm.rows, gemm.depth)
    if plan.algorithm == FC_STREAMED:
        gemm.b, gemm.b_step, gemm.kc = b.data, b.row, STREAMS
    elif plan.algorithm == FC_PREPACKED:
        read_panels(layer.gemm, gemm, layer.packed + column * plan.depth + k * layer.gemm.nr)
        gemm.b_panel = plan.depth * layer.gemm.nr
    elif columns < layer.gemm.nr:  # A panel with gaps would crowd into a few of the cache's sets.
        gemm.b, gemm.b_step = <real*>(own + plan.packed_b), gemm.vectors * layer.gemm.lanes
        copy_matrix(layer, <real*>gemm.b, gemm.b_step, b, gemm.depth, columns)
    else:
        pack_panels(layer, <real*>(own + plan.packed_b), b, gemm.depth, columns)
        read_panels(layer.gemm, gemm, <real*>(own + plan.packed_b))
    layer.gemm.multiply(gemm)


cdef void multiply_piece(const void* context, idx piece, int worker) noexcept nogil:
    """Computes one block of c."""
    cdef const FcJob* job = <const FcJob*>context
    cdef const FcPlan* plan = job.plan
    cdef const GemmKernels* kernels = plan.layer.gemm
    cdef idx across = ceil_div(plan.columns, plan.nc)
    cdef idx row = piece // across * plan.mc, column = piece % across * plan.nc
    cdef idx rows = min(plan.mc, plan.rows - row), columns = min(plan.nc, plan.columns - column)
    cdef FcMatrix c = corner(job.c, row, column)
    cdef Epilogue epilogue = epilogue_from(
        job.epilogue, row if plan.algorithm == FC_TRANSPOSED else column, c.data - job.c.data
    )
    if plan.algorithm == FC_DOTS:
        dot_piece(job, column, columns, c.data, &epilogue)
        return

    cdef char* own = job.workspace + worker * plan.share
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
        multiply_block(job, &gemm, row, column, columns, k, own)
        k += gemm.depth

    if plan.algorithm == FC_TRANSPOSED:
        copy_matrix(plan.layer, c.data, c.column, FcMatrix(gemm.c, 1, gemm.c_row), columns, rows)
        kernels.activate(c.data, c.column, columns, rows, &epilogue)
    elif plan.buffered:
        copy_matrix(plan.layer, c.data, c.row, FcMatrix(gemm.c, gemm.c_row, 1), rows, columns)
    for i in range(rows if gradient and job.arrays.grad_bias and column == 0 else 0):
        job.arrays.grad_bias[row + i] += <real>(job.arrays.scale * bias_totals[i])


cdef void run_fully_connected(
    const FcPlan* plan, const FcArrays* arrays, char* workspace, Report* report
) noexcept nogil:
    cdef const FullyConnected* layer = plan.layer
    cdef FcMatrix x = FcMatrix(arrays.input, plan.input_row, 1)
    cdef FcMatrix y = FcMatrix(arrays.output, plan.output_row, 1)
    cdef FcMatrix weight = FcMatrix(<real*>layer.weight, layer.inputs, 1)
    cdef FcJob job = FcJob(plan=plan, arrays=arrays, a=y, b=weight, c=x, epilogue=NO_EPILOGUE,
                           workspace=workspace)
    if plan.kind == FC_PARAMETER_GRADIENTS:
        job.a, job.b, job.c = flipped(y), x, FcMatrix(arrays.grad_weight, layer.inputs, 1)
    elif plan.kind == FC_OUTPUT:
        job.a, job.b, job.c, job.epilogue = x, flipped(weight), y, layer.epilogue
        job.epilogue.by_column = True
        job.epilogue.residual, job.epilogue.residual_row = arrays.residual, plan.output_row
    if plan.algorithm == FC_TRANSPOSED:
        job.a, job.b, job.c = weight, flipped(x), flipped(y)
    report[0] = Report(algorithm=ALGORITHM_NAMES[<int>plan.algorithm], fell_back=False)
    cdef idx pieces = ceil_div(plan.rows, plan.mc) * ceil_div(plan.columns, plan.nc)
    if plan.depth:
        for_each(multiply_piece, &job, pieces, plan.threads)
