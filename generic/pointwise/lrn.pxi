"""Local response normalisation. A piece of work is a strip of one image, through all its channels.

Channels-last pixels are first copied to a buffer, with zeros between them for the windows to reach.
"""

from libc.math cimport exp2, fabs, powl
from libc.string cimport memcpy, memset

from .channelwise cimport ChannelView, ChannelwisePlan
from .common cimport State, ceil_div, for_each, idx, real, reserve, round_up, scratch, threads_for
from .overflow cimport overflowed, start_watch

include "channel_view.pxi"


cdef extern from "pointwise/lrn.h" nogil:
    ctypedef struct LRN:
        idx channels, pitch, y_pitch, behind, ahead
        real k, factor, beta, least, most

    enum:
        LRN_STRIP

    ctypedef struct LRNKernels:
        bint forward(real* y, const real* x, idx pixels, const LRN* layer) nogil
        bint forward_pixels(real* y, idx y_step, const real* x, idx x_step, idx count,
                            const LRN* layer) nogil
        bint backward(real* result, real* terms, const real* x, const real* g, idx pixels,
                      const LRN* layer) nogil

    const LRNKernels* lrn_kernels(int isa)


cdef struct LRNPlan:
    ChannelwisePlan base
    const LRNKernels* kernels
    LRN layer
    ChannelView view
    int threads
    idx strip, strips  # the pixels in a strip, and the strips in an image
    idx buffer_size  # Each worker has one for the backward pass's terms, or for copied pixels.


cdef struct LRNJob:
    const LRNPlan* plan
    const real* x
    const real* g  # NULL in the forward pass
    real* y
    real* buffers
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
        y[channel * m.y_pitch] = direct
        if g:
            terms[channel] = direct * x[channel * m.pitch] / base
    for channel in range(m.channels if g else 0):
        total = 0
        for c in range(max(channel - m.ahead, 0), min(channel + m.behind + 1, m.channels)):
            total += terms[c]
        y[channel * m.y_pitch] -= 2 * total * m.factor * m.beta * x[channel * m.pitch]


cdef bint lrn_pixels(
    const LRNPlan* plan, real* y, const real* x, idx pixels, real* buffer
) noexcept nogil:
    cdef idx gap = plan.layer.ahead, step = plan.layer.channels + gap, i
    memset(buffer, 0, (pixels * step + gap) * sizeof(real))
    for i in range(pixels):
        memcpy(buffer + gap + i * step, x + i * plan.view.input.position,
               plan.layer.channels * sizeof(real))
    return plan.kernels.forward_pixels(y, plan.view.output.position, buffer + gap, step, pixels,
                                       &plan.layer)


cdef void lrn_strip(const void* context, idx piece, int worker) noexcept nogil:
    cdef LRNJob* job = <LRNJob*>context
    cdef const LRNPlan* plan = job.plan
    cdef const ChannelView* view = &plan.view
    cdef const LRN* m = &plan.layer
    cdef idx sample = piece // plan.strips, first = piece % plan.strips * plan.strip, i
    cdef idx pixels = min(plan.strip, view.positions - first)
    cdef idx at = sample * view.input.sample + first * view.input.position
    cdef real* y = job.y + sample * view.output.sample + first * view.output.position
    cdef real* buffer = job.buffers + worker * plan.buffer_size if plan.buffer_size else NULL
    cdef bint in_range, watch = start_watch()
    if job.g:
        in_range = plan.kernels.backward(y, buffer, job.x + at, job.g + at, pixels, m)
    elif buffer:
        in_range = lrn_pixels(plan, y, job.x + at, pixels, buffer)
    else:
        in_range = plan.kernels.forward(y, job.x + at, pixels, m)
    if overflowed(watch) or not in_range:
        job.fell_back = True
        for i in range(pixels):
            lrn_in_long_double(m, y + i * view.output.position, job.x + at,
                               job.g + at if job.g else NULL, <long double*>buffer)
            at += view.input.position


cdef bint run_lrn(
    const ChannelwisePlan* base, const real* x, const real* g, real* y, char* workspace
) noexcept nogil:
    cdef const LRNPlan* plan = <const LRNPlan*>base
    cdef LRNJob job = LRNJob(plan, x, g, y, <real*>workspace, False)
    for_each(lrn_strip, &job, plan.view.samples * plan.strips, plan.threads)
    return job.fell_back


cdef ChannelwisePlan* reshape_lrn(
    State* state, ChannelView view, bint backward, idx size, double alpha, double beta, double k
) noexcept nogil:
    cdef bint last = not backward and is_matrix(state, &view)
    cdef LRNPlan* plan = <LRNPlan*>scratch(state, 1, sizeof(LRNPlan))
    if not plan:
        return NULL
    cdef idx channels = view.channels
    plan.kernels, plan.view = lrn_kernels(state.isa), view
    plan.threads = threads_for(state, 2.0 * view.samples * channels * view.positions)
    # The gradient holds base ** (-beta - 1), which may span three quarters of the exponent's range.
    cdef real most = exp2((96 if sizeof(real) == 4 else 768) / (1 + fabs(beta)))
    plan.layer = LRN(channels=channels, pitch=view.input.channel, y_pitch=view.output.channel,
                     behind=min((size - 1) // 2, channels), ahead=min(size // 2, channels), k=k,
                     factor=alpha / size, beta=beta, least=1 / most, most=most)
    plan.strip, plan.buffer_size = LRN_STRIP, backward * channels * LRN_STRIP
    if last:  # The buffer fits the L1 cache.
        plan.strip = ceil_div(2048, channels)
        plan.buffer_size = round_up((plan.strip + 1) * (channels + plan.layer.ahead), 16)
    plan.strips = ceil_div(view.positions, plan.strip)
    plan.base.algorithm = b"pixels" if last else b"strips"
    plan.base.run, plan.base.workspace.bytes = run_lrn, 0
    if plan.buffer_size:
        reserve(&plan.base.workspace, plan.buffer_size, plan.threads * sizeof(real))
    return &plan.base
