"""SparseLinear: Linear on a batch that is given as a list of its non-zero entries."""

from .common cimport (
    THNN_INDEX_ERROR, State, Tensor, dims, expect_matrix, expect_shape, fail, idx, real, reals,
    refuse_shape, shape_output,
)
from .sparse cimport (
    SparseBatch, sparse_linear_forward, sparse_linear_gradients, sparse_linear_update,
)


cdef SparseBatch read_sparse_batch(
    State* state, const Tensor* input, bint legacy, const Tensor* weight, const Tensor* bias
) noexcept nogil:
    """Checks the shapes. `weight` and `bias` may be their gradients."""
    cdef SparseBatch x = SparseBatch(pairs=reals(input), count=0, step=3 - legacy, run=0,
                                     samples=-1, outputs=1, features=1)
    if input.ndim != 2 + legacy or input.size[1 + legacy] != x.step:
        refuse_shape(state, input, b"(N, K, 2)" if legacy else b"(K, 3)")
    if expect_matrix(state, weight, "(O, I), not empty"):
        x.outputs, x.features = weight.size[0], weight.size[1]
        x.count, x.run = input.count // x.step, input.size[1] if legacy else 0
        x.pairs += not legacy
        expect_shape(state, bias, dims(x.outputs))
    return x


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


cdef void sparse_output(
    State* state, const Tensor* input, bint legacy, Tensor* output, const Tensor* weight,
    const Tensor* bias,
) noexcept nogil:
    cdef SparseBatch x = read_sparse_batch(state, input, legacy, weight, bias)
    if state.status:
        return
    x.samples = input.size[0] if legacy else samples_in(state, output, x.outputs)
    if legacy:
        shape_output(state, output, dims(x.samples, x.outputs))
    check_entries(state, input, &x)
    sparse_linear_forward(state, x, reals(output), reals(weight), reals(bias))


cdef void sparse_gradients(
    State* state, const Tensor* input, bint legacy, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* weight, double decay, double scale,
) noexcept nogil:
    cdef SparseBatch x = read_sparse_batch(state, input, legacy, weight, gradBias)
    expect_shape(state, gradWeight, dims(x.outputs, x.features))
    x.samples = samples_in(state, gradOutput, x.outputs)
    if legacy and not state.status:
        expect_shape(state, gradOutput, dims(input.size[0], x.outputs))
    check_entries(state, input, &x)
    sparse_linear_gradients(state, x, reals(gradOutput), reals(gradWeight), reals(gradBias),
                            reals(weight), decay, scale)


cdef void sparse_update(
    State* state, Tensor* weight, Tensor* bias, const Tensor* gradWeight, const Tensor* gradBias,
    const Tensor* input, bint legacy, double rate,
) noexcept nogil:
    """Without gradients, it clears what it would have updated."""
    cdef SparseBatch x = read_sparse_batch(state, input, legacy, weight, bias)
    expect_shape(state, gradWeight, dims(x.outputs, x.features))
    expect_shape(state, gradBias, dims(x.outputs))
    check_entries(state, input, &x)
    sparse_linear_update(state, x, reals(weight), reals(bias), reals(gradWeight), reals(gradBias),
                         -rate)


cdef void SparseLinear_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias
) noexcept nogil:
    sparse_output(state, input, False, output, weight, bias)


cdef void SparseLinear_legacyUpdateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias
) noexcept nogil:
    sparse_output(state, input, True, output, weight, bias)


cdef void SparseLinear_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* weight, const Tensor* _bias, double decay, double scale,
) noexcept nogil:
    sparse_gradients(state, input, False, gradOutput, gradWeight, gradBias, weight, decay, scale)


cdef void SparseLinear_legacyAccGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* weight, const Tensor* _bias, double decay, double scale,
) noexcept nogil:
    sparse_gradients(state, input, True, gradOutput, gradWeight, gradBias, weight, decay, scale)


cdef void SparseLinear_zeroGradParameters(
    State* state, Tensor* gradWeight, Tensor* gradBias, const Tensor* lastInput
) noexcept nogil:
    sparse_update(state, gradWeight, gradBias, NULL, NULL, lastInput, False, 0)


cdef void SparseLinear_legacyZeroGradParameters(
    State* state, Tensor* gradWeight, Tensor* gradBias, const Tensor* lastInput
) noexcept nogil:
    sparse_update(state, gradWeight, gradBias, NULL, NULL, lastInput, True, 0)


cdef void SparseLinear_updateParameters(
    State* state, Tensor* weight, Tensor* bias, const Tensor* gradWeight, const Tensor* gradBias,
    const Tensor* lastInput, double learningRate,
) noexcept nogil:
    sparse_update(state, weight, bias, gradWeight, gradBias, lastInput, False, learningRate)


cdef void SparseLinear_legacyUpdateParameters(
    State* state, Tensor* weight, Tensor* bias, const Tensor* gradWeight, const Tensor* gradBias,
    const Tensor* lastInput, double learningRate,
) noexcept nogil:
    sparse_update(state, weight, bias, gradWeight, gradBias, lastInput, True, learningRate)
