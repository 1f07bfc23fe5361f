"""Operators that reduce across the channels or within each: softmax, reductions, normalisations.

Each has its own reshape, and they share one run. Input and output may have different gaps, but are
both planar or both channels-last. A backward pass also reads the output's gradient g, which is laid
out as the input is. There are no weights to pack, so nothing is created before a plan.

Softmax, layer norm and the reductions take blocks of positions through all their passes while they
are in cache, batch and group norm blocks of channels, and LRN strips of pixels. Where blocks are
few, each is cut into parts. The shape alone decides that, so no sum's order depends on the number
of threads.
"""

from .common cimport Layout, Report, State, Workspace, idx, real
from .gemm cimport Epilogue


# The shape of an operator's arrays, in which no size is 0, and where their elements lie.
cdef struct ChannelView:
    idx samples, channels, positions
    Layout input, output


cdef struct ChannelwisePlan:
    const char* algorithm
    Workspace workspace
    # Returns whether some results were out of range, and were computed again in long double.
    bint (*run)(const ChannelwisePlan*, const real* x, const real* g, real* y,
                char* workspace) noexcept nogil


# A batch normalisation layer. Each array has one element for each channel, and must outlive the
# plan. A pass ignores the arrays that it has no use for. The first four may be NULL, and in
# training so may the next two.
cdef struct BatchNorm:
    const real* weight
    const real* bias
    real* grad_weight
    real* grad_bias
    real* running_mean
    real* running_var
    real* save_mean
    real* save_std  # 1 / sqrt(variance + eps)
    bint train
    double momentum, eps, scale


# A scale and a bias for each channel that change from run to run. They act before the epilogue.
cdef struct Modulation:
    const real* scale  # NULL for no modulation
    const real* bias
    idx scale_sample, bias_sample  # from one sample to the next, which is 0 if all share them


# An extreme is NaN if any element is. An argmax is the first maximum or NaN, as an idx.
cdef enum Reduction:
    REDUCE_SUM, REDUCE_MEAN, REDUCE_MAX, REDUCE_MIN, REDUCE_ARGMAX


# Each reshape returns NULL if the state holds a failure.

# Softmax or its logarithm, across the channels. Backward, x is the forward pass's output. y may be
# exactly x or g. Of the other operators, only group norm lets y be exactly x.
cdef ChannelwisePlan* reshape_softmax(
    State* state, ChannelView view, bint backward, bint logarithm
) noexcept nogil

# Reduces across the channels, to an output that has one. A sum or a mean may be of `squares`.
cdef ChannelwisePlan* reshape_reduction(
    State* state, ChannelView view, Reduction kind, bint squares
) noexcept nogil

# These two normalise each position across the channels, and each sample's groups of channels across
# the positions too. The epilogue's arrays must outlive the plan. Its residual, if it is given a
# layout, is a run's g.
cdef ChannelwisePlan* reshape_layer_norm(
    State* state, ChannelView view, double epsilon, Epilogue epilogue, const Layout* residual
) noexcept nogil
cdef ChannelwisePlan* reshape_group_norm(
    State* state, ChannelView view, idx groups, double epsilon, Epilogue epilogue,
    const Layout* residual,
) noexcept nogil

# Channels-last samples have no gaps between them.
cdef ChannelwisePlan* reshape_batch_norm(
    State* state, ChannelView view, bint backward, const BatchNorm* layer
) noexcept nogil

# Local response normalisation over `size` channels. Its backward pass is planar.
cdef ChannelwisePlan* reshape_lrn(
    State* state, ChannelView view, bint backward, idx size, double alpha, double beta, double k
) noexcept nogil


cdef inline void run_channelwise(
    const ChannelwisePlan* plan, const real* x, const real* g, real* y, char* workspace,
    Report* report,
) noexcept nogil:
    """g is NULL unless the plan goes backward or adds a residual."""
    report.algorithm, report.fell_back = plan.algorithm, plan.run(plan, x, g, y, workspace)


# run_channelwise for a group norm that may have a modulation.
cdef void run_modulated(
    const ChannelwisePlan* plan, const real* x, const real* residual, real* y,
    Modulation modulation, char* workspace,
) noexcept nogil


# Adds `scale` times the gradient of PReLU's slopes, for planar arrays without gaps.
cdef void add_slope_gradient(
    State* state, real* gradient, double scale, const real* x, const real* g, ChannelView v
) noexcept nogil
