"""TemporalSubSampling: a scaled sum over a window of frames, feature by feature.

Its arguments are under [TemporalSubSampling] in pyx/signatures.toml.
"""

from .calls cimport PoolCall
from .common cimport (
    IDX_MAX, THNN_VALUE_ERROR, Planes, State, Window, expect_shape, fail, idx, sliding, told,
    within,
)

include "frames.pxi"
include "pooling_calls.pxi"
include "subsampling.pxi"


cdef void TemporalSubSampling(State* state, const PoolCall* call) noexcept nogil:
    """Unlike other strides, this one may be 2**31 or more."""
    cdef Planes x = frames_of(state, call.input)
    cdef idx length = x.size[2], kW = call.kW
    if not 1 <= kW <= length:
        fail(state, THNN_VALUE_ERROR,
             "kW is %lld, expected 1 to %lld, the L of input's shape ([N,] L, F)", kW, length)
    within(state, "dW", call.dW, 1, IDX_MAX)
    told(state, "inputFrameSize", call.inputFrameSize, x.planes)
    cdef idx out = 1 if state.status else (length - kW) // call.dW + 1
    cdef Window window = Window(axis=[sliding(1), sliding(1), sliding(kW, call.dW)],
                                out=[1, 1, out], out_volume=out, taps=kW)
    expect_shape(state, call.gradOutput, pooled_shape(&x, &window))
    subsampling(state, call, &x, window)
