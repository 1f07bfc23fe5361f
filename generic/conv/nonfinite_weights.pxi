"""Keeps an infinite or NaN weight of a transposed convolution from outputs that it does not reach.

Most algorithms pad the source with zeros, and such a weight times one of those zeros is NaN.
"""

from libc.math cimport isfinite, isnan

from .common cimport Axis, Layout, idx, real
from .gemm cimport Epilogue, epilogue_from

include "geometry.pxi"
include "job.pxi"


cdef bint has_nan_corner(const ConvJob* job, const real* target, int i, idx at) noexcept nogil:
    """Whether the first sample has a NaN within a stride of a corner, in any plane.

    A tap that reads padding anywhere also does so there, so this finds every weight that matters.
    It recurses over the axes from i on. `at` is the flat position over the axes before.
    """
    cdef idx plane, position = 0
    if i == 3:
        for plane in range(job.groups * job.targets):
            if isnan(target[plane * job.target_layout.channel
                            + at * job.target_layout.position]):
                return True
        return False
    cdef const Axis* axis = &job.sweeps[i].axis
    while position < axis.size:
        if has_nan_corner(job, target, i + 1, at * axis.size + position):
            return True
        position += 1
        if position == axis.stride:
            position = max(position, axis.size - axis.stride)
    return False


cdef idx source_position(const ConvJob* job, idx position, idx tap) noexcept nogil:
    """Where in a source plane the tap reads for a position of the target, or -1 for nowhere."""
    cdef const Axis* axis
    cdef idx at = 0, step = 1, along
    cdef int i
    for i in range(2, -1, -1):
        axis = &job.sweeps[i].axis
        along = next_digit(&position, axis.size) + axis.pad
        along -= next_digit(&tap, axis.kernel) * axis.dilation
        if along < 0 or along % axis.stride or along // axis.stride >= axis.out:
            return -1
        at += along // axis.stride * step
        step *= axis.out
    return at


cdef void redo_output(const ConvJob* job, idx sample, idx plane, idx position) noexcept nogil:
    """Computes one output of the group from the definition, if it is NaN."""
    cdef idx at = target_offset(job, sample, plane) + position * job.target_layout.position
    if not isnan(job.target[at]):
        return
    cdef Layout layout = job.source_layout
    cdef const real* source = job.source + sample * layout.sample
    cdef double total = job.bias[plane] if job.bias else 0
    cdef idx tap, read, c
    for tap in range(job.taps):
        read = source_position(job, position, tap)
        for c in range(job.sources if read >= 0 else 0):
            total += (<double>source[c * layout.channel + read * layout.position]
                      * job.weight[(c * job.targets + plane) * job.taps + tap])
            if isnan(total):
                return
    job.target[at] = total
    layout = job.residual_layout
    cdef Epilogue epilogue = epilogue_from(
        job.epilogue, plane,
        sample * layout.sample + plane * layout.channel + position * layout.position,
    )
    job.gemm.activate(job.target + at, 0, 1, 1, &epilogue)


cdef bint confine_weights(const ConvJob* job) noexcept nogil:
    """Returns whether the group has a weight that is not finite, and if so redoes its NaNs."""
    cdef idx i, sample, plane, position
    for i in range(job.sources * job.targets * job.taps):
        if not isfinite(job.weight[i]):
            break
    else:
        return False
    for sample in range(job.batch):
        for plane in range(job.targets):
            for position in range(job.target_volume):
                redo_output(job, sample, plane, position)
    return True
