"""Adds the residual and applies the activation, if possible while the target is still in cache."""

from .common cimport for_each, idx
from .gemm cimport Epilogue, epilogue_from
from .reorder cimport View

include "geometry.pxi"
include "job.pxi"


cdef inline Epilogue gemm_epilogue(const ConvJob* job, idx plane) noexcept nogil:
    """The whole epilogue, bias included, for a GEMM whose first row is this plane.

    The GEMM's c must be `job.target`, since the residual is read at the same offsets as c.
    """
    cdef Epilogue epilogue = job.epilogue
    if job.bias:
        epilogue.bias = job.bias
    return epilogue_from(epilogue, plane, 0)


cdef void apply_epilogue(
    const ConvJob* job, idx first, idx length, idx plane, idx planes
) noexcept nogil:
    """Takes a run of `length` elements in each of these planes. The first starts at `first`."""
    cdef Epilogue epilogue = epilogue_from(job.epilogue, plane, first)
    job.gemm.activate(job.target + first, job.target_layout.channel, planes, length, &epilogue)


cdef inline bint has_plain_target(const PhaseGeometry* geometry) noexcept nogil:
    """Whether a box's rows are runs of the target, and the boxes cover all of it."""
    return (geometry.target.axis[0].step == geometry.target.axis[1].step
            == geometry.target.axis[2].step == 1)


cdef void apply_epilogue_to_box(
    const ConvJob* job, const PhaseGeometry* geometry, const GridBox* box, idx plane, idx planes
) noexcept nogil:
    cdef idx frame, y
    cdef View view
    for frame in range(box.frames if job.has_epilogue and has_plain_target(geometry) else 0):
        view = as_runs(target_view(geometry, plane, frame, box))
        for y in range(view.rows):
            apply_epilogue(job, view.first + y * view.row_step, view.columns, plane, planes)


cdef void apply_epilogue_to_plane(const void* context, idx number, int worker) noexcept nogil:
    cdef const ConvJob* job = <const ConvJob*>context
    cdef idx plane = next_digit(&number, job.targets)
    apply_epilogue(job, target_offset(job, number, plane), job.target_volume, plane, 1)


cdef void apply_epilogue_to_group(const ConvJob* job) noexcept nogil:
    """A pass of its own, for the algorithms whose boxes are not runs of the target."""
    if job.has_epilogue:
        for_each(apply_epilogue_to_plane, job, job.batch * job.targets, job.threads)


cdef void apply_epilogue_to_groups(const ConvJob* job) noexcept nogil:
    cdef ConvJob all_groups = job[0]
    all_groups.targets *= job.groups
    apply_epilogue_to_group(&all_groups)
