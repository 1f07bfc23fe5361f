"""FeatureLPPooling, on arrays seen as (samples, features, inner).

A piece of work is a tile of the array that is written. In the gradient, the windows over a feature
add to it in the order of their taps, whatever the tiling.
"""

from libc.math cimport isfinite
from libc.string cimport memset

from .common cimport (
    THNN_VALUE_ERROR, Shape, State, Tensor, ceil_div, expect_shape, fail, for_each, idx, real,
    reals, refuse_shape, shape_output, shape_output_as, threads_for,
)


cdef extern from "pool/norms.h" nogil:
    ctypedef struct NormLoop:
        idx count, x_step, y_step

    ctypedef struct Norms:
        NormLoop outer, middle, inner
        idx taps, tap_step
        double power

    enum:
        MOST_NORM_TAPS

    ctypedef struct NormKernels:
        idx lanes
        void norms(real* y, const real* x, const Norms* norms) nogil
        void add_gradient(real* sums, const real* x, const real* g, const real* y,
                          const Norms* norms) nogil

    const NormKernels* norm_kernels(int isa)


cdef enum:
    LONGEST_NORM_STRIDE = 4
    NORM_TILE = 4096  # elements
    NORM_TILE_WIDTH = 1024


cdef struct FeatureNorms:
    const NormKernels* kernels
    const real* x
    const real* gradient  # NULL in the forward pass
    real* y
    real* sums
    Shape shape  # of the output
    idx features, out, width, stride
    double power
    idx size[3]  # of the array that is written
    idx tile[3]
    idx tiles[3]


cdef FeatureNorms feature_norms(
    State* state, const Tensor* input, double power, idx width, idx stride, bint batched
) noexcept nogil:
    cdef FeatureNorms job
    cdef int axis
    memset(&job, 0, sizeof(job))
    cdef bint good = 1 <= input.ndim - batched <= 3
    for axis in range(batched, input.ndim):
        good = good and input.size[axis] > 0
    if not good:
        refuse_shape(state, input, b"(N, F[, A[, B]]), empty only in N" if batched
                     else b"(F[, A[, B]]), not empty")
    elif not 2 <= width <= min(<idx>MOST_NORM_TAPS, input.size[batched]):
        fail(state, THNN_VALUE_ERROR,
             "width is %lld, expected 2 to %d and at most input's %lld features",
             width, <int>MOST_NORM_TAPS, input.size[batched])
    elif not 1 <= stride <= LONGEST_NORM_STRIDE:
        fail(state, THNN_VALUE_ERROR, "stride is %lld, expected 1 to %d",
             stride, <int>LONGEST_NORM_STRIDE)
    elif power == 0 or not isfinite(power):
        fail(state, THNN_VALUE_ERROR, "power is %g, expected a finite number other than 0", power)
    if state.status:
        return job
    job.kernels, job.x = norm_kernels(state.isa), reals(input)
    job.features, job.width, job.stride, job.power = input.size[batched], width, stride, power
    job.out = (job.features - width) // stride + 1
    job.size[0], job.size[2] = input.size[0] if batched else 1, 1
    job.shape.ndim = input.ndim
    for axis in range(input.ndim):
        job.shape.size[axis] = job.out if axis == batched else input.size[axis]
        job.size[2] *= input.size[axis] if axis > batched else 1
    return job


cdef Norms lay_out(const FeatureNorms* job, idx samples, idx windows, idx columns) noexcept nogil:
    """Neighbours in memory go in the lanes, unless another loop fills them far better."""
    cdef idx inner = job.size[2]
    cdef Norms norms
    norms.taps, norms.tap_step, norms.power = job.width, inner, job.power
    norms.outer = NormLoop(count=samples, x_step=job.features * inner, y_step=job.out * inner)
    norms.middle = NormLoop(count=windows, x_step=job.stride * inner, y_step=inner)
    norms.inner = NormLoop(count=columns, x_step=1, y_step=1)
    if job.stride == 1 and columns == inner:
        norms.middle.count, norms.inner.count = 1, windows * columns
    if 2 * norms.inner.count < min(job.kernels.lanes, norms.middle.count):
        norms.middle, norms.inner = norms.inner, norms.middle
    if 2 * norms.inner.count < min(job.kernels.lanes, norms.outer.count):
        norms.outer, norms.inner = norms.inner, norms.outer
    return norms


