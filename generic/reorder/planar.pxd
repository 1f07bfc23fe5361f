"""Serves every Layout to kernels that know only contiguous planar arrays.

An array in another layout, or with gaps, is converted to or from a copy in the plan's workspace.
"""

from .common cimport Layout, State, Workspace, idx, planar_layout, real, reserve, threads_for, times
from .reorder cimport ReorderKernels, convert_layout, reorder_kernels


cdef struct PlanarCopy:
    const ReorderKernels* kernels  # NULL if the array needs no copy
    Layout layout
    idx batch, channels, volume
    idx offset  # in the workspace
    int threads


cdef inline void plan_planar(
    const State* state, Workspace* workspace, PlanarCopy* copy, Layout layout, idx batch,
    idx channels, idx volume,
) noexcept nogil:
    copy.kernels = NULL
    if (volume > 1 and layout.position != 1 or channels > 1 and layout.channel != volume
            or batch > 1 and layout.sample != channels * volume):
        copy[0] = PlanarCopy(
            kernels=reorder_kernels(state.isa), layout=layout, batch=batch, channels=channels,
            volume=volume, offset=reserve(workspace, times(batch, channels * volume), sizeof(real)),
            threads=threads_for(state, <double>batch * channels * volume))


cdef inline real* open_planar(
    const PlanarCopy* copy, const real* array, char* workspace, bint written
) noexcept nogil:
    """Returns what the kernels are to use for the array. One that is `written` is not read."""
    cdef real* planar = <real*>(workspace + copy.offset) if copy.kernels else <real*>array
    if copy.kernels and not written:
        convert_layout(copy.kernels, planar, planar_layout(copy.channels, copy.volume), array,
                       copy.layout, copy.batch, copy.channels, copy.volume, copy.threads)
    return planar


cdef inline void close_planar(const PlanarCopy* copy, real* array, char* workspace) noexcept nogil:
    """Moves what the kernels wrote into the array."""
    if copy.kernels:
        convert_layout(copy.kernels, array, copy.layout, <real*>(workspace + copy.offset),
                       planar_layout(copy.channels, copy.volume), copy.batch, copy.channels,
                       copy.volume, copy.threads)
