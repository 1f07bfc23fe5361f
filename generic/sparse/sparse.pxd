"""The layers whose input is a list of indices: LookupTable, SparseLinear and IndexLinear.

All arrays are contiguous, and all indices must already be known to be in range. Where many entries
add to one row, they are sorted by row a block at a time, so that one thread sums each row in the
entries' order. A function writes nothing if the state holds a failure, or if it cannot get its
scratch memory.
"""

from .common cimport State, idx, real


# An embedding table of shape (rows, width), or its gradient, and `count` indices of its rows.
cdef struct Embedding:
    real* table
    idx rows, width
    const idx* keys
    idx count


# A sparse matrix in coordinate form, for a weight of shape (outputs, features). An entry is
# (sample, feature, value), or in the legacy form (feature, value) with `run` entries a sample.
cdef struct SparseBatch:
    const real* pairs  # the first entry's feature and value
    idx count, step, run  # `run` is 0 unless the form is the legacy one
    idx samples, outputs, features


# A sparse matrix in compressed rows, and a weight that has a row for each feature.
cdef struct IndexBatch:
    const idx* keys  # the feature of each entry, less `offset`
    const real* values
    const idx* sizes  # how many entries each sample has; NULL makes each entry a sample of value 1
    idx entries, samples, offset
    real* weight
    idx rows, lead, outputs  # A row has `lead` columns of its own, and then `outputs` weights.


# The `lead` columns of a layer that normalises its values. Other layers have none.
cdef enum:
    LARGEST_VALUE, INVERSE_LARGEST, UPDATE_FACTOR, VALUE_SHIFT, NORMALISING_COLUMNS


# table[keys[k]] += scale * g[k] unless keys[k] is `padding`, divided by the key's count if asked.
cdef void add_embedding_gradient(
    State* state, Embedding e, const real* g, idx padding, bint by_frequency, double scale
) noexcept nogil

# Scales each listed row whose p-norm is above `limit` down to that.
cdef void renorm_embedding(State* state, Embedding e, double limit, double p) noexcept nogil

cdef void sparse_linear_forward(
    State* state, SparseBatch x, real* y, const real* weight, const real* bias
) noexcept nogil

# Adds scale * (the gradients), and then decay * weight to grad_weight.
cdef void sparse_linear_gradients(
    State* state, SparseBatch x, const real* g, real* grad_weight, real* grad_bias,
    const real* weight, double decay, double scale,
) noexcept nogil

# Adds rate * step to the bias and to the weight's columns that x uses. NULL steps clear them.
cdef void sparse_linear_update(
    State* state, SparseBatch x, real* weight, real* bias, const real* weight_step,
    const real* bias_step, double rate,
) noexcept nogil

# A layer that normalises also writes the values that it used, and updates its columns to `train`.
cdef void index_linear_forward(
    State* state, IndexBatch x, real* y, const real* bias, real* normalised, bint train
) noexcept nogil

# Writes a row of grad_weight for each entry, and adds to grad_bias.
cdef void index_linear_gradients(
    State* state, IndexBatch x, const real* g, real* grad_weight, real* grad_bias, double scale
) noexcept nogil

# Takes a step of gradient descent for each entry in turn. g has a row for each sample, which is the
# output's gradient, or without `sizes` a row of grad_weight. grad_bias is NULL in the first case.
cdef void index_linear_descend(
    State* state, IndexBatch x, const real* g, real* bias, const real* grad_bias, double rate,
    double decay,
) noexcept nogil


cdef inline idx gradient_width(const IndexBatch* x) noexcept nogil:
    """A row of grad_weight starts with the shift's gradient if the layer normalises."""
    return 2 * x.outputs if x.lead else x.outputs
