"""Layer normalisation: each line's mean, the squares of its deviations, and the result.

The mean is held as the line's first element plus a shift, so a large offset costs no digits.
"""

from libc.math cimport isfinite, sqrtl

from .channelwise cimport ChannelView, ChannelwisePlan
from .common cimport Layout, State, idx, real
from .gemm cimport Epilogue, gemm_kernels, has_steps

include "channel_view.pxi"
include "line_passes.pxi"
include "lines.pxi"


cdef void prepare_layer_norm(
    const LineJob* job, const LineSet* block, LinePass next
) noexcept nogil:
    cdef idx step = 1 if block.columns else block.step, i
    cdef double share = 1.0 / block.length
    cdef long double mean
    if next == SUM_DEVIATIONS:
        for i in range(block.count):
            block.maximum[i] = block.x[i * step]
        return
    if next == SUM_SQUARES:
        for i in range(block.count):
            block.shift[i], block.total[i] = block.total[i] * share, 0
        return
    for i in range(block.count):
        block.total[i] = block.total[i] * share + job.epsilon
    line_kernels(job.isa).set_factors(block, next)
    for i in range(block.count):
        if is_tiny(block.total[i]) or not isfinite(<real>block.total[i]):
            # The squares have underflowed or overflowed.
            mean = wide_total(block, i, block.maximum[i], False) / block.length
            block.shift[i] = mean
            block.factor[i] = 1 / sqrtl(
                wide_total(block, i, block.maximum[i] + mean, True) / block.length + job.epsilon)


cdef void finish_layer_norm(const LineJob* job, const LineSet* block, idx piece) noexcept nogil:
    cdef Epilogue epilogue = job.epilogue
    if epilogue.residual:
        epilogue.residual += (piece // job.blocks * job.residual.sample
                              + piece % job.blocks * job.block_lines * job.residual.position)
    gemm_kernels(job.isa).activate(
        block.y, block.y_step, block.length if block.columns else block.count,
        block.count if block.columns else block.length, &epilogue)


cdef ChannelwisePlan* reshape_layer_norm(
    State* state, ChannelView view, double epsilon, Epilogue epilogue, const Layout* residual
) noexcept nogil:
    cdef Layout added = residual[0] if residual else view.output
    cdef LinePlan* plan = plan_lines(state, view, 3, 8, False, &added)
    if not plan:
        return NULL
    cdef LineJob* job = &plan.job
    cdef real one = 1, zero = 0
    job.passes[0], job.passes[1], job.passes[2] = SUM_DEVIATIONS, SUM_SQUARES, NORMALIZED_OUTPUT
    job.all.scale = epilogue.scale or repeated(state, &one, 1, view.channels)
    job.all.bias = epilogue.bias or repeated(state, &zero, 1, view.channels)
    epilogue.scale = epilogue.bias = NULL
    epilogue.by_column = not job.all.columns
    epilogue.residual_row = added.channel if job.all.columns else added.position
    job.prepare, job.epsilon = prepare_layer_norm, epsilon
    job.epilogue, job.residual = epilogue, added
    if residual or has_steps(&epilogue):
        job.finish = finish_layer_norm
    return NULL if state.status else &plan.base
