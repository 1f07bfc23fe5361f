"""SparseLinear: Linear on a batch that is given as a list of its non-zero entries.

Its arguments are under [SparseLinear] in pyx/signatures.toml.
"""

from .calls cimport SparseCall
from .common cimport (
    THNN_INDEX_ERROR, State, Tensor, dims, expect_matrix, expect_shape, fail, idx, real, reals,
    refuse_shape, shape_output,
)
from .sparse cimport (
    SparseBatch, sparse_linear_forward, sparse_linear_gradients, sparse_linear_update,
)


cdef inline bint is_index(real number, idx limit) noexcept nogil:
    return 0 <= number < 4e18 and <idx>number < limit and <real><idx>number == number


cdef void check_entries(State* state, const Tensor* input, const SparseBatch* x) noexcept nogil:
    """Entries of value 0 are skipped, and so are the samples while their number is unknown."""
    cdef const real* pair
    cdef idx k
    for k in range(0 if state.status else x.count):
        pair = x.pairs + k * x.step
        if pair[1] == 0:
            continue
        if not is_index(pair[0], x.features):
            fail(state, THNN_INDEX_ERROR,
                 "%s has feature %.17g in entry %lld, expected a whole number below %lld",
                 input.name, <double>pair[0], k, x.features)
        elif not x.run and x.samples >= 0 and not is_index((pair - 1)[0], x.samples):
            fail(state, THNN_INDEX_ERROR,
                 "%s has sample %.17g in entry %lld, expected a whole number below %lld",
                 input.name, <double>(pair - 1)[0], k, x.samples)


cdef idx samples_in(State* state, const Tensor* output, idx outputs) noexcept nogil:
    if output.ndim != 2:
        refuse_shape(state, output, "(N, O)")
        return 0
    expect_shape(state, output, dims(output.size[0], outputs))
    return output.size[0]


cdef void sparse_linear(State* state, const SparseCall* call, bint legacy) noexcept nogil:
    """Serves all four verbs, for either form of the batch."""
    cdef const Tensor* input = call.input
    cdef const Tensor* weight = call.weight or call.gradWeight
    cdef const Tensor* bias = call.bias or call.gradBias
    cdef idx step = 3 - legacy
    if input.ndim != 2 + legacy or input.size[1 + legacy] != step:
        refuse_shape(state, input, b"(N, K, 2)" if legacy else b"(K, 3)")
    if not expect_matrix(state, weight, "(O, I), not empty"):
        return
    cdef SparseBatch x = SparseBatch(
        pairs=reals(input) + (not legacy), count=input.count // step, step=step,
        run=input.size[1] if legacy else 0, samples=-1, outputs=weight.size[0],
        features=weight.size[1])
    expect_shape(state, bias, dims(x.outputs))
    expect_shape(state, call.gradWeight, dims(x.outputs, x.features))
    expect_shape(state, call.gradBias, dims(x.outputs))
    if call.gradOutput or call.output and not legacy:
        x.samples = samples_in(state, call.gradOutput or call.output, x.outputs)
    if legacy and call.output:
        x.samples = input.size[0]
        shape_output(state, call.output, dims(x.samples, x.outputs))
    elif legacy:
        expect_shape(state, call.gradOutput, dims(input.size[0], x.outputs))
    check_entries(state, input, &x)

    if call.output:
        sparse_linear_forward(state, x, reals(call.output), reals(weight), reals(bias))
    elif call.gradOutput:
        sparse_linear_gradients(state, x, reals(call.gradOutput), reals(call.gradWeight),
                                reals(bias), reals(weight), call.weightDecay, call.scale)
    elif call.weight:
        sparse_linear_update(state, x, reals(weight), reals(bias), reals(call.gradWeight),
                             reals(call.gradBias), -call.learningRate)
    else:  # Without gradients, the update clears its arrays.
        sparse_linear_update(state, x, reals(weight), reals(bias), NULL, NULL, 0)


cdef void SparseLinear(State* state, const SparseCall* call) noexcept nogil:
    sparse_linear(state, call, legacy=False)


cdef void SparseLinear_legacyUpdateOutput(State* state, const SparseCall* call) noexcept nogil:
    sparse_linear(state, call, legacy=True)


cdef void SparseLinear_legacyAccGradParameters(State* state, const SparseCall* call) noexcept nogil:
    sparse_linear(state, call, legacy=True)


cdef void SparseLinear_legacyZeroGradParameters(
    State* state, const SparseCall* call
) noexcept nogil:
    sparse_linear(state, call, legacy=True)


cdef void SparseLinear_legacyUpdateParameters(State* state, const SparseCall* call) noexcept nogil:
    sparse_linear(state, call, legacy=True)
