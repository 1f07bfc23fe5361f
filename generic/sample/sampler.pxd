"""The grid sampler: an image's values between its pixels, at the points of a grid, and the
gradients with respect to the image and to the grid.

The grid and its gradient are contiguous (N, *out, 2) arrays of (x, y). The kernels are planar, and
images in other layouts are converted. The output and the grid's gradient *gather* from the image,
and threads own chunks of points. The image's gradient *scatters*, and threads own bands of its
rows. Either way, an element has the same terms in the same order on any number of threads.
"""

from .common cimport Layout, Planes, Report, State, Workspace, idx, real


cdef extern from "sample/sampling.h" nogil:
    ctypedef enum SamplerPadding:
        OUTSIDE_ZEROS, OUTSIDE_BORDER, OUTSIDE_REFLECTION


cdef struct Sampler:
    bint align_corners
    SamplerPadding padding


cdef enum SamplerPass:
    BOTH_GRADIENTS, INPUT_GRADIENT, GRID_GRADIENT, SAMPLED_OUTPUT


cdef struct SamplerPlan:
    # "gather" or "packed gather", or with the input's gradient "scatter" or "scatter by cell"
    const char* algorithm
    Workspace workspace


# A pass ignores the arrays that it has no use for.
cdef struct SamplerArrays:
    const real* input
    const real* grid
    real* output  # or, in a backward pass, its gradient, which is only read
    real* grad_input  # has the input's layout
    real* grad_grid


cdef Sampler* create_sampler(
    State* state, bint align_corners, SamplerPadding padding
) noexcept nogil

# Plans a pass between x, which has two axes, and an output whose (T, H, W) is `out`. Neither is
# empty. The best strategy depends on how smooth the grid is, so a few points of `typical_grid` are
# probed, unless it is NULL. The plan is right for any grid. Returns NULL on failure.
cdef SamplerPlan* reshape_sampler(
    State* state, const Sampler* sampler, const Planes* x, const idx* out, Layout input,
    Layout output, SamplerPass kind, const real* typical_grid,
) noexcept nogil

# An overflow on any thread sets the calling thread's flag: see overflow.pxd.
cdef void run_sampler(
    const SamplerPlan* plan, const SamplerArrays* arrays, char* workspace, Report* report
) noexcept nogil
