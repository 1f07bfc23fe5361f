"""LookupTable: the gradient of weight[input], and a bound on the norms of the rows in use."""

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


cdef void LookupTable_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    const Tensor* _count, const Tensor* _sorted, const Tensor* _indices, bint scaleGradByFreq,
    idx paddingValue, double scale,
) noexcept nogil:
    if not 1 <= input.ndim <= 2:
        refuse_shape(state, input, "([N,] K)")
    cdef Embedding e = read_embedding(state, gradWeight, input)
    if input.ndim == 2:
        expect_shape(state, gradOutput, dims(input.size[0], input.size[1], e.width))
    else:
        expect_shape(state, gradOutput, dims(e.count, e.width))
    if not -1 <= paddingValue < e.rows:
        fail(state, THNN_VALUE_ERROR, "paddingValue is %lld, expected 0 to %lld, or -1 for none",
             paddingValue, e.rows - 1)
    expect_range(state, input, 0, e.rows - 1, 0)
    add_embedding_gradient(state, e, reals(gradOutput), paddingValue, scaleGradByFreq, scale)


cdef void LookupTable_renorm(
    State* state, const Tensor* indices, Tensor* weight, double maxNorm, double normType
) noexcept nogil:
    if indices.ndim != 1:
        refuse_shape(state, indices, "(K,)")
    if not normType > 0:
        fail(state, THNN_VALUE_ERROR, "normType is %g, expected more than 0", normType)
    cdef Embedding e = read_embedding(state, weight, indices)
    expect_range(state, indices, 0, e.rows - 1, 0)
    renorm_embedding(state, e, maxNorm, normType)
