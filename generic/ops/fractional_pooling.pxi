"""The checks and both verbs of the fractional max poolings."""

from .calls cimport PoolCall
from .common cimport (
    THNN_VALUE_ERROR, Planes, State, Tensor, Window, dims, expect_shape, fail, idx, reals, sliding,
)
from .pooling cimport fractional_max_pool

include "pooling_calls.pxi"


cdef void fractional_pooling(
    State* state, const PoolCall* call, const Planes* x, const idx* out, const idx* kernel,
    const char* letters,
) noexcept nogil:
    """`letters` are the axes' names in THNN. The stride of 1 only bounds how windows overlap."""
    cdef const Tensor* samples = call.randomSamples
    cdef Window window = Window(axis=[sliding(1), sliding(1), sliding(1)], out=[1, 1, 1],
                                out_volume=1, taps=1)
    cdef idx i
    for i in range(3 - x.axes, 3):
        if not 1 <= kernel[i] < x.size[i]:
            fail(state, THNN_VALUE_ERROR,
                 "poolSize%c is %lld, expected 1 or more and below input's length %lld",
                 letters[i], kernel[i], x.size[i])
        elif not 1 <= out[i] <= x.size[i] - kernel[i]:
            fail(state, THNN_VALUE_ERROR,
                 "output%c is %lld, expected 1 to %lld, input's length less poolSize%c",
                 letters[i], out[i], x.size[i] - kernel[i], letters[i])
        else:
            window.axis[i].size, window.axis[i].kernel = x.size[i], kernel[i]
            window.axis[i].out = window.out[i] = out[i]
            window.out_volume *= out[i]
    if call.gradInput:
        max_pooling(state, call, x, window)
        return

    expect_shape(state, samples, dims(x.batch, x.planes, x.axes))
    shape_maxima(state, call, x, &window)
    for i in range(0 if state.status else samples.count):
        # A sample of 1 passes, since one just below it may have been rounded up to float32.
        if not 0 <= reals(samples)[i] <= 1:
            fail(state, THNN_VALUE_ERROR, "%s holds %g at flat position %lld, expected 0 to 1",
                 samples.name, <double>reals(samples)[i], i)
    fractional_max_pool(state, x, &window, reals(call.input), reals(samples), reals(call.output),
                        <idx*>call.indices.data)
