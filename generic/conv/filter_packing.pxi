"""Packs the weight as the GEMMs read it. A *filter* is all the weights of one target plane."""

from libc.string cimport memset

from .common cimport channels_last_layout, idx, planar_layout, real
from .convolution cimport BACKWARD
from .reorder cimport convert_layout

include "job.pxi"


cdef inline int filter_threads(const ConvJob* job) noexcept nogil:
    """The threads for a pass over the weight."""
    return job.threads if job.sources * job.targets * job.taps > 30000 else 1


cdef void select_taps(
    const ConvJob* job, real* filters, idx filter_step, const idx* taps, idx count, idx first,
    idx targets,
) noexcept nogil:
    """Lays out the filters of `targets` target planes, from plane `first` on.

    A filter holds, for each source plane, the `count` listed taps.
    """
    cdef bint backward = job.direction == BACKWARD
    cdef idx target_step = job.taps * (1 if backward else job.sources)
    cdef idx source_step = job.taps * (job.targets if backward else 1)
    cdef const real* weight = job.weight + first * target_step
    cdef const real* kernel
    cdef real* slots
    cdef idx source, target, i
    if backward and job.taps == 1 and count == 1:
        job.reorder.transpose(filters, filter_step, weight, source_step, job.sources, targets, NULL)
        return
    for source in range(job.sources):
        for target in range(targets):
            kernel = weight + target * target_step + source * source_step
            slots = filters + target * filter_step + source * count
            for i in range(count):
                slots[i] = kernel[taps[i]]


cdef void pack_filters(
    const ConvJob* job, real* packed, idx width, const real* filters, idx filter_step, idx count,
    idx depth,
) noexcept nogil:
    """Puts `count` filters side by side in rows of `width`, which zeros fill up."""
    if count < width:
        memset(packed, 0, depth * width * sizeof(real))
    job.reorder.transpose(packed, width, filters, filter_step, count, depth, NULL)


cdef void transpose_weight(const ConvJob* job, idx rows, idx columns) noexcept nogil:
    """Packs the transpose of the weight, taken as a matrix of this shape."""
    convert_layout(job.reorder, job.packed, channels_last_layout(rows, columns), job.weight,
                   planar_layout(rows, columns), 1, rows, columns, filter_threads(job))
