"""IndexLinear: a sparse linear layer that has a row of weights for each feature.

Its arguments are under [IndexLinear] in pyx/signatures.toml.
"""

from .calls cimport SparseCall
from .checks cimport expect_range
from .common cimport (
    THNN_INDEX_ERROR, THNN_VALUE_ERROR, State, Tensor, dims, expect_matrix, expect_shape, fail, idx,
    is_kept, reals, refuse_shape, shape_output,
)
from .sparse cimport (
    NORMALISING_COLUMNS, IndexBatch, gradient_width, index_linear_descend, index_linear_forward,
    index_linear_gradients,
)


cdef bint read_index_layer(State* state, const SparseCall* call, IndexBatch* x) noexcept nogil:
    """Checks the shapes, and returns whether they are good."""
    cdef const Tensor* weight = call.weight
    cdef idx entries = call.keys.count, outputs = call.bias.count
    if call.keys.ndim != 1:
        refuse_shape(state, call.keys, "(K,)")
    if call.bias.ndim != 1 or not outputs:
        refuse_shape(state, call.bias, "(O,), not empty")
    if not -(1LL << 61) < call.keysOffset < 1LL << 61:
        fail(state, THNN_VALUE_ERROR, "keysOffset is %lld, expected less than 2**61 in magnitude",
             call.keysOffset)
    if not expect_matrix(state, weight, "(V, O) or (V, 4 + O), not empty"):
        return False
    x[0] = IndexBatch(keys=<const idx*>call.keys.data, values=NULL, sizes=NULL, entries=entries,
                      samples=entries, offset=call.keysOffset, weight=reals(weight),
                      rows=weight.size[0], lead=weight.size[1] - outputs, outputs=outputs)
    if x.lead != 0 and x.lead != NORMALISING_COLUMNS:
        refuse_shape(state, weight, "(V, O) or (V, 4 + O), where O is the size of bias")
    return not state.status


cdef inline void check_keys(State* state, const IndexBatch* x, const Tensor* keys) noexcept nogil:
    expect_range(state, keys, -x.offset, x.rows - 1 - x.offset, -x.offset)


cdef void read_samples(State* state, const SparseCall* call, IndexBatch* x) noexcept nogil:
    """Checks that the samples' sizes add up to the number of entries, and suit gradOutput."""
    cdef idx n, used = 0
    expect_shape(state, call.values, dims(x.entries))
    if call.sizes.ndim != 1:
        refuse_shape(state, call.sizes, "(N,)")
    x.values, x.sizes, x.samples = reals(call.values), <const idx*>call.sizes.data, call.sizes.count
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
    expect_shape(state, call.gradOutput, dims(x.samples, x.outputs))


cdef void IndexLinear_updateOutput(State* state, const SparseCall* call) noexcept nogil:
    cdef IndexBatch x
    cdef const idx* running = <const idx*>call.cumSumSizes.data
    cdef idx n, total = 0
    if not read_index_layer(state, call, &x):
        return
    if call.train < 0:
        fail(state, THNN_VALUE_ERROR, "train is %lld, expected 0, or more to train", call.train)
    read_samples(state, call, &x)
    expect_shape(state, call.cumSumSizes, dims(x.samples))
    for n in range(0 if state.status else x.samples):
        total += x.sizes[n]
        if running[n] != total:
            fail(state, THNN_INDEX_ERROR,
                 "cumSumSizes holds %lld at position %lld, expected %lld, the running sum of sizes",
                 running[n], n, total)
    shape_output(state, call.output, dims(x.samples, x.outputs))
    if is_kept(state, call.normalizedValues, x.lead != 0, "a weight of shape (V, O)"):
        shape_output(state, call.normalizedValues, dims(x.entries))
    check_keys(state, &x, call.keys)
    index_linear_forward(state, x, reals(call.output), reals(call.bias),
                         reals(call.normalizedValues), call.train != 0)


cdef void IndexLinear_accGradParameters(State* state, const SparseCall* call) noexcept nogil:
    cdef IndexBatch x
    if read_index_layer(state, call, &x):
        read_samples(state, call, &x)
        expect_shape(state, call.gradBias, dims(x.outputs))
        shape_output(state, call.gradWeight, dims(x.entries, gradient_width(&x)))
        check_keys(state, &x, call.keys)
        index_linear_gradients(state, x, reals(call.gradOutput), reals(call.gradWeight),
                               reals(call.gradBias), call.scale)


cdef void IndexLinear_updateParameters(State* state, const SparseCall* call) noexcept nogil:
    cdef IndexBatch x
    if read_index_layer(state, call, &x):
        expect_shape(state, call.gradWeight, dims(x.entries, gradient_width(&x)))
        expect_shape(state, call.gradBias, dims(x.outputs))
        check_keys(state, &x, call.keys)
        index_linear_descend(state, x, reals(call.gradWeight), reals(call.bias),
                             reals(call.gradBias), call.learningRate, call.weightDecay)


cdef void IndexLinear_accUpdateGradParameters(State* state, const SparseCall* call) noexcept nogil:
    cdef IndexBatch x
    if read_index_layer(state, call, &x):
        read_samples(state, call, &x)
        check_keys(state, &x, call.keys)
        index_linear_descend(state, x, reals(call.gradOutput), reals(call.bias), NULL, call.scale,
                             call.weightDecay)
