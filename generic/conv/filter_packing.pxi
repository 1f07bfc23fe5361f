"""Packs the weight as the GEMMs read it. A *filter* is all the weights of one target plane."""

from libc.string cimport memset

from .common cimport channels_last_layout, idx, planar_layout, real
from .reorder cimport convert_layout

include "job.pxi"


cdef inline int filter_threads(const ConvJob* job) noexcept nogil:
    """The threads for a pass over the weight."""
    return job.threads if job.sources * job.targets * job.taps > 30000 else 1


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
