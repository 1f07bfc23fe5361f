"""LookupTable: the gradient of weight[input], and a bound on the norms of the rows in use.

Its arguments are under [LookupTable] in pyx/signatures.toml.
"""

from .calls cimport SparseCall
from .checks cimport expect_range
from .common cimport (
    THNN_VALUE_ERROR, State, Tensor, dims, expect_matrix, expect_shape, fail, idx, reals,
    refuse_shape,
)
from .sparse cimport Embedding, add_embedding_gradient, renorm_embedding


cdef Embedding read_embedding(State* state, const Tensor* table, const Tensor* keys) noexcept nogil:
    if not expect_matrix(state, table, "(V, D), not empty"):
        return Embedding(NULL, 1, 1, NULL, 0)
    return Embedding(reals(table), table.size[0], table.size[1], <const idx*>keys.data, keys.count)


cdef void LookupTable_accGradParameters(State* state, const SparseCall* call) noexcept nogil:
    cdef const Tensor* keys = call.input
    if not 1 <= keys.ndim <= 2:
        refuse_shape(state, keys, "([N,] K)")
    cdef Embedding e = read_embedding(state, call.gradWeight, keys)
    expect_shape(state, call.gradOutput, dims(keys.size[0], keys.size[1], e.width)
                 if keys.ndim == 2 else dims(e.count, e.width))
    if not -1 <= call.paddingValue < e.rows:
        fail(state, THNN_VALUE_ERROR, "paddingValue is %lld, expected 0 to %lld, or -1 for none",
             call.paddingValue, e.rows - 1)
    expect_range(state, keys, 0, e.rows - 1, 0)
    add_embedding_gradient(state, e, reals(call.gradOutput), call.paddingValue,
                           call.scaleGradByFreq, call.scale)


cdef void LookupTable_renorm(State* state, const SparseCall* call) noexcept nogil:
    if call.keys.ndim != 1:
        refuse_shape(state, call.keys, "(K,)")
    if not call.normType > 0:
        fail(state, THNN_VALUE_ERROR, "normType is %g, expected more than 0", call.normType)
    cdef Embedding e = read_embedding(state, call.weight, call.keys)
    expect_range(state, call.keys, 0, e.rows - 1, 0)
    renorm_embedding(state, e, call.maxNorm, call.normType)
