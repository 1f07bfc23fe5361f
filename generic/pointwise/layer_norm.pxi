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


cdef void repair_line(const LineJob* job, const LineSet* block, idx line) noexcept nogil:
    """Normalises a line again, in a type in which nothing underflows or overflows."""
    cdef const real* x = block.x + (line if block.columns else line * block.step)
    cdef real* y = block.y + (line if block.columns else line * block.y_step)
    cdef idx step = block.step if block.columns else 1, j
    cdef idx y_step = block.y_step if block.columns else 1
    cdef long double mean = x[0] + wide_total(block, line, x[0], False) / block.length
    cdef long double variance = wide_total(block, line, mean, True) / block.length
    cdef long double factor = 1 / sqrtl(variance + job.epsilon)
    for j in range(block.length):
        y[j * y_step] = (x[j * step] - mean) * factor * block.scale[j] + block.bias[j]


cdef void finish_layer_norm(const LineJob* job, const LineSet* block, idx piece) noexcept nogil:
    cdef idx i
    for i in range(block.count):
        if is_tiny(block.total[i]) or not isfinite(<real>block.total[i]):
            repair_line(job, block, i)
    cdef Epilogue epilogue = job.epilogue
    if not (epilogue.residual or has_steps(&epilogue)):
        return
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
    job.prepare, job.finish, job.epsilon = prepare_layer_norm, finish_layer_norm, epsilon
    job.epilogue, job.residual = epilogue, added
    return NULL if state.status else &plan.base
