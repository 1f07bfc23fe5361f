"""The criteria: sums of a loss over elements or over samples, and their gradients.

All arrays are contiguous. The elements or samples are cut into at most 128 pieces by their number
alone, and the pieces' sums are added in order. A loss whose sum overflows although its mean does
not is computed again from scaled parts, and so is a gradient that overflows before it is scaled.
"""

from .common cimport State, idx, real


cdef extern from "pointwise/losses.h" nogil:
    ctypedef enum PointwiseLoss:
        ABS_LOSS, BCE_LOSS, KL_LOSS, L1_LOSS, MARGIN_LOSS, MSE_LOSS, SMOOTH_L1_LOSS
        SOFT_MARGIN_LOSS, POINTWISE_LOSSES

    ctypedef struct LossOperands:
        const real* x
        const real* target
        const real* weights
        real* gradient
        real margin, scale


# Scores of shape (batch, classes, plane), and the targets of the batch * plane samples.
cdef struct Scores:
    const real* x
    const idx* target
    const real* weights  # by class; may be NULL
    real* gradient  # NULL in the forward pass
    idx batch, classes, plane
    double scale  # of the gradient, and of a hinge loss
    idx ignored  # the target of samples that a likelihood leaves out, or THNN_AUTO for none
    bint invalid  # set by a likelihood that meets a target which is no class


cdef struct LossTotals:
    double loss, weight


# Each of these four returns the loss if its `gradient` is NULL, and otherwise writes that.

# One term for each of `count` elements. The loss is NaN if BCE_LOSS meets an x outside [0, 1].
cdef double pointwise_loss(
    State* state, PointwiseLoss loss, LossOperands operands, idx count, bint average
) noexcept nogil

# The negative log-likelihood, with the sum of the weights. Only the gradient needs valid targets.
cdef LossTotals likelihood_loss(State* state, Scores* scores, bint average) noexcept nogil

# The hinges between each sample's class and the others. `plane` must be 1.
cdef double margin_loss(State* state, Scores scores, double margin, bint squared) noexcept nogil

# The same for several labels. A sample has `classes` targets, and a negative one ends its list.
cdef double multi_label_loss(State* state, Scores scores) noexcept nogil


cdef inline double divisor(bint average, double count) noexcept nogil:
    return count if average and count else 1