cdef void norms_gradient_tile(
    const FeatureNorms* job, const idx* begin, const idx* count
) noexcept nogil:
    cdef idx inner = job.size[2], feature, tap, first, stop, x_at, y_at
    cdef real* sums = job.sums + (begin[0] * job.features + begin[1]) * inner + begin[2]
    cdef Norms norms
    if count[2] == inner:
        memset(sums, 0, count[0] * count[1] * inner * sizeof(real))
    else:
        for feature in range(count[0] * count[1]):
            memset(sums + feature * inner, 0, count[2] * sizeof(real))
    for tap in range(job.width):
        first = ceil_div(max(begin[1] - tap, 0), job.stride)
        stop = min(ceil_div(max(begin[1] + count[1] - tap, 0), job.stride), job.out)
        if first < stop:
            norms = lay_out(job, count[0], stop - first, count[2])
            x_at = (begin[0] * job.features + first * job.stride + tap) * inner + begin[2]
            y_at = (begin[0] * job.out + first) * inner + begin[2]
            job.kernels.add_gradient(job.sums + x_at, job.x + x_at, job.gradient + y_at,
                                     job.y + y_at, &norms)


cdef void norms_piece(const void* context, idx piece, int worker) noexcept nogil:
    """A tile of several samples has all their features."""
    cdef const FeatureNorms* job = <const FeatureNorms*>context
    cdef idx begin[3]
    cdef idx count[3]
    cdef idx inner = job.size[2]
    cdef int i
    for i in range(2, -1, -1):
        begin[i] = piece % job.tiles[i] * job.tile[i]
        count[i] = min(job.tile[i], job.size[i] - begin[i])
        piece //= job.tiles[i]
    if job.gradient:
        norms_gradient_tile(job, &begin[0], &count[0])
        return
    cdef Norms norms = lay_out(job, count[0], count[1], count[2])
    job.kernels.norms(job.y + (begin[0] * job.out + begin[1]) * inner + begin[2],
                      job.x + (begin[0] * job.features + begin[1] * job.stride) * inner + begin[2],
                      &norms)


cdef void run_norms(State* state, FeatureNorms* job) noexcept nogil:
    cdef idx room = NORM_TILE, pieces = 1
    cdef int i
    if state.status or not job.size[0]:
        return
    job.size[1] = job.features if job.gradient else job.out
    for i in range(2, -1, -1):
        job.tile[i] = min(job.size[i], <idx>NORM_TILE_WIDTH if i == 2 else max(room, 1))
        job.tiles[i] = ceil_div(job.size[i], job.tile[i])
        room, pieces = room // job.tile[i], pieces * job.tiles[i]
    cdef double per_tap = 0.5 if job.power == 1 or job.power == 2 else 2
    for_each(norms_piece, job, pieces,
             threads_for(state, per_tap * job.size[0] * job.out * job.size[2] * (job.width + 1)))


cdef void FeatureLPPooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, double power, idx width, idx stride,
    bint batchMode,
) noexcept nogil:
    cdef FeatureNorms job = feature_norms(state, input, power, width, stride, batchMode)
    shape_output(state, output, job.shape)
    job.y = reals(output)
    run_norms(state, &job)


cdef void FeatureLPPooling_updateGradInput(
    State* state, const Tensor* gradOutput, const Tensor* input, const Tensor* output,
    Tensor* gradInput, double power, idx width, idx stride, bint batchMode,
) noexcept nogil:
    cdef FeatureNorms job = feature_norms(state, input, power, width, stride, batchMode)
    expect_shape(state, gradOutput, job.shape)
    expect_shape(state, output, job.shape)
    shape_output_as(state, gradInput, input)
    job.y, job.gradient, job.sums = reals(output), reals(gradOutput), reals(gradInput)
    run_norms(state, &job)
