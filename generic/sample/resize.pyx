"""Padding and upsampling. Each operator checks its sizes and names its rule."""

from libc.stdint cimport INT32_MAX

from .common cimport (
    IDX_MAX, THNN_VALUE_ERROR, Planes, State, Tensor, expect_shape, fail, idx, planes_of,
    refuse_shape, shape_like, shape_output, times, told, within,
)

include "resize_engine.pxi"


cdef Map identity(Rule rule, Planes x) noexcept nogil:
    return Map(rule=rule, x=x, out=[x.size[0], x.size[1], x.size[2]], lead=[0, 0, 0])


cdef void forward(State* state, Map map, const Tensor* input, Tensor* output) noexcept nogil:
    shape_output(state, output, shape_like(&map.x, map.x.planes, map.out))
    apply(state, &map, input, output, False)


cdef void backward(
    State* state, Map map, const Tensor* gradOutput, Tensor* gradInput
) noexcept nogil:
    expect_shape(state, gradOutput, shape_like(&map.x, map.x.planes, map.out))
    shape_output(state, gradInput, shape_like(&map.x, map.x.planes, map.x.size))
    apply(state, &map, gradOutput, gradInput, True)


# Padding

cdef void pad_axis(
    State* state, Map* map, int axis, const char* first, idx before, const char* last, idx after
) noexcept nogil:
    cdef idx n = map.x.size[axis], most = n - 1 if map.rule == REFLECT else INT32_MAX
    map.lead[axis] = within(state, first, before, -INT32_MAX, most)
    map.out[axis] = map.lead[axis] + n + within(state, last, after, -INT32_MAX, most)
    if map.out[axis] < 1:
        fail(state, THNN_VALUE_ERROR,
             "%s is %lld and %s is %lld, expected them to leave some of input's length %lld",
             first, before, last, after, n)


cdef Map spatial_padding(
    State* state, Rule rule, const Tensor* input, idx left, idx right, idx top, idx bottom
) noexcept nogil:
    cdef Map map = identity(rule, planes_of(state, input, 2))
    pad_axis(state, &map, 2, "pad_l", left, "pad_r", right)
    pad_axis(state, &map, 1, "pad_t", top, "pad_b", bottom)
    return map


cdef Map volumetric_padding(
    State* state, const Tensor* input, idx left, idx right, idx top, idx bottom, idx front, idx back
) noexcept nogil:
    cdef Map map = identity(REPLICATE, planes_of(state, input, 3))
    pad_axis(state, &map, 2, "pleft", left, "pright", right)
    pad_axis(state, &map, 1, "ptop", top, "pbottom", bottom)
    pad_axis(state, &map, 0, "pfront", front, "pback", back)
    return map


cdef void SpatialReflectionPadding_updateOutput(
    State* state, const Tensor* input, Tensor* output,
    idx pad_l, idx pad_r, idx pad_t, idx pad_b,
) noexcept nogil:
    cdef Map map = spatial_padding(state, REFLECT, input, pad_l, pad_r, pad_t, pad_b)
    forward(state, map, input, output)


cdef void SpatialReflectionPadding_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    idx pad_l, idx pad_r, idx pad_t, idx pad_b,
) noexcept nogil:
    cdef Map map = spatial_padding(state, REFLECT, input, pad_l, pad_r, pad_t, pad_b)
    backward(state, map, gradOutput, gradInput)


cdef void SpatialReplicationPadding_updateOutput(
    State* state, const Tensor* input, Tensor* output,
    idx pad_l, idx pad_r, idx pad_t, idx pad_b,
) noexcept nogil:
    cdef Map map = spatial_padding(state, REPLICATE, input, pad_l, pad_r, pad_t, pad_b)
    forward(state, map, input, output)


cdef void SpatialReplicationPadding_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    idx pad_l, idx pad_r, idx pad_t, idx pad_b,
) noexcept nogil:
    cdef Map map = spatial_padding(state, REPLICATE, input, pad_l, pad_r, pad_t, pad_b)
    backward(state, map, gradOutput, gradInput)


cdef void VolumetricReplicationPadding_updateOutput(
    State* state, const Tensor* input, Tensor* output,
    idx pleft, idx pright, idx ptop, idx pbottom, idx pfront, idx pback,
) noexcept nogil:
    cdef Map map = volumetric_padding(state, input, pleft, pright, ptop, pbottom, pfront, pback)
    forward(state, map, input, output)


cdef void VolumetricReplicationPadding_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    idx pleft, idx pright, idx ptop, idx pbottom, idx pfront, idx pback,
) noexcept nogil:
    cdef Map map = volumetric_padding(state, input, pleft, pright, ptop, pbottom, pfront, pback)
    backward(state, map, gradOutput, gradInput)


# Upsampling

