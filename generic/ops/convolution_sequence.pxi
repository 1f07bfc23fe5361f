"""The checks that the two temporal convolutions share."""

from .calls cimport ConvCall
from .common cimport (
    CONVOLUTION, Planes, State, Window, dims, expect_shape, idx, sliding, told, window_over,
)
from .convolution cimport ConvolutionShape

include "frames.pxi"
include "results.pxi"


cdef ConvolutionShape check_sequence(
    State* state, const ConvCall* call, const Planes* x, idx kernel, idx groups, idx planes
) noexcept nogil:
    """Also sizes the results. `groups` and the output's `planes` are known to suit the input."""
    cdef Window window = window_over(state, x, sliding(1), sliding(1),
                                     sliding(kernel, call.dW, call.padW), CONVOLUTION)
    told(state, "inputFrameSize", call.inputFrameSize, x.planes)
    told(state, "outputFrameSize", call.outputFrameSize, planes)
    expect_shape(state, call.bias or call.gradBias, dims(planes))
    shape_results(state, call, sequence_like(x, planes, window.out[2]) if call.featFirst
                  else sequence_like(x, window.out[2], planes))
    return ConvolutionShape(window=window, batch=x.batch, groups=groups, inputs=x.planes // groups,
                            outputs=planes // groups, channels_last=not call.featFirst)
