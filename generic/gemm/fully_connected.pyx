"""States each pass of a fully connected layer as a matrix product."""

from .common cimport Report, State, idx, real
from .gemm cimport NO_EPILOGUE, Epilogue, gemm_kernels
from .reorder cimport reorder_kernels
from .summation cimport sum_kernels

include "kept_products.pxi"
include "products.pxi"


cdef FullyConnected create_fully_connected(
    State* state, idx inputs, idx outputs, const real* weight, Epilogue epilogue
) noexcept nogil:
    return FullyConnected(
        gemm=gemm_kernels(state.isa), reorder=reorder_kernels(state.isa),
        summation=sum_kernels(state.isa), inputs=inputs, outputs=outputs, weight=weight,
        packed=NULL, epilogue=epilogue,
    )


cdef FcAlgorithm choose_algorithm(
    const FullyConnected* layer, FcPass kind, idx batch
) noexcept nogil:
    if kind != FC_OUTPUT:
        return FC_STREAMED if kind == FC_INPUT_GRADIENT and batch <= FEW_SAMPLES else FC_GEMM
    if batch <= FEW_SAMPLES and layer.inputs <= DEEPEST_DOTS:
        return FC_DOTS
    return FC_TRANSPOSED if batch < min(layer.outputs, MC) else FC_GEMM


cdef void reshape_fully_connected(
    State* state, FcPlan* plan, const FullyConnected* layer, FcPass kind, idx batch, idx input_row,
    idx output_row,
) noexcept nogil:
    plan.layer, plan.kind, plan.algorithm = layer, kind, choose_algorithm(layer, kind, batch)
    plan.input_row, plan.output_row = input_row, output_row
    plan.products, plan.packs_a = 1, kind == FC_PARAMETER_GRADIENTS
    plan.rows, plan.columns, plan.depth = batch, layer.outputs, layer.inputs
    if plan.algorithm == FC_TRANSPOSED:
        plan.rows, plan.columns = layer.outputs, batch
    elif kind == FC_INPUT_GRADIENT:
        plan.columns, plan.depth = layer.inputs, layer.outputs
    elif kind == FC_PARAMETER_GRADIENTS:
        plan.rows, plan.columns, plan.depth = layer.outputs, layer.inputs, batch
    plan_products(state, plan)


cdef void run_fully_connected(
    const FcPlan* plan, const FcArrays* arrays, char* workspace, Report* report
) noexcept nogil:
    cdef const FullyConnected* layer = plan.layer
    cdef FcMatrix x = FcMatrix(arrays.input, plan.input_row, 1)
    cdef FcMatrix y = FcMatrix(arrays.output, plan.output_row, 1)
    cdef FcMatrix weight = FcMatrix(<real*>layer.weight, layer.inputs, 1)
    cdef FcJob job = FcJob(plan=plan, arrays=arrays, a=y, b=weight, c=x, epilogue=NO_EPILOGUE,
                           stack=NULL, workspace=workspace)
    if plan.kind == FC_PARAMETER_GRADIENTS:
        job.a, job.b, job.c = flipped(y), x, FcMatrix(arrays.grad_weight, layer.inputs, 1)
    elif plan.kind == FC_OUTPUT:
        job.a, job.b, job.c, job.epilogue = x, flipped(weight), y, layer.epilogue
        job.epilogue.by_column = True
        job.epilogue.residual, job.epilogue.residual_row = arrays.residual, plan.output_row
    if plan.algorithm == FC_TRANSPOSED:
        job.a, job.b, job.c = weight, flipped(x), flipped(y)
    run_products(&job, report)
