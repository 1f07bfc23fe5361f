"""IndexLinear: a sparse linear layer that has a row of weights for each feature."""

from .checks cimport expect_range
from .common cimport (
    THNN_INDEX_ERROR, THNN_VALUE_ERROR, State, Tensor, dims, expect_matrix, expect_shape, fail, idx,
    is_kept, reals, refuse_shape, shape_output,
)
from .sparse cimport (
    NORMALISING_COLUMNS, IndexBatch, gradient_width, index_linear_descend, index_linear_forward,
    index_linear_gradients,
)


cdef bint read_index_layer(
    State* state, IndexBatch* x, const Tensor* keys, idx keysOffset, const Tensor* weight,
    const Tensor* bias,
) noexcept nogil:
    """Checks the shapes, and returns whether they are good."""
    if keys.ndim != 1:
        refuse_shape(state, keys, "(K,)")
    if bias.ndim != 1 or not bias.count:
        refuse_shape(state, bias, "(O,), not empty")
    if not -(1LL << 61) < keysOffset < 1LL << 61:
        fail(state, THNN_VALUE_ERROR, "keysOffset is %lld, expected less than 2**61 in magnitude",
             keysOffset)
    if not expect_matrix(state, weight, "(V, O) or (V, 4 + O), not empty"):
        return False
    x[0] = IndexBatch(keys=<const idx*>keys.data, values=NULL, sizes=NULL, entries=keys.count,
                      samples=keys.count, offset=keysOffset, weight=reals(weight),
                      rows=weight.size[0], lead=weight.size[1] - bias.count, outputs=bias.count)
    if x.lead != 0 and x.lead != NORMALISING_COLUMNS:
        refuse_shape(state, weight, "(V, O) or (V, 4 + O), where O is the size of bias")
    return not state.status


cdef inline void check_keys(State* state, const IndexBatch* x, const Tensor* keys) noexcept nogil:
    expect_range(state, keys, -x.offset, x.rows - 1 - x.offset, -x.offset)


cdef void read_samples(
    State* state, IndexBatch* x, const Tensor* values, const Tensor* sizes
) noexcept nogil:
    """Checks that the samples' sizes add up to the number of entries."""
    cdef idx n, used = 0
    expect_shape(state, values, dims(x.entries))
    if sizes.ndim != 1:
        refuse_shape(state, sizes, "(N,)")
    x.values, x.sizes, x.samples = reals(values), <const idx*>sizes.data, sizes.count
    for n in range(0 if state.status else x.samples):
        if not 0 <= x.sizes[n] <= x.entries - used:
            fail(state, THNN_INDEX_ERROR,
                 "sizes holds %lld at position %lld, expected 0 to %lld, the keys still left",
                 x.sizes[n], n, x.entries - used)
            return
        used += x.sizes[n]
    if used != x.entries:
        fail(state, THNN_VALUE_ERROR, "sizes adds up to %lld, expected %lld, the number of keys",
             used, x.entries)


cdef void IndexLinear_updateOutput(
    State* state, const Tensor* keys, idx keysOffset, const Tensor* values, const Tensor* sizes,
    const Tensor* cumSumSizes, Tensor* output, Tensor* weight, const Tensor* bias,
    Tensor* normalizedValues, idx train,
) noexcept nogil:
    cdef IndexBatch x
    cdef idx n, total = 0
    if not read_index_layer(state, &x, keys, keysOffset, weight, bias):
        return
    if train < 0:
        fail(state, THNN_VALUE_ERROR, "train is %lld, expected 0, or more to train", train)
    read_samples(state, &x, values, sizes)
    expect_shape(state, cumSumSizes, dims(x.samples))
    for n in range(0 if state.status else x.samples):
        total += x.sizes[n]
        if (<const idx*>cumSumSizes.data)[n] != total:
            fail(state, THNN_INDEX_ERROR,
                 "cumSumSizes holds %lld at position %lld, expected %lld, the running sum of sizes",
                 (<const idx*>cumSumSizes.data)[n], n, total)
    shape_output(state, output, dims(x.samples, x.outputs))
    if is_kept(state, normalizedValues, x.lead != 0, "a weight of shape (V, O)"):
        shape_output(state, normalizedValues, dims(x.entries))
    check_keys(state, &x, keys)
    index_linear_forward(state, x, reals(output), reals(bias), reals(normalizedValues), train != 0)


cdef void IndexLinear_accGradParameters(
    State* state, const Tensor* keys, idx keysOffset, const Tensor* values, const Tensor* sizes,
    const Tensor* _cumSumSizes, const Tensor* gradOutput, Tensor* gradWeight, Tensor* gradBias,
    const Tensor* weight, const Tensor* bias, const Tensor* _valuesBuffer, double _weightDecay,
    double scale,
) noexcept nogil:
    cdef IndexBatch x
    if read_index_layer(state, &x, keys, keysOffset, weight, bias):
        read_samples(state, &x, values, sizes)
        expect_shape(state, gradOutput, dims(x.samples, x.outputs))
        expect_shape(state, gradBias, dims(x.outputs))
        shape_output(state, gradWeight, dims(x.entries, gradient_width(&x)))
        check_keys(state, &x, keys)
        index_linear_gradients(state, x, reals(gradOutput), reals(gradWeight), reals(gradBias),
                               scale)


cdef void IndexLinear_updateParameters(
    State* state, const Tensor* gradWeight, const Tensor* gradBias, Tensor* weight, Tensor* bias,
    const Tensor* runningKeys, const Tensor* _cumSumSizes, idx keysOffset, double weightDecay,
    double learningRate,
) noexcept nogil:
    cdef IndexBatch x
    if read_index_layer(state, &x, runningKeys, keysOffset, weight, bias):
        expect_shape(state, gradWeight, dims(x.entries, gradient_width(&x)))
        expect_shape(state, gradBias, dims(x.outputs))
        check_keys(state, &x, runningKeys)
        index_linear_descend(state, x, reals(gradWeight), reals(bias), reals(gradBias),
                             learningRate, weightDecay)


cdef void IndexLinear_accUpdateGradParameters(
    State* state, const Tensor* keys, idx keysOffset, const Tensor* values, const Tensor* sizes,
    const Tensor* _cumSumSizes, const Tensor* gradOutput, Tensor* weight, Tensor* bias,
    double weightDecay, double scale,
) noexcept nogil:
    cdef IndexBatch x
    if read_index_layer(state, &x, keys, keysOffset, weight, bias):
        read_samples(state, &x, values, sizes)
        expect_shape(state, gradOutput, dims(x.samples, x.outputs))
        check_keys(state, &x, keys)
        index_linear_descend(state, x, reals(gradOutput), reals(bias), NULL, scale, weightDecay)
