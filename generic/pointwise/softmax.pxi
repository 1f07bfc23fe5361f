"""Softmax and its logarithm.

The forward pass finds each line's maximum, sums the exponentials and writes the result. The
backward pass needs only a sum and the result.
"""

from .channelwise cimport ChannelView, ChannelwisePlan
from .common cimport State

include "line_passes.pxi"
include "lines.pxi"


cdef void prepare_softmax(const LineJob* job, const LineSet* block, LinePass next) noexcept nogil:
    if next >= SOFTMAX_OUTPUT:
        line_kernels(job.isa).set_factors(block, next)


cdef ChannelwisePlan* reshape_softmax(
    State* state, ChannelView view, bint backward, bint logarithm
) noexcept nogil:
    # 32 bytes take about 15 cycles with an exponential, and 6 without.
    cdef LinePlan* plan = plan_lines(state, view, 2 if backward else 3,
                                     6 if backward and not logarithm else 15, backward)
    if not plan:
        return NULL
    cdef LinePass* passes = &plan.job.passes[0]
    plan.job.prepare = prepare_softmax
    if backward:
        passes[0] = SUM_GRADIENT if logarithm else SUM_PRODUCT
        passes[1] = LOG_SOFTMAX_GRADIENT if logarithm else SOFTMAX_GRADIENT
    else:
        passes[0], passes[1] = FIND_MAX, SUM_EXP if logarithm else STORE_EXP
        passes[2] = LOG_SOFTMAX_OUTPUT if logarithm else SOFTMAX_OUTPUT
    return &plan.base
