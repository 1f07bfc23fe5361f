"""The declarations of the tables of kernels, which include/local/local.h explains."""

from .common cimport idx, real
from .gemm cimport GemmKernels


cdef extern from "local/local.h" nogil:
    enum:
        LOCAL_SAMPLES, LOCAL_PLANES, LOCAL_SLACK

    ctypedef struct Strip:
        real* data
        idx samples, planes, columns
        idx sample_step, plane_step, column_step

    ctypedef struct RingRow:
        real* data
        idx column, phases
        idx plane_step, phase_step, step

    ctypedef struct Run:
        Strip y
        real* bias
        idx bias_plane, bias_column
        real scale
        const GemmKernels* gemm
        real* weight
        idx length, filter_step, position_step
        real* ring
        const idx* taps
        const idx* offsets
        idx entries, kernel_width, left, right, step, width
        idx* spare_tables
        idx first, stride, lowest, highest
        real* buffer

    ctypedef struct LocalKernels:
        idx lanes
        void load(const Strip* strip, const RingRow* row) nogil
        void store(const Strip* strip, const RingRow* row) nogil
        void forward(const Run* run) nogil
        void backward(const Run* run) nogil
        void accumulate(const Run* run) nogil


cdef extern from "local/lanes.h" nogil:
    const LocalKernels* local_lanes_kernels(int isa)


cdef extern from "local/patches.h" nogil:
    const LocalKernels* local_patches_kernels(int isa)


cdef extern from "local/positions.h" nogil:
    enum:
        POSITIONS_LONGEST, POSITIONS_WIDEST, POSITIONS_PLANES

    const LocalKernels* local_positions_kernels(int isa)
