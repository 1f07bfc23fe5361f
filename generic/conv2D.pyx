"""TH's conv2Dmm and conv2Dmv. A full convolution is the engine's backward pass."""

from libc.string cimport strcmp

from .convolution cimport BACKWARD, FORWARD, Convolution, plan_convolution, run_convolution

include "generic/convolution/checks.pxi"
include "generic/rows.pxi"


cdef bint is_second(
    State* state, const char* name, const char* value, const char* first, const char* second
) noexcept nogil:
    if strcmp(value, first) and strcmp(value, second):
        fail(state, THNN_VALUE_ERROR, '%s is "%.20s", expected "%s" or "%s"',
             name, value, first, second)
    return not strcmp(value, second)


cdef const real* rearranged(
    State* state, const Tensor* kernel, bint flip, bint swap_planes
) noexcept nogil:
    if not flip and not swap_planes:
        return reals(kernel)
    cdef real* copy = <real*>scratch(state, kernel.count, sizeof(real))
    cdef idx outputs = kernel.size[0], inputs = kernel.size[1]
    cdef idx o, i, j, taps = kernel.size[2] * kernel.size[3]
    cdef const real* source = reals(kernel)
    cdef real* target
    for o in range(outputs if copy else 0):
        for i in range(inputs):
            target = copy + (i * outputs + o if swap_planes else o * inputs + i) * taps
            for j in range(taps):
                target[taps - 1 - j if flip else j] = source[j]
            source += taps
    return copy


cdef void transpose_convolution(State* state, Convolution* convolution, Planes* x) noexcept nogil:
    """Makes x, the input of a full convolution, into its output."""
    cdef Axis* axis = convolution.window.axis
    cdef int i
    for i in range(1, 3):
        if times(x.size[i], axis[i].stride) > IDX_MAX // 8:
            fail(state, THNN_MEMORY_ERROR, "r is too large: %lld positions with a stride of %lld",
                 x.size[i], axis[i].stride)
            return
        axis[i].out, axis[i].pad = x.size[i], 0
        axis[i].size = x.size[i] = (x.size[i] - 1) * axis[i].stride + axis[i].kernel
    convolution.inputs, convolution.outputs = convolution.outputs, convolution.inputs


cdef enum:
    CHUNK = 1 << 20  # elements of r that are computed aside before they are added to it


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
    cdef Planes x = planes_of(state, input, 2)
    expect_kernels(state, kernel)
    if state.status:
        return
    # For the checks, a full convolution is one that is padded enough for any kernel.
    cdef Convolution convolution = check_convolution(
        state, &x, kernel, sliding(THNN_AUTO, srow, full * kernel.size[2]),
        sliding(THNN_AUTO, scol, full * kernel.size[3]),
    )
    if beta != 0 and not r.data and x.batch:
        fail(state, THNN_VALUE_ERROR, "r is required, since beta is %g and not 0", beta)
    if full:
        transpose_convolution(state, &convolution, &x)
        shape_output(state, r, shape_like(&x, convolution.inputs, x.size))
    else:
        shape_output(state, r, output_shape(&x, &convolution))
    if state.status or not r.count:
        return

    cdef idx sample = r.count // x.batch
    cdef real* aside = NULL
    if beta != 0 or alpha != 1:
        convolution.batch = ceil_div(x.batch, ceil_div(x.batch, max(1, CHUNK // sample)))
        aside = <real*>scratch(state, convolution.batch * sample, sizeof(real))
    cdef void* plan = plan_convolution(state, &convolution, BACKWARD if full else FORWARD,
                                       rearranged(state, kernel, flip, full), NULL)
    if state.status:
        return
    cdef idx start, done = 0
    while done < x.batch:
        start = min(done, x.batch - convolution.batch)  # The last chunk overlaps the one before.
        run_convolution(plan, aside if aside else reals(r), reals(input) + start * x.planes * x.volume)
        if aside:
            row_kernels(state.isa).combine(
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
