"""Reduces each line to a sum or a mean, which may be of squares, or to an extreme or its place."""

from libc.math cimport INFINITY, isfinite
from libc.string cimport memset

from .channelwise cimport (
    REDUCE_ARGMAX, REDUCE_MAX, REDUCE_MEAN, REDUCE_MIN, ChannelView, ChannelwisePlan, Reduction,
)
from .common cimport State, idx, is_channels_last, real, within

include "line_passes.pxi"
include "lines.pxi"


cdef void prepare_reduction(const LineJob* job, const LineSet* block, LinePass next) noexcept nogil:
    cdef idx i
    if next >= SUM_DEVIATIONS:
        memset(block.maximum, 0, block.count * sizeof(real))
        memset(block.shift, 0, block.count * sizeof(real))
    for i in range(block.count if next == FIND_POSITION else 0):
        block.factor[i], block.maximum[i] = block.maximum[i], -INFINITY


cdef void store_reduction(const LineJob* job, const LineSet* block, idx piece) noexcept nogil:
    cdef LinePass last = job.passes[job.pass_count - 1]
    cdef idx step = 1 if block.columns else block.y_step, i
    cdef idx* positions = <idx*>job.all.y + (block.y - job.all.y)
    cdef double share = 1 / job.divisor
    if last == FIND_POSITION:
        for i in range(block.count):
            positions[i * step] = -<idx>block.maximum[i]
    elif last >= SUM_DEVIATIONS:
        for i in range(block.count):
            block.y[i * step] = block.total[i] * share
            if not isfinite(block.total[i]):
                block.y[i * step] = wide_total(block, i, 0, last == SUM_SQUARES) / job.divisor
    else:
        for i in range(block.count):
            block.y[i * step] = -block.maximum[i] if last == FIND_LOWEST else block.maximum[i]


cdef ChannelwisePlan* reshape_reduction(
    State* state, ChannelView view, Reduction kind, bint squares
) noexcept nogil:
    cdef int passes = 2 if kind == REDUCE_ARGMAX else 1
    if kind == REDUCE_ARGMAX:  # A position is held in a `real`.
        within(state, "length", view.channels, 1, 1 << 24)
    view.output.channel = 1 if is_channels_last(view.input) else view.positions
    cdef LinePlan* plan = plan_lines(state, view, passes, 2 * passes, False)
    if not plan:
        return NULL
    plan.job.passes[0] = SUM_SQUARES if squares else SUM_DEVIATIONS
    plan.job.passes[1] = FIND_POSITION
    if kind == REDUCE_MAX or kind == REDUCE_MIN or kind == REDUCE_ARGMAX:
        plan.job.passes[0] = FIND_LOWEST if kind == REDUCE_MIN else FIND_HIGHEST
    plan.job.prepare, plan.job.finish = prepare_reduction, store_reduction
    plan.job.divisor = view.channels if kind == REDUCE_MEAN else 1
    return &plan.base
