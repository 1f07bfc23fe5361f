"""Padding and upsampling over one to three axes, and their gradients.

Each is a linear map that treats every axis on its own. A rule gives each axis a sparse matrix of
*taps*, which say what an output position takes of the input, and the gradient uses the transposed
matrices. So a new rule needs only its taps. The kernels are planar, and other layouts are
converted. A thread owns a part of the result's rows, and gathers their terms in a fixed order.
"""

from .common cimport Layout, Planes, Report, State, Workspace, idx, real


cdef enum ResampleRule:
    REPLICATE  # pads with the edge pixel
    REFLECT  # pads with the mirror image, by less than the axis's length
    NEAREST  # repeats each pixel; an axis's output length is a multiple of its input length
    LINEAR_CORNERS  # interpolates so that the corner pixels' centres line up
    LINEAR_EDGES  # interpolates so that the images' edges line up


cdef struct Resampler:
    ResampleRule rule
    # The padding before T, H and W. That after an axis is what the output's length leaves.
    # Either may be negative, which crops.
    idx pad[3]


cdef struct ResamplePlan:
    # "pad", "pad backward", "repeat", "gather pairs", "scatter pairs" or "rows in lanes"
    const char* algorithm
    Workspace workspace


cdef Resampler* create_resampler(State* state, ResampleRule rule, const idx* pad) noexcept nogil

# Plans the map from x, which is not empty, to an output whose (T, H, W) is `out`. With `backward`
# the source is the output's gradient and the result the input's. Returns NULL on failure.
cdef ResamplePlan* reshape_resampler(
    State* state, const Resampler* resampler, const Planes* x, const idx* out, Layout input,
    Layout output, bint backward,
) noexcept nogil

# An overflow on any thread sets the calling thread's flag: see overflow.pxd.
cdef void run_resampler(
    const ResamplePlan* plan, const real* source, real* result, char* workspace, Report* report
) noexcept nogil
