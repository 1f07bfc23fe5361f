"""Padding and resizing over one to three axes, and their gradients.

Each is a linear map that treats every axis on its own. A rule or a table gives each axis a sparse
matrix of *taps*, which say what an output position takes of the input, and the gradient uses the
transposed matrices. So a new rule needs only its taps. Both arrays are planar, or both are
channels-last, and either may have gaps. A thread owns a part of the result's rows, and gathers
their terms in a fixed order.
"""

from .common cimport Layout, Planes, Report, State, Workspace, idx, real


cdef enum ResampleRule:
    REPLICATE  # pads with the edge pixel
    REFLECT  # pads with the mirror image, by less than the axis's length
    NEAREST  # repeats each pixel; an axis's output length is a multiple of its input length
    LINEAR_CORNERS  # interpolates so that the corner pixels' centres line up
    LINEAR_EDGES  # interpolates so that the images' edges line up
    TABULATED  # takes each axis's TapTable


# Output o is the sum of weights[k] * input[indices[k]] for k from o * depth to (o + 1) * depth,
# without the taps of weight 0. NULL weights are all 1, and NULL indices leave the axis as it is.
cdef struct TapTable:
    idx depth
    const idx* indices
    const real* weights


cdef struct Resampler:
    ResampleRule rule
    # The padding before T, H and W. That after an axis is what the output's length leaves.
    # Either may be negative, which crops.
    idx pad[3]
    TapTable tables[3]  # They are read only by reshape_resampler.


cdef struct ResamplePlan:
    # "pad", "pad backward", "repeat", "gather pairs", "scatter pairs", "rows in lanes",
    # "copy pixels" or "weigh pixels"
    const char* algorithm
    Workspace workspace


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
