"""The checks of the criteria whose targets are classes."""

from .checks cimport expect_range
from .common cimport (
    THNN_AUTO, Planes, State, Tensor, dims, expect_shape, idx, planes_of, real, reals, refuse_shape,
    shape_output, shape_output_as,
)
from .losses cimport LossTotals, Scores, divisor, likelihood_loss


cdef Scores read_scores(
    State* state, const Tensor* input, const Tensor* target, const Tensor* weights, bint spatial
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2 if spatial else 0)
    if spatial and not x.batched:
        refuse_shape(state, input, "(N, C, H, W)")
    expect_shape(state, weights, dims(x.planes))
    return Scores(x=reals(input), target=<const idx*>target.data, weights=reals(weights),
                  gradient=NULL, batch=x.batch, classes=x.planes, plane=x.volume, scale=1,
                  ignored=THNN_AUTO, invalid=False)


cdef void shape_result(
    State* state, Scores* s, Tensor* result, const Tensor* input, bint backward
) noexcept nogil:
    """The result is the gradient, or else the loss."""
    if backward:
        shape_output_as(state, result, input)
        s.gradient = reals(result)
    else:
        shape_output(state, result, dims(1))


cdef void likelihood(
    State* state, const Tensor* input, const Tensor* target, Tensor* result, bint average,
    const Tensor* weights, const Tensor* total_weight, idx ignore_index, bint spatial,
    bint backward,
) noexcept nogil:
    """The forward pass writes total_weight. It reads the targets only once if they are valid."""
    cdef Scores s = read_scores(state, input, target, weights, spatial)
    cdef idx exempt = 0 if ignore_index == THNN_AUTO else ignore_index
    s.ignored = ignore_index
    if spatial and not state.status:
        expect_shape(state, target, dims(s.batch, input.size[2], input.size[3]))
    else:
        expect_shape(state, target, dims(s.batch))
    if backward:
        expect_shape(state, total_weight, dims(1))
    shape_result(state, &s, result, input, backward)
    if backward:
        expect_range(state, target, 0, s.classes - 1, exempt)
    else:
        shape_output(state, <Tensor*>total_weight, dims(1))
    if state.status:
        return
    cdef real* weight = reals(total_weight)
    if backward:
        s.scale = 0 if weight[0] <= 0 else 1 / divisor(average, weight[0])
    cdef LossTotals totals = likelihood_loss(state, &s, average)
    if s.invalid:
        expect_range(state, target, 0, s.classes - 1, exempt)
    elif not backward:
        reals(result)[0], weight[0] = totals.loss, totals.weight
