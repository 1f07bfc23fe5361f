"""Packs a layer's weight for the kernels of one instruction set."""

from libc.string cimport memset

from .banded cimport BandedLayer
from .common cimport IDX_MAX, State, idx, real, round_up, scratch
from .gemm cimport GemmKernels, gemm_kernels
from .reorder cimport ReorderKernels, reorder_kernels

include "layer.pxi"


cdef inline idx packed_offset(
    const BandedLayer* layer, idx nr, idx group, idx phase
) noexcept nogil:
    """Where a dense layer's panels for this group and phase start."""
    return ((group * layer.taps + layer.phase_starts[phase]) * layer.inputs
            * round_up(layer.outputs, nr))


cdef inline idx channel_in(idx column, idx count, idx lanes) noexcept nogil:
    """The channel in a column of the packed weight. The last vector may overlap its neighbour."""
    if overlaps(count, lanes) and column >= count // lanes * lanes:
        return column - (lanes - count % lanes)
    return column


cdef void pack_panels(
    const ReorderKernels* reorder, real* to, const real* filters, idx count, idx inputs, idx taps,
    idx width, idx lanes, idx column=0, idx stop=IDX_MAX,
) noexcept nogil:
    """Makes a panel of each `width` filters, or fills only the columns from `column` to `stop`."""
    cdef idx depth = inputs * taps, channel, input
    if taps == 1:  # One transpose then does all the depth.
        inputs, taps = 1, inputs
    while column < min(count, stop):
        channel = channel_in(column, count, lanes)
        for input in range(inputs):
            reorder.transpose(to + (column // width * depth + input) * width + column % width,
                              inputs * width, filters + channel * depth + input * taps, depth,
                              min(lanes, count), taps, NULL)
        column += lanes


cdef void pack_phase(
    const BandedLayer* layer, real* to, const real* weight, idx nr, idx lanes, idx group, idx phase
) noexcept nogil:
    """The panels of a transposed layer, whose weight has its inputs first."""
    cdef const idx* order = layer.tap_order + layer.phase_starts[phase]
    cdef idx taps = layer.phase_starts[phase + 1] - layer.phase_starts[phase]
    cdef idx outputs = layer.outputs, column, input, tap
    cdef const real* filters
    cdef real* panel
    for column in range(round_up(outputs, lanes) if outputs > lanes else outputs):
        panel = to + column // nr * nr * taps * layer.inputs + column % nr
        filters = weight + layer.taps * (group * layer.inputs * outputs
                                         + channel_in(column, outputs, lanes))
        for input in range(layer.inputs):
            for tap in range(taps):
                panel[(tap * layer.inputs + input) * nr] = (
                    filters[input * outputs * layer.taps + order[tap]])


cdef void pack_depthwise_phase(
    const BandedLayer* layer, real* to, const real* weight, idx lanes, idx phase
) noexcept nogil:
    """The later a tap of a transposed layer, the earlier its input, so the taps are reversed."""
    cdef const idx* order = layer.tap_order + layer.phase_starts[phase]
    cdef idx taps = layer.phase_starts[phase + 1] - layer.phase_starts[phase], column, tap
    cdef const real* filter_
    to += layer.phase_starts[phase] * round_up(layer.groups, lanes)
    for column in range(round_up(layer.groups, lanes) if layer.groups > lanes else layer.groups):
        filter_ = weight + channel_in(column, layer.groups, lanes) * layer.taps
        for tap in range(taps):
            to[(column // lanes * taps + tap) * lanes + column % lanes] = (
                filter_[order[taps - 1 - tap]])


cdef inline idx panel_width(const BandedLayer* layer, const GemmKernels* gemm) noexcept nogil:
    return gemm.lanes if layer.depthwise else 1 if layer.by_dots else gemm.nr


cdef inline idx packed_size(const BandedLayer* layer, idx width) noexcept nogil:
    if layer.depthwise:
        return round_up(layer.groups, width) * layer.taps
    return packed_offset(layer, width, layer.groups, 0)


cdef void pack_layer(State* owner, BandedLayer* layer, const real* weight, int isa) noexcept nogil:
    """Sets `layer.packed[isa]`, in the owner's memory. `KeptLayer` gives the weight's shape.

    The depth runs over the taps, and for each over the inputs, which are neighbours in a pixel.
    """
    cdef const GemmKernels* gemm = gemm_kernels(isa)
    cdef const ReorderKernels* reorder = reorder_kernels(isa)
    cdef idx group, phase, depth = layer.inputs * layer.taps
    cdef idx width = panel_width(layer, gemm), size = packed_size(layer, width)
    cdef real* packed = <real*>scratch(owner, size, sizeof(real))
    if not packed:
        return
    cdef idx lanes = min(width, gemm.lanes)
    if layer.depthwise and layer.groups < lanes:  # The kernel loads the spare lanes too.
        memset(packed, 0, size * sizeof(real))
    if layer.depthwise and layer.transposed:
        for phase in range(layer.phases):
            pack_depthwise_phase(layer, packed, weight, lanes, phase)
    elif layer.depthwise:
        pack_panels(reorder, packed, weight, layer.groups, 1, layer.taps, width, lanes)
    for group in range(0 if layer.depthwise else layer.groups):
        for phase in range(layer.phases):
            if layer.transposed:
                pack_phase(layer, packed + packed_offset(layer, width, group, phase), weight, width,
                           lanes, group, phase)
            else:
                pack_panels(reorder, packed + packed_offset(layer, width, group, 0),
                            weight + group * layer.outputs * depth, layer.outputs,
                            layer.inputs, layer.taps, width, lanes)
    layer.packed[isa] = packed
