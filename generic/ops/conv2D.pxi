"""TH's conv2Dmm and conv2Dmv. A full convolution is the engine's backward pass."""

from libc.string cimport strcmp

from .common cimport (
    THNN_AUTO, THNN_VALUE_ERROR, Shape, State, Tensor, accreal, ceil_div, dims, fail, idx, real,
    reals, refuse_shape, scratch, shape_output, sliding, take_workspace,
)
from .convolution cimport (
    BACKWARD, FORWARD, ConvArrays, ConvolutionPlan, ConvolutionShape, plan_convolution,
    run_convolution,
)
from .reorder cimport Transposition, transposed_copy
from .summation cimport sum_kernels

include "convolution_layer.pxi"


cdef bint is_second(
    State* state, const char* name, const char* value, const char* first, const char* second
) noexcept nogil:
    if strcmp(value, first) and strcmp(value, second):
        fail(state, THNN_VALUE_ERROR, '%s is "%.20s", expected "%s" or "%s"',
             name, value, first, second)
    return not strcmp(value, second)


cdef real* flipped(State* state, const Tensor* kernel) noexcept nogil:
    """A copy with each filter's taps in reverse order."""
    cdef real* copy = <real*>scratch(state, kernel.count, sizeof(real))
    cdef idx i, j, taps = kernel.size[2] * kernel.size[3]
    for i in range(kernel.count // taps if copy else 0):
        for j in range(taps):
            copy[(i + 1) * taps - 1 - j] = reals(kernel)[i * taps + j]
    return copy


cdef enum:
    ASIDE = 1 << 20  # This many elements of r are computed aside before they are added to it.


cdef void conv2D(
    State* state, int ndim, Tensor* r, accreal beta, accreal alpha, const Tensor* input,
    const Tensor* kernel, idx srow, idx scol, const char* vf, const char* xc,
) noexcept nogil:
    cdef bint full = is_second(state, "vf", vf, "V", "F")
    cdef bint flip = is_second(state, "xc", xc, "X", "C") != full
    if input.ndim != ndim:
        refuse_shape(state, input, b"(N, I, H, W)" if ndim == 4 else b"(I, H, W)")
    if not 0 < srow < 1LL << 31 or not 0 < scol < 1LL << 31:
        fail(state, THNN_VALUE_ERROR, "srow and scol are %lld and %lld, expected 1 to 2147483647",
             srow, scol)
    if kernel.ndim != 4 or not kernel.count:
        refuse_shape(state, kernel, "(O, I, kH, kW)")
    if state.status:
        return
    cdef LayerForm form = plain(2, sliding(1), sliding(THNN_AUTO, srow), sliding(THNN_AUTO, scol),
                                1)
    cdef Shape shape = dims(kernel.size[full], kernel.size[1 - full], kernel.size[2],
                            kernel.size[3])
    cdef Tensor weight = kernel[0]
    weight.size = &shape.size[0]
    cdef ConvLayer layer = check_layer(state, input, &weight,
                                       transposed(form, 0, 0, 0) if full else form)
    cdef idx batch = input.size[0] if ndim == 4 else 1
    if beta != 0 and not r.data and batch:
        fail(state, THNN_VALUE_ERROR, "r is required, since beta is %g and not 0", beta)
    shape_output(state, r, layer.output)
    if state.status or not r.count:
        return

    cdef ConvolutionShape convolution = layer.convolution
    cdef idx sample = r.count // batch
    cdef real* aside = NULL
    if beta != 0 or alpha != 1:
        convolution.batch = ceil_div(batch, ceil_div(batch, max(1, ASIDE // sample)))
        aside = <real*>scratch(state, convolution.batch * sample, sizeof(real))
    cdef ConvolutionPlan* plan = plan_convolution(state, &convolution,
                                                  BACKWARD if full else FORWARD)
    cdef char* workspace = take_workspace(state, &plan.workspace) if plan else NULL
    cdef ConvArrays arrays = arrays_of(NULL, NULL, NULL, NULL)
    arrays.target = aside if aside else reals(r)
    arrays.weight = flipped(state, kernel) if flip else reals(kernel)
    if full:
        arrays.weight = transposed_copy(state, arrays.weight, Transposition(
            outer=1, first=kernel.size[0], second=kernel.size[1], inner=convolution.window.taps
        ))
    if state.status:
        return
    cdef idx start, done = 0
    while done < batch:
        start = min(done, batch - convolution.batch)  # The last chunk overlaps the one before.
        arrays.source = reals(input) + start * (input.count // batch)
        run_convolution(plan, arrays, workspace, &state.report)
        if aside:
            sum_kernels(state.isa).combine(
                reals(r) + done * sample, <real>beta, <real>alpha, aside + (done - start) * sample,
                0, 1, (start + convolution.batch - done) * sample,
            )
        done = start + convolution.batch


cdef void conv2Dmm(
    State* state, Tensor* r, accreal beta, accreal alpha, const Tensor* input, const Tensor* kernel,
    idx srow, idx scol, const char* vf, const char* xc,
) noexcept nogil:
    conv2D(state, 4, r, beta, alpha, input, kernel, srow, scol, vf, xc)


cdef void conv2Dmv(
    State* state, Tensor* r, accreal beta, accreal alpha, const Tensor* input, const Tensor* kernel,
    idx srow, idx scol, const char* vf, const char* xc,
) noexcept nogil:
    conv2D(state, 3, r, beta, alpha, input, kernel, srow, scol, vf, xc)
