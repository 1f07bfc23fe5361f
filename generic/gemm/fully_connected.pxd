"""The fully connected engine: output = epilogue(input @ weight.T), with a row for each sample.

The weight is (outputs, inputs) and contiguous. The rows of the input and of the output may have
gaps between them. Each pass is one matrix product c = a b, and a thread takes a block of c. No sum
depends on the blocks, so they follow the thread count. The algorithms differ in how b is read:

    dots        Few samples, forward. Dot products along the rows of the input and of the weight.
    streamed    Few samples, input gradient. The GEMM reads the weight unpacked, some rows at once.
    gemm        A thread packs its columns of b, one block of depth at a time.
    transposed  As gemm, but output.T = weight @ input.T, so that a smaller input is what is packed.
    prepacked   A constant weight is packed once, for all its plans.

kept_products.pxi gives Python the same plans for stacks of matrices, such as those of attention.
"""

from .common cimport Report, State, Workspace, accreal, idx, real
from .gemm cimport Epilogue, GemmKernels
from .reorder cimport ReorderKernels
from .summation cimport SumKernels


cdef enum FcPass:
    FC_OUTPUT
    FC_INPUT_GRADIENT
    FC_PARAMETER_GRADIENTS


cdef enum FcAlgorithm:
    FC_DOTS, FC_STREAMED, FC_GEMM, FC_TRANSPOSED, FC_PREPACKED


# The weight and the epilogue's arrays stay the caller's, and must outlive the layer.
cdef struct FullyConnected:
    const GemmKernels* gemm
    const ReorderKernels* reorder
    const SumKernels* summation
    idx inputs, outputs
    const real* weight
    const real* packed  # the panels of a constant weight, or NULL
    Epilogue epilogue


cdef struct FcPlan:
    const FullyConnected* layer
    FcPass kind
    FcAlgorithm algorithm
    idx input_row, output_row
    idx products, rows, columns, depth  # how many products there are, and their shape
    idx mc, nc, kc  # the rows and columns of a piece, and the depth of one call of the GEMM
    bint packs_a
    bint buffered  # whether a piece is summed in the workspace, and then copied to c
    int threads
    Workspace workspace
    idx packed_a, packed_b, sums, totals, bias_totals  # offsets in a worker's own block


# A pass ignores the arrays that it has no use for. `input` and `output` may stand for gradients.
cdef struct FcArrays:
    real* input
    real* output
    const real* residual  # lies as the output does, or is NULL
    real* grad_weight  # These two gain `scale` times their gradients. grad_bias may be NULL.
    real* grad_bias
    accreal scale


cdef FullyConnected create_fully_connected(
    State* state, idx inputs, idx outputs, const real* weight, Epilogue epilogue
) noexcept nogil

cdef void reshape_fully_connected(
    State* state, FcPlan* plan, const FullyConnected* layer, FcPass kind, idx batch, idx input_row,
    idx output_row,
) noexcept nogil

cdef void run_fully_connected(
    const FcPlan* plan, const FcArrays* arrays, char* workspace, Report* report
) noexcept nogil
