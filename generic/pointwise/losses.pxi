"""The declarations of include/pointwise/losses.h."""

from .common cimport idx, real


cdef extern from "pointwise/losses.h" nogil:
    ctypedef enum Loss:
        ABS_LOSS, BCE_LOSS, KL_LOSS, L1_LOSS, MARGIN_LOSS, MSE_LOSS, SMOOTH_L1_LOSS
        SOFT_MARGIN_LOSS, POINTWISE_LOSSES

    ctypedef struct LossOperands:
        const real* x
        const real* target
        const real* weights
        real* gradient
        real margin, scale

    ctypedef struct Hinges:
        const real* x
        const real* listed
        idx length, skipped
        real label, margin
        bint squared

    ctypedef struct LossKernels:
        double (*sum[<int>POINTWISE_LOSSES])(const LossOperands*, idx, idx) noexcept nogil
        void (*differentiate[<int>POINTWISE_LOSSES])(const LossOperands*, idx, idx) noexcept nogil
        double sum_hinges(const Hinges* hinges) nogil
        double differentiate_hinges(const Hinges* hinges, real* gradient, bint add,
                                    real scale) nogil

    const LossKernels* loss_kernels(int isa)
