"""The shapes of the criteria that take classes."""

from .common cimport (
    Planes, State, Tensor, dims, expect_shape, idx, planes_of, real, reals, refuse_shape,
)


# Scores of shape (batch, classes, plane), and the samples' targets.
cdef struct Scores:
    const real* x
    const idx* target
    const real* weights  # by class; may be NULL
    real* gradient  # NULL in the forward pass
    idx batch, classes, plane
    double scale


cdef Scores read_scores(
    State* state, const Tensor* input, const Tensor* target, const Tensor* weights, bint spatial
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2 if spatial else 0)
    if spatial and not x.batched:
        refuse_shape(state, input, "(N, C, H, W)")
    expect_shape(state, weights, dims(x.planes))
    return Scores(x=reals(input), target=<const idx*>target.data, weights=reals(weights),
                  gradient=NULL, batch=x.batch, classes=x.planes, plane=x.volume, scale=1)
