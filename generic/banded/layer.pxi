"""A layer by itself: its checks, its stride phases and the size of its output."""

from libc.stdint cimport INT32_MAX

from .banded cimport FEWEST_IN_LANES, ISA_COUNT, BandedLayer
from .border cimport ZERO_BORDER
from .common cimport (
    CONVOLUTION, THNN_VALUE_ERROR, Axis, Planes, State, Window, fail, idx, scratch, times,
    window_over, within,
)


cdef enum:
    # Longer dot products would drift. These bound the terms of a kernel's row, and its rows.
    LONGEST_DOTS = 2048
    MOST_DOTS = 128


cdef inline idx floor_div(idx a, idx b) noexcept nogil:
    """For any a, and b > 0."""
    return a // b - (a % b < 0)


cdef inline bint overlaps(idx channels, idx lanes) noexcept nogil:
    """Whether the last vector of these channels steps back over its neighbour, to be a whole one.

    A partial vector needs masked loads and several stores, which the lean kernels do not have.
    """
    return channels > lanes and channels % lanes != 0


cdef inline idx span_of(const Axis* axis, idx outputs) noexcept nogil:
    """The distance that so many neighbouring windows cover."""
    return (outputs - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1


cdef inline idx cell_of(const Axis* axis, idx tap) noexcept nogil:
    """A cell is `stride` outputs of a transposed layer. The tap takes input i to cell i + this."""
    return floor_div(tap * axis.dilation - axis.pad, axis.stride)


cdef inline void unravel(idx number, idx second, idx third, idx* index) noexcept nogil:
    """Splits a position in C order, given the lengths of the last two of three axes."""
    index[0], index[1] = number // third // second, number // third % second
    index[2] = number % third


cdef idx phase_of(const BandedLayer* layer, idx tap) noexcept nogil:
    cdef idx index[3]
    cdef idx phase = 0
    cdef const Axis* axis
    cdef int i
    unravel(tap, layer.axis[1].kernel, layer.axis[2].kernel, index)
    for i in range(3 if layer.transposed else 0):
        axis = &layer.axis[i]
        phase = ((phase - cell_of(axis, index[i])) * axis.stride
                 + index[i] * axis.dilation - axis.pad)
    return phase


cdef void sort_taps(BandedLayer* layer) noexcept nogil:
    """A counting sort by phase."""
    cdef idx tap, phase
    for phase in range(layer.phases + 1):
        layer.phase_starts[phase] = 0
    for tap in range(layer.taps):
        layer.phase_starts[phase_of(layer, tap)] += 1
    for phase in range(layer.phases):
        layer.phase_starts[phase + 1] += layer.phase_starts[phase]
    for tap in reversed(range(layer.taps)):
        phase = phase_of(layer, tap)
        layer.phase_starts[phase] -= 1
        layer.tap_order[layer.phase_starts[phase]] = tap


cdef bint resamples(const BandedLayer* layer) noexcept nogil:
    return layer.upsampling[0] > 1 or layer.upsampling[1] > 1 or layer.upsampling[2] > 1


cdef void create_layer(State* state, BandedLayer* layer) noexcept nogil:
    cdef const char* letters = "THW"
    cdef const Axis* axis
    cdef int i
    layer.taps, layer.phases = 1, 1
    layer.depthwise = layer.inputs == 1 and layer.outputs == 1
    for i in range(ISA_COUNT):
        layer.packed[i] = NULL
    for i in range(3):
        axis = &layer.axis[i]
        within(state, "k", axis.kernel, 1, INT32_MAX, letters[i])
        within(state, "d", axis.stride, 1, INT32_MAX, letters[i])
        within(state, "dilation", axis.dilation, 1, INT32_MAX, letters[i])
        within(state, "pad", axis.pad, 0, INT32_MAX, letters[i])
        within(state, "pad", axis.pad_end, 0, INT32_MAX, letters[i])
        within(state, "adj", layer.adjustment[i], 0, INT32_MAX * layer.transposed, letters[i])
        within(state, "upsampling", layer.upsampling[i], 1, INT32_MAX, letters[i])
        layer.taps *= axis.kernel
        layer.phases = times(layer.phases, axis.stride if layer.transposed else 1)
    if layer.transposed and (layer.border != ZERO_BORDER or resamples(layer)):
        fail(state, THNN_VALUE_ERROR, "a transposed layer takes no padding mode or upsampling")
    within(state, "the product of the strides", layer.phases, 1, INT32_MAX)
    if state.status:
        return
    layer.by_dots = (
        layer.groups == 1 and not layer.transposed and layer.outputs < FEWEST_IN_LANES
        and FEWEST_IN_LANES <= layer.inputs <= LONGEST_DOTS // layer.axis[2].kernel
        and layer.axis[0].kernel * layer.axis[1].kernel <= MOST_DOTS)
    # A zero of the padding still counts if its weight is infinite or NaN.
    layer.skips_padding = (layer.depthwise and layer.border == ZERO_BORDER
                           and (layer.is_finite or layer.transposed))
    layer.phase_starts = <idx*>scratch(state, layer.phases + 1 + layer.taps, sizeof(idx))
    if layer.phase_starts:
        layer.tap_order = layer.phase_starts + layer.phases + 1
        sort_taps(layer)


cdef inline bint is_one_tap(const Axis* axis) noexcept nogil:
    return axis.kernel == 1 and not axis.pad and not axis.pad_end


cdef bint can_follow(const BandedLayer* layer, const BandedLayer* previous) noexcept nogil:
    """Rings hold rows of one plane, and only the depthwise kernel reads windows from them."""
    return (
        not (layer.transposed or previous.transposed or resamples(layer))
        and is_one_tap(&layer.axis[0]) and layer.axis[0].stride == 1
        and (layer.skips_padding or is_one_tap(&layer.axis[1]) and is_one_tap(&layer.axis[2]))
    )


cdef void size_output(State* state, const BandedLayer* layer, idx* size) noexcept nogil:
    cdef const char* letters = "THW"
    cdef const Axis* axis = &layer.axis[0]
    cdef Planes input
    cdef Window window
    cdef int i
    for i in range(3):
        input.size[i] = times(size[i], layer.upsampling[i])
        within(state, "the input's length along ", input.size[i], 1, INT32_MAX, letters[i])
    if state.status:
        return
    if not layer.transposed:
        window = window_over(state, &input, axis[0], axis[1], axis[2], CONVOLUTION)
    for i in range(3):
        size[i] = window.out[i] if not layer.transposed else (
            span_of(&axis[i], size[i]) - axis[i].pad - axis[i].pad_end + layer.adjustment[i])
        within(state, "the output's length along ", size[i], 1, INT32_MAX, letters[i])
