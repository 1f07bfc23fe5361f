"""The checks of the criteria whose targets are classes."""

from .calls cimport PointwiseCall
from .checks cimport expect_range
from .common cimport (
    THNN_AUTO, Planes, State, dims, expect_shape, idx, planes_of, real, reals, refuse_shape,
    shape_output,
)
from .losses cimport LossTotals, Scores, divisor, likelihood_loss

include "criterion.pxi"


cdef Scores read_scores(State* state, const PointwiseCall* call, bint spatial) noexcept nogil:
    cdef Planes x = planes_of(state, call.input, 2 if spatial else 0)
    if spatial and not x.batched:
        refuse_shape(state, call.input, "(N, C, H, W)")
    expect_shape(state, call.weights, dims(x.planes))
    return Scores(x=reals(call.input), target=<const idx*>call.target.data,
                  weights=reals(call.weights), gradient=reals(call.gradInput), batch=x.batch,
                  classes=x.planes, plane=x.volume, scale=1, ignored=THNN_AUTO, invalid=False)


cdef void likelihood(State* state, const PointwiseCall* call, bint spatial) noexcept nogil:
    """Serves both verbs. Forward, it reads the targets only once if they are valid."""
    cdef Scores s = read_scores(state, call, spatial)
    cdef idx exempt = 0 if call.ignore_index == THNN_AUTO else call.ignore_index
    s.ignored = call.ignore_index
    if spatial and not state.status:
        expect_shape(state, call.target, dims(s.batch, call.input.size[2], call.input.size[3]))
    else:
        expect_shape(state, call.target, dims(s.batch))
    if call.gradInput:
        expect_shape(state, call.total_weight, dims(1))
        shape_loss(state, call)
        expect_range(state, call.target, 0, s.classes - 1, exempt)
    else:
        shape_loss(state, call)
        shape_output(state, call.total_weight, dims(1))
    if state.status:
        return
    cdef real* weight = reals(call.total_weight)
    if call.gradInput:
        s.scale = 0 if weight[0] <= 0 else 1 / divisor(call.sizeAverage, weight[0])
    cdef LossTotals totals = likelihood_loss(state, &s, call.sizeAverage)
    if s.invalid:
        expect_range(state, call.target, 0, s.classes - 1, exempt)
    elif call.output:
        reals(call.output)[0], weight[0] = totals.loss, totals.weight
