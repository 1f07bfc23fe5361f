"""TH's conv2Dmm and conv2Dmv. A full convolution is the engine's backward pass.

Its arguments are under [conv2D] in pyx/signatures.toml.
"""

from .calls cimport ConvCall
from .common cimport (
    THNN_VALUE_ERROR, Shape, State, Tensor, ceil_div, dims, fail, idx, real, reals, refuse_shape,
    scratch, shape_output, take_workspace,
)
from .convolution cimport (
    ConvArrays, ConvolutionPlan, ConvolutionShape, plan_convolution, run_convolution,
)
from .reorder cimport Transposition, transposed_copy
from .summation cimport sum_kernels

include "convolution_layer.pxi"
include "options.pxi"


cdef real* reversed_taps(State* state, const Tensor* kernel) noexcept nogil:
    """A copy with each filter's taps in reverse order."""
    cdef real* copy = <real*>scratch(state, kernel.count, sizeof(real))
    cdef idx i, j, taps = kernel.size[2] * kernel.size[3]
    for i in range(kernel.count // taps if copy else 0):
        for j in range(taps):
            copy[(i + 1) * taps - 1 - j] = reals(kernel)[i * taps + j]
    return copy


cdef enum:
    ASIDE = 1 << 20  # This many elements of r are computed aside before they are added to it.


cdef void convolve_and_add(State* state, const ConvCall* call, int ndim) noexcept nogil:
    cdef const Tensor* input = call.input
    cdef const Tensor* kernel = call.kernel
    cdef Tensor* r = call.r
    cdef bint full = option_number(state, "vf", call.vf, "V", "F")
    cdef bint flip = option_number(state, "xc", call.xc, "X", "C") != full
    if input.ndim != ndim:
        refuse_shape(state, input, b"(N, I, H, W)" if ndim == 4 else b"(I, H, W)")
    if not 0 < call.dH < 1LL << 31 or not 0 < call.dW < 1LL << 31:
        fail(state, THNN_VALUE_ERROR, "srow and scol are %lld and %lld, expected 1 to 2147483647",
             call.dH, call.dW)
    if kernel.ndim != 4 or not kernel.count:
        refuse_shape(state, kernel, "(O, I, kH, kW)")
    if state.status:
        return
    cdef Shape shape = dims(kernel.size[full], kernel.size[1 - full], kernel.size[2],
                            kernel.size[3])
    cdef Tensor weight = kernel[0]
    weight.size = &shape.size[0]
    cdef ConvLayer layer = check_layer(state, call, input, &weight, 2,
                                       TRANSPOSED if full else PLAIN)
    cdef idx batch = input.size[0] if ndim == 4 else 1
    if call.beta != 0 and not r.data and batch:
        fail(state, THNN_VALUE_ERROR, "r is required, since beta is %g and not 0", call.beta)
    shape_output(state, r, layer.output)
    if state.status or not r.count:
        return

    cdef ConvolutionShape* chunk = &layer.convolution
    cdef idx sample = r.count // batch
    cdef real* aside = NULL
    if call.beta != 0 or call.alpha != 1:
        chunk.batch = ceil_div(batch, ceil_div(batch, max(1, ASIDE // sample)))
        aside = <real*>scratch(state, chunk.batch * sample, sizeof(real))
    cdef ConvolutionPlan* plan = plan_convolution(state, chunk, direction_of(call, full))
    cdef char* workspace = take_workspace(state, &plan.workspace) if plan else NULL
    cdef ConvArrays arrays = arrays_of(call)
    arrays.target = aside or reals(r)
    arrays.weight = reversed_taps(state, kernel) if flip else reals(kernel)
    if full:
        arrays.weight = transposed_copy(state, arrays.weight, Transposition(
            outer=1, first=kernel.size[0], second=kernel.size[1], inner=chunk.window.taps))
    if state.status:
        return
    cdef idx start, done = 0
    while done < batch:
        start = min(done, batch - chunk.batch)  # The last chunk overlaps the one before.
        arrays.source = reals(input) + start * (input.count // batch)
        run_convolution(plan, arrays, workspace, &state.report)
        if aside:
            sum_kernels(state.isa).combine(
                reals(r) + done * sample, <real>call.beta, <real>call.alpha,
                aside + (done - start) * sample, 0, 1, (start + chunk.batch - done) * sample)
        done = start + chunk.batch


cdef void conv2Dmm(State* state, const ConvCall* call) noexcept nogil:
    convolve_and_add(state, call, ndim=4)


cdef void conv2Dmv(State* state, const ConvCall* call) noexcept nogil:
    convolve_and_add(state, call, ndim=3)
