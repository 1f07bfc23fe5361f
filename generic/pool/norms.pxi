"""LP pooling along the features, on arrays seen as (samples, features, inner).

A piece of work is a tile of the array that is written. In the gradient, the windows over a feature
add to it in the order of their taps, whatever the tiling.
"""

from libc.string cimport memset

from .common cimport State, ceil_div, for_each, idx, real, threads_for
from .pooling cimport NormPooling


cdef extern from "pool/norms.h" nogil:
    ctypedef struct NormLoop:
        idx count, x_step, y_step

    ctypedef struct Norms:
        NormLoop outer, middle, inner
        idx taps, tap_step
        double power

    ctypedef struct NormKernels:
        idx lanes
        void norms(real* y, const real* x, const Norms* norms) nogil
        void add_gradient(real* sums, const real* x, const real* g, const real* y,
                          const Norms* norms) nogil

    const NormKernels* norm_kernels(int isa)


cdef enum:
    NORM_TILE = 4096  # In elements.
    NORM_TILE_WIDTH = 1024


cdef struct FeatureNorms:
    const NormKernels* kernels
    const real* x
    const real* gradient  # NULL in the forward pass.
    real* y
    real* sums
    const NormPooling* pooling
    idx size[3]  # The shape of the array that is written.
    idx tile[3]
    idx tiles[3]


cdef Norms lay_out(const FeatureNorms* job, idx samples, idx windows, idx columns) noexcept nogil:
    """Neighbours in memory go in the lanes, unless another loop fills them far better."""
    cdef const NormPooling* op = job.pooling
    cdef idx inner = job.size[2]
    cdef Norms norms
    norms.taps, norms.tap_step, norms.power = op.width, inner, op.power
    norms.outer = NormLoop(count=samples, x_step=op.features * inner, y_step=op.out * inner)
    norms.middle = NormLoop(count=windows, x_step=op.stride * inner, y_step=inner)
    norms.inner = NormLoop(count=columns, x_step=1, y_step=1)
    if op.stride == 1 and columns == inner:
        norms.middle.count, norms.inner.count = 1, windows * columns
    if 2 * norms.inner.count < min(job.kernels.lanes, norms.middle.count):
        norms.middle, norms.inner = norms.inner, norms.middle
    if 2 * norms.inner.count < min(job.kernels.lanes, norms.outer.count):
        norms.outer, norms.inner = norms.inner, norms.outer
    return norms


cdef void norms_gradient_tile(
    const FeatureNorms* job, const idx* begin, const idx* count
) noexcept nogil:
    cdef const NormPooling* op = job.pooling
    cdef idx inner = job.size[2], feature, tap, first, stop, x_at, y_at
    cdef real* sums = job.sums + (begin[0] * op.features + begin[1]) * inner + begin[2]
    cdef Norms norms
    if count[2] == inner:
        memset(sums, 0, count[0] * count[1] * inner * sizeof(real))
    else:
        for feature in range(count[0] * count[1]):
            memset(sums + feature * inner, 0, count[2] * sizeof(real))
    for tap in range(op.width):
        first = ceil_div(max(begin[1] - tap, 0), op.stride)
        stop = min(ceil_div(max(begin[1] + count[1] - tap, 0), op.stride), op.out)
        if first < stop:
            norms = lay_out(job, count[0], stop - first, count[2])
            x_at = (begin[0] * op.features + first * op.stride + tap) * inner + begin[2]
            y_at = (begin[0] * op.out + first) * inner + begin[2]
            job.kernels.add_gradient(job.sums + x_at, job.x + x_at, job.gradient + y_at,
                                     job.y + y_at, &norms)


cdef void norms_piece(const void* context, idx piece, int worker) noexcept nogil:
    """A tile of several samples has all their features."""
    cdef const FeatureNorms* job = <const FeatureNorms*>context
    cdef idx begin[3]
    cdef idx count[3]
    cdef const NormPooling* op = job.pooling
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
    job.kernels.norms(job.y + (begin[0] * op.out + begin[1]) * inner + begin[2],
                      job.x + (begin[0] * op.features + begin[1] * op.stride) * inner + begin[2],
                      &norms)


cdef void pool_norms(
    State* state, const NormPooling* pooling, const real* x, real* y, const real* gradient,
    real* sums,
) noexcept nogil:
    cdef FeatureNorms job
    cdef idx room = NORM_TILE, pieces = 1
    cdef int i
    if state.status or not pooling.samples:
        return
    job.kernels, job.pooling = norm_kernels(state.isa), pooling
    job.x, job.y, job.gradient, job.sums = x, y, gradient, sums
    job.size = [pooling.samples, pooling.features if gradient else pooling.out, pooling.inner]
    for i in range(2, -1, -1):
        job.tile[i] = min(job.size[i], <idx>NORM_TILE_WIDTH if i == 2 else max(room, 1))
        job.tiles[i] = ceil_div(job.size[i], job.tile[i])
        room, pieces = room // job.tile[i], pieces * job.tiles[i]
    cdef double taps = <double>pooling.samples * pooling.out * pooling.inner * (pooling.width + 1)
    for_each(norms_piece, &job, pieces,
             threads_for(state, taps * (0.5 if pooling.power == 1 or pooling.power == 2 else 2)))