cdef Map nearest(State* state, const Tensor* input, int axes, idx scale) noexcept nogil:
    cdef Map map = identity(NEAREST, planes_of(state, input, axes))
    cdef int axis
    scale = within(state, "scale_factor", scale, 1, INT32_MAX)
    for axis in range(3 - axes, 3):
        map.out[axis] = times(map.out[axis], scale)
    return map


cdef void SpatialUpSamplingNearest_updateOutput(
    State* state, const Tensor* input, Tensor* output, idx scale_factor
) noexcept nogil:
    forward(state, nearest(state, input, 2, scale_factor), input, output)


cdef void SpatialUpSamplingNearest_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput, idx scale_factor
) noexcept nogil:
    backward(state, nearest(state, input, 2, scale_factor), gradOutput, gradInput)


cdef void VolumetricUpSamplingNearest_updateOutput(
    State* state, const Tensor* input, Tensor* output, idx scale_factor
) noexcept nogil:
    forward(state, nearest(state, input, 3, scale_factor), input, output)


cdef void VolumetricUpSamplingNearest_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput, idx scale_factor
) noexcept nogil:
    backward(state, nearest(state, input, 3, scale_factor), gradOutput, gradInput)


cdef Map linear(State* state, const Tensor* tensor, int axes, bint align_corners) noexcept nogil:
    """Both ends of the map start with the tensor's sizes."""
    if tensor.ndim != axes + 2:
        refuse_shape(state, tensor, b"(N, C, H, W)" if axes == 2 else b"(N, C, T, H, W)")
    cdef Rule rule = LINEAR_CORNERS if align_corners else LINEAR_EDGES
    return identity(rule, planes_of(state, tensor, axes))


cdef void linear_forward(
    State* state, const Tensor* input, Tensor* output, int axes, idx depth, idx height, idx width,
    bint align_corners,
) noexcept nogil:
    cdef Map map = linear(state, input, axes, align_corners)
    map.out[0] = within(state, "outputDepth", depth, 1, IDX_MAX)
    map.out[1] = within(state, "outputHeight", height, 1, IDX_MAX)
    map.out[2] = within(state, "outputWidth", width, 1, IDX_MAX)
    forward(state, map, input, output)


cdef void linear_backward(
    State* state, const Tensor* gradOutput, Tensor* gradInput, int axes, idx batch, idx planes,
    idx depth, idx height, idx width, idx out_depth, idx out_height, idx out_width,
    bint align_corners,
) noexcept nogil:
    cdef Map map = linear(state, gradOutput, axes, align_corners)
    told(state, "nbatch", batch, map.x.batch)
    told(state, "nchannels", planes, map.x.planes)
    told(state, "outputDepth", out_depth, map.out[0])
    told(state, "outputHeight", out_height, map.out[1])
    told(state, "outputWidth", out_width, map.out[2])
    map.x.size[0] = within(state, "inputDepth", depth, 1, IDX_MAX)
    map.x.size[1] = within(state, "inputHeight", height, 1, IDX_MAX)
    map.x.size[2] = within(state, "inputWidth", width, 1, IDX_MAX)
    backward(state, map, gradOutput, gradInput)


cdef void SpatialUpSamplingBilinear_updateOutput(
    State* state, const Tensor* input, Tensor* output, idx outputHeight, idx outputWidth,
    bint align_corners,
) noexcept nogil:
    linear_forward(state, input, output, 2, 1, outputHeight, outputWidth, align_corners)


cdef void SpatialUpSamplingBilinear_updateGradInput(
    State* state, const Tensor* gradOutput, Tensor* gradInput, idx nbatch, idx nchannels,
    idx inputHeight, idx inputWidth, idx outputHeight, idx outputWidth, bint align_corners,
) noexcept nogil:
    linear_backward(state, gradOutput, gradInput, 2, nbatch, nchannels, 1, inputHeight, inputWidth,
                    1, outputHeight, outputWidth, align_corners)


cdef void VolumetricUpSamplingTrilinear_updateOutput(
    State* state, const Tensor* input, Tensor* output, idx outputDepth, idx outputHeight,
    idx outputWidth, bint align_corners,
) noexcept nogil:
    linear_forward(state, input, output, 3, outputDepth, outputHeight, outputWidth, align_corners)


cdef void VolumetricUpSamplingTrilinear_updateGradInput(
    State* state, const Tensor* gradOutput, Tensor* gradInput, idx nbatch, idx nchannels,
    idx inputDepth, idx inputHeight, idx inputWidth, idx outputDepth, idx outputHeight,
    idx outputWidth, bint align_corners,
) noexcept nogil:
    linear_backward(state, gradOutput, gradInput, 3, nbatch, nchannels, inputDepth, inputHeight,
                    inputWidth, outputDepth, outputHeight, outputWidth, align_corners)
