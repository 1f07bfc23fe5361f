"""Linear's entry points, on the fully connected engine."""

from .common cimport (
    THNN_VALUE_ERROR, Shape, State, Tensor, accreal, dims, expect_shape, fail, idx, reals,
    refuse_shape, shape_output, shape_output_as, take_workspace,
)
from .fully_connected cimport (
    FC_INPUT_GRADIENT, FC_OUTPUT, FC_PARAMETER_GRADIENTS, FcArrays, FcPass, FcPlan, FullyConnected,
    create_fully_connected, reshape_fully_connected, run_fully_connected,
)
from .gemm cimport NO_EPILOGUE, Epilogue


cdef struct LinearSizes:
    idx batch, inputs, outputs
    Shape output


cdef LinearSizes check_linear(
    State* state, const Tensor* input, const Tensor* weight
) noexcept nogil:
    if not 1 <= input.ndim <= 2:
        refuse_shape(state, input, "([N,] I)")
    elif weight.ndim != 2 or not weight.count:
        refuse_shape(state, weight, "(O, I)")
    elif input.size[input.ndim - 1] != weight.size[1]:
        fail(state, THNN_VALUE_ERROR, "input has %lld features, but %s expects %lld",
             input.size[input.ndim - 1], weight.name, weight.size[1])
    if state.status:
        return LinearSizes(batch=1, inputs=1, outputs=1, output=dims(1))
    cdef LinearSizes sizes = LinearSizes(batch=1, inputs=weight.size[1], outputs=weight.size[0],
                                         output=dims(weight.size[0]))
    if input.ndim == 2:
        sizes.batch, sizes.output = input.size[0], dims(input.size[0], sizes.outputs)
    return sizes


cdef void run_linear(
    State* state, FcPass kind, const LinearSizes* sizes, const Tensor* input, const Tensor* output,
    const Tensor* weight, const Tensor* bias, accreal scale,
) noexcept nogil:
    """Does one pass, unless the call has failed. Each array may stand for its gradient."""
    cdef Epilogue epilogue = NO_EPILOGUE
    epilogue.bias = reals(bias)
    cdef FullyConnected layer = create_fully_connected(state, sizes.inputs, sizes.outputs,
                                                       reals(weight), epilogue)
    cdef FcPlan plan
    reshape_fully_connected(state, &plan, &layer, kind, sizes.batch, sizes.inputs, sizes.outputs)
    cdef char* workspace = take_workspace(state, &plan.workspace) if plan.workspace.bytes else NULL
    cdef FcArrays arrays = FcArrays(input=reals(input), output=reals(output), residual=NULL,
                                    grad_weight=reals(weight), grad_bias=reals(bias), scale=scale)
    if not state.status:
        run_fully_connected(&plan, &arrays, workspace, &state.report)


cdef void Linear_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* addBuffer,
) noexcept nogil:
    cdef LinearSizes sizes = check_linear(state, input, weight)
    expect_shape(state, bias, dims(sizes.outputs))
    shape_output(state, output, sizes.output)
    run_linear(state, FC_OUTPUT, &sizes, input, output, weight, bias, 1)


cdef void Linear_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight,
) noexcept nogil:
    cdef LinearSizes sizes = check_linear(state, input, weight)
    expect_shape(state, gradOutput, sizes.output)
    shape_output_as(state, gradInput, input)
    run_linear(state, FC_INPUT_GRADIENT, &sizes, gradInput, gradOutput, weight, NULL, 1)


cdef void Linear_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, const Tensor* gradInput,
    const Tensor* weight, const Tensor* bias, Tensor* gradWeight, Tensor* gradBias,
    const Tensor* addBuffer, accreal scale,
) noexcept nogil:
    cdef LinearSizes sizes = check_linear(state, input, gradWeight)
    expect_shape(state, gradOutput, sizes.output)
    expect_shape(state, bias, dims(sizes.outputs))
    expect_shape(state, gradBias, dims(sizes.outputs))
    run_linear(state, FC_PARAMETER_GRADIENTS, &sizes, input, gradOutput, gradWeight,
               gradBias if bias else NULL, scale)
