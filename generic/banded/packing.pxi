"""Packs a layer's weight for the kernels of one instruction set."""

from libc.string cimport memset

from .banded cimport BandedLayer
from .common cimport idx, real, round_up, scratch
from .gemm cimport GemmKernels, gemm_kernels
from .reorder cimport ReorderKernels, reorder_kernels


cdef inline idx packed_offset(
    const BandedLayer* layer, idx nr, idx group, idx phase
) noexcept nogil:
    """Where a dense layer's panels for this group and phase start."""
    return ((group * layer.taps + layer.phase_starts[phase]) * layer.inputs
            * round_up(layer.outputs, nr))


cdef void pack_panels(
    const ReorderKernels* reorder, real* to, const real* filters, idx count, idx inputs, idx taps,
    idx width,
) noexcept nogil:
    """Makes a panel of each `width` filters, and fills the last one with zeros."""
    cdef idx first = 0, depth = inputs * taps, input
    if taps == 1:  # One transpose then does all of a panel.
        inputs, taps = 1, inputs
    while first < count:
        if count - first < width:
            memset(to + first * depth, 0, width * depth * sizeof(real))
        for input in range(inputs):
            reorder.transpose(to + first * depth + input * width, inputs * width,
                              filters + first * depth + input * taps, depth,
                              min(width, count - first), taps, NULL)
        first += width


cdef void pack_phase(
    const BandedLayer* layer, real* to, idx nr, idx group, idx phase
) noexcept nogil:
    """The panels of a transposed layer, whose weight has its inputs first."""
    cdef const idx* order = layer.tap_order + layer.phase_starts[phase]
    cdef idx taps = layer.phase_starts[phase + 1] - layer.phase_starts[phase]
    cdef idx first = 0, input, tap, j
    cdef const real* filters
    while first < layer.outputs:
        for tap in range(taps):
            for input in range(group * layer.inputs, (group + 1) * layer.inputs):
                filters = layer.weight + (input * layer.outputs + first) * layer.taps
                for j in range(nr):
                    to[j] = filters[j * layer.taps + order[tap]] if first + j < layer.outputs else 0
                to += nr
        first += nr


cdef const real* packed_weight(BandedLayer* layer, int isa) noexcept nogil:
    """Packs on the first call. A failure is left in the layer's owner, and gives NULL.

    The depth runs over the taps, and for each over the inputs, which are neighbours in a pixel.
    """
    if layer.packed[isa] or not layer.weight:
        return layer.packed[isa]
    cdef const GemmKernels* gemm = gemm_kernels(isa)
    cdef const ReorderKernels* reorder = reorder_kernels(isa)
    cdef idx group, phase, depth = layer.inputs * layer.taps
    cdef idx width = gemm.lanes if layer.depthwise else 1 if layer.by_dots else gemm.nr
    cdef idx size = (round_up(layer.groups, width) * layer.taps if layer.depthwise
                     else packed_offset(layer, width, layer.groups, 0))
    cdef real* packed = <real*>scratch(layer.owner, size, sizeof(real))
    if not packed:
        return NULL
    if layer.depthwise:
        pack_panels(reorder, packed, layer.weight, layer.groups, 1, layer.taps, width)
    for group in range(0 if layer.depthwise else layer.groups):
        for phase in range(layer.phases):
            if layer.transposed:
                pack_phase(layer, packed + packed_offset(layer, width, group, phase), width, group,
                           phase)
            else:
                pack_panels(reorder, packed + packed_offset(layer, width, group, 0),
                            layer.weight + group * layer.outputs * depth, layer.outputs,
                            layer.inputs, layer.taps, width)
    layer.packed[isa] = packed
    return packed
