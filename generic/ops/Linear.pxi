"""Linear: input times the transposed weight, plus the bias, on the fully connected engine.

Its arguments are under [Linear] in pyx/signatures.toml.
"""

from .calls cimport ConvCall
from .common cimport (
    THNN_VALUE_ERROR, State, Tensor, dims, expect_matrix, expect_shape, fail, idx, reals,
    refuse_shape, take_workspace,
)
from .fully_connected cimport (
    FC_INPUT_GRADIENT, FC_OUTPUT, FC_PARAMETER_GRADIENTS, FcArrays, FcPass, FcPlan, FullyConnected,
    create_fully_connected, reshape_fully_connected, run_fully_connected,
)
from .gemm cimport NO_EPILOGUE, Epilogue

include "results.pxi"


cdef void Linear(State* state, const ConvCall* call) noexcept nogil:
    cdef const Tensor* input = call.input
    cdef const Tensor* weight = call.weight or call.gradWeight
    if not 1 <= input.ndim <= 2:
        refuse_shape(state, input, "([N,] I)")
    if not expect_matrix(state, weight, "(O, I)"):
        return
    cdef idx batch = input.size[0] if input.ndim == 2 else 1
    cdef idx outputs = weight.size[0], inputs = weight.size[1]
    if input.size[input.ndim - 1] != inputs:
        fail(state, THNN_VALUE_ERROR, "input has %lld features, but %s expects %lld",
             input.size[input.ndim - 1], weight.name, inputs)
    if call.output:
        expect_shape(state, call.bias, dims(outputs))
    shape_results(state, call, dims(batch, outputs) if input.ndim == 2 else dims(outputs))
    if call.gradWeight:
        expect_shape(state, call.bias, dims(outputs))
        expect_shape(state, call.gradBias, dims(outputs))
    if state.status:
        return

    cdef FcPass kind = (FC_OUTPUT if call.output else
                        FC_INPUT_GRADIENT if call.gradInput else FC_PARAMETER_GRADIENTS)
    cdef Epilogue epilogue = NO_EPILOGUE
    epilogue.bias = reals(call.bias) if call.output else NULL
    cdef FullyConnected layer = create_fully_connected(state, inputs, outputs, reals(weight),
                                                       epilogue)
    cdef FcPlan plan
    reshape_fully_connected(state, &plan, &layer, kind, batch, inputs, outputs)
    cdef char* workspace = take_workspace(state, &plan.workspace) if plan.workspace.bytes else NULL
    cdef FcArrays arrays = FcArrays(
        input=reals(call.gradInput or input), output=reals(call.output or call.gradOutput),
        residual=NULL, grad_weight=reals(call.gradWeight),
        grad_bias=reals(call.gradBias if call.bias else NULL), scale=call.scale)
    if not state.status:
        run_fully_connected(&plan, &arrays, workspace, &state.report)
