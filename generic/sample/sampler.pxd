"""The grid sampler: the values of an image or a volume between its pixels, at the points of a grid,
and the gradients with respect to the image and to the grid.

The grid and its gradient are contiguous (N, *out, axes) arrays of (x, y) or (x, y, z). The other
arrays are planar or channels-last. Every pass first *indexes* a run of points: it makes a table of
their windows and weights, which holds all that the options decide. The output and the grid's
gradient then *gather* from the image, and threads own chunks of points. The image's gradient
*scatters*, and threads own bands of its rows, or of a volume's frames. Either way, an element has
the same terms in the same order on any number of threads.

An image of few planes does not repay the table, and takes the *quick* kernels where it can.
"""

from .common cimport Layout, Planes, Report, State, Workspace, idx, real


cdef extern from "sample/sampling.h" nogil:
    ctypedef enum SamplerPadding:
        OUTSIDE_ZEROS, OUTSIDE_BORDER, OUTSIDE_REFLECTION


cdef enum SamplerMode:
    SAMPLE_LINEAR, SAMPLE_NEAREST, SAMPLE_CUBIC


cdef struct Sampler:
    SamplerMode mode  # A volume cannot be cubic.
    SamplerPadding padding
    bint align_corners  # whether the image ends at its outer pixels' centres, or at their edges
    bint in_pixels  # whether coordinates count pixels, or run from -1 to 1
    double fill  # the value outside the image, with OUTSIDE_ZEROS


cdef enum SamplerPass:
    BOTH_GRADIENTS, INPUT_GRADIENT, GRID_GRADIENT, SAMPLED_OUTPUT


cdef struct SamplerPlan:
    # "gather", "channels-last gather" or "packed gather", or with the input's gradient "scatter"
    # or "scatter by window"
    const char* algorithm
    Workspace workspace


# A pass ignores the arrays that it has no use for.
cdef struct SamplerArrays:
    const real* input
    const real* grid
    real* output  # or, in a backward pass, its gradient, which is only read
    real* grad_input
    real* grad_grid


# Plans a pass between x, which has two or three axes, and an output whose (T, H, W) is `out`.
# Neither is empty. The best strategy depends on how smooth the grid is, so a few points of
# `typical_grid` are probed, unless it is NULL. The plan is right for any grid. Returns NULL on
# failure.
cdef SamplerPlan* reshape_sampler(
    State* state, const Sampler* sampler, const Planes* x, const idx* out, Layout input,
    Layout output, Layout grad_input, SamplerPass kind, const real* typical_grid,
) noexcept nogil

# An overflow on any thread sets the calling thread's flag: see overflow.pxd.
cdef void run_sampler(
    const SamplerPlan* plan, const SamplerArrays* arrays, char* workspace, Report* report
) noexcept nogil
