"""Local response normalisation. A piece of work is a strip of one image, through all its channels.

The kernels are planar. An array in any other layout is converted in the workspace.
"""

from libc.math cimport exp2, fabs, powl

from .channelwise cimport ChannelView, ChannelwisePlan
from .common cimport State, Workspace, ceil_div, for_each, idx, real, reserve, scratch, threads_for
from .overflow cimport overflowed, start_watch
from .planar cimport PlanarCopy, close_planar, open_planar, plan_planar


cdef extern from "pointwise/lrn.h" nogil:
    ctypedef struct LRN:
        idx channels, pitch, behind, ahead
        real k, factor, beta, least, most

    enum:
        LRN_STRIP

    ctypedef struct LRNKernels:
        bint forward(real* y, const real* x, idx pixels, const LRN* layer) nogil
        bint backward(real* result, real* terms, const real* x, const real* g, idx pixels,
                      const LRN* layer) nogil

    const LRNKernels* lrn_kernels(int isa)


cdef struct LRNPlan:
    ChannelwisePlan base
    const LRNKernels* kernels
    LRN layer
    PlanarCopy x, g, y
    bint backward
    int threads
    idx samples, strips  # `strips` counts those of one image


cdef struct LRNJob:
    const LRNPlan* plan
    const real* x
    const real* g  # NULL in the forward pass
    real* y
    real* terms  # a strip for each worker, in the backward pass
    bint fell_back


cdef void lrn_in_long_double(
    const LRN* m, real* y, const real* x, const real* g, long double* terms
) noexcept nogil:
    """The kernels' work on one pixel, in a type whose range holds the square of any `real`."""
    cdef long double base, direct, total
    cdef idx channel, c
    for channel in range(m.channels):
        total = 0
        for c in range(max(channel - m.behind, 0), min(channel + m.ahead + 1, m.channels)):
            total += <long double>x[c * m.pitch] * x[c * m.pitch]
        base = m.k + m.factor * total
        direct = (g if g else x)[channel * m.pitch] * powl(base, -m.beta)
        y[channel * m.pitch] = direct
        if g:
            terms[channel] = direct * x[channel * m.pitch] / base
    for channel in range(m.channels if g else 0):
        total = 0
        for c in range(max(channel - m.ahead, 0), min(channel + m.behind + 1, m.channels)):
            total += terms[c]
        y[channel * m.pitch] -= 2 * total * m.factor * m.beta * x[channel * m.pitch]


cdef void lrn_strip(const void* context, idx piece, int worker) noexcept nogil:
    cdef LRNJob* job = <LRNJob*>context
    cdef const LRN* m = &job.plan.layer
    cdef idx first = piece % job.plan.strips * LRN_STRIP, i
    cdef idx pixels = min(<idx>LRN_STRIP, m.pitch - first)
    cdef idx at = piece // job.plan.strips * m.channels * m.pitch + first
    cdef real* terms = job.terms + worker * m.channels * LRN_STRIP if job.g else NULL
    cdef bint in_range, watch = start_watch()
    if job.g:
        in_range = job.plan.kernels.backward(job.y + at, terms, job.x + at, job.g + at, pixels, m)
    else:
        in_range = job.plan.kernels.forward(job.y + at, job.x + at, pixels, m)
    if overflowed(watch) or not in_range:
        job.fell_back = True
        for i in range(at, at + pixels):
            lrn_in_long_double(m, job.y + i, job.x + i, job.g + i if job.g else NULL,
                               <long double*>terms)


cdef bint run_lrn(
    const ChannelwisePlan* base, const real* x, const real* g, real* y, char* workspace
) noexcept nogil:
    cdef const LRNPlan* plan = <const LRNPlan*>base
    cdef LRNJob job = LRNJob(plan, open_planar(&plan.x, x, workspace, False), NULL,
                             open_planar(&plan.y, y, workspace, True), <real*>workspace, False)
    if plan.backward:
        job.g = open_planar(&plan.g, g, workspace, False)
    for_each(lrn_strip, &job, plan.samples * plan.strips, plan.threads)
    close_planar(&plan.y, y, workspace)
    return job.fell_back


cdef ChannelwisePlan* reshape_lrn(
    State* state, ChannelView view, bint backward, idx size, double alpha, double beta, double k
) noexcept nogil:
    cdef LRNPlan* plan = <LRNPlan*>scratch(state, 1, sizeof(LRNPlan))
    if not plan:
        return NULL
    cdef idx samples = view.samples, channels = view.channels, pixels = view.positions
    plan.kernels, plan.backward = lrn_kernels(state.isa), backward
    plan.samples, plan.strips = samples, ceil_div(pixels, LRN_STRIP)
    plan.threads = threads_for(state, 2.0 * samples * channels * pixels)
    # The gradient holds base ** (-beta - 1), which may span three quarters of the exponent's range.
    cdef real most = exp2((96 if sizeof(real) == 4 else 768) / (1 + fabs(beta)))
    plan.layer = LRN(channels=channels, pitch=pixels, behind=min((size - 1) // 2, channels),
                     ahead=min(size // 2, channels), k=k, factor=alpha / size, beta=beta,
                     least=1 / most, most=most)
    cdef Workspace* workspace = &plan.base.workspace
    plan.base.algorithm, plan.base.run, workspace.bytes = b"strips", run_lrn, 0
    if backward:  # The terms come first in the workspace.
        reserve(workspace, plan.threads * channels, LRN_STRIP * sizeof(real))
        plan_planar(state, workspace, &plan.g, view.input, samples, channels, pixels)
    plan_planar(state, workspace, &plan.x, view.input, samples, channels, pixels)
    plan_planar(state, workspace, &plan.y, view.output, samples, channels, pixels)
    return &plan.base
