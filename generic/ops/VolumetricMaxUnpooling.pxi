"""VolumetricMaxUnpooling: puts each maximum back at its index.

Its arguments are under [VolumetricMaxUnpooling] in pyx/signatures.toml.
"""

from .calls cimport PoolCall
from .common cimport IDX_MAX, Planes, State, planes_of, within

include "pooling_calls.pxi"
include "unpooling.pxi"


cdef void VolumetricMaxUnpooling(State* state, const PoolCall* call) noexcept nogil:
    cdef Planes x = planes_of(state, call.input, 3)
    cdef Planes y = output_planes(state, call, &x, [call.outputT, call.outputH, call.outputW])
    expect_length(state, "oT", call.outputT, y.size[0])
    expect_length(state, "oW", call.outputW, y.size[2])
    expect_length(state, "oH", call.outputH, y.size[1])
    # THNN's signature has strides and paddings, although flat indices need neither.
    within(state, "dT", call.dT, 1, IDX_MAX)
    within(state, "pT", call.padT, 0, IDX_MAX)
    within(state, "dW", call.dW, 1, IDX_MAX)
    within(state, "pW", call.padW, 0, IDX_MAX)
    within(state, "dH", call.dH, 1, IDX_MAX)
    within(state, "pH", call.padH, 0, IDX_MAX)
    unpool(state, call, &x, y.size)
