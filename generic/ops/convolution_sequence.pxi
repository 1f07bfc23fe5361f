"""The checks that the two temporal convolutions share."""

from .common cimport (
    CONVOLUTION, Axis, Planes, State, Tensor, idx, planes_of, refuse_shape, shape_like, sliding,
    window_over,
)
from .convolution cimport ConvolutionShape

include "convolution_layer.pxi"


cdef ConvLayer check_sequence(
    State* state, const Tensor* input, bint features_first, Axis w, idx groups, idx planes
) noexcept nogil:
    """`groups` and the output's `planes` are known to suit the input."""
    cdef Planes x = planes_of(state, input, 1)
    cdef ConvLayer layer
    if not features_first:
        x.planes, x.size[2] = x.size[2], x.planes
    layer.convolution = ConvolutionShape(
        window=window_over(state, &x, sliding(1), sliding(1), w, CONVOLUTION), batch=x.batch,
        groups=groups, inputs=x.planes // groups, outputs=planes // groups,
        channels_last=not features_first,
    )
    layer.planes, layer.output = planes, shape_like(&x, planes, layer.convolution.window.out)
    if not features_first:
        layer.output.size[x.batched] = layer.convolution.window.out[2]
        layer.output.size[x.batched + 1] = planes
    return layer


cdef idx count_features(State* state, const Tensor* input, bint features_first) noexcept nogil:
    if not 2 <= input.ndim <= 3 or not input.size[input.ndim - 1] or not input.size[input.ndim - 2]:
        refuse_shape(state, input, b"([N,] F, L), empty only in N" if features_first else
                     b"([N,] L, F), empty only in N")
        return 1
    return input.size[input.ndim - 1 - features_first]
