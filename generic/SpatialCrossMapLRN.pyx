"""SpatialCrossMapLRN. A piece of work is a strip of one image's pixels, through all its planes."""

include "generic/parallel.pxi"


cdef extern from "cross_map.h" nogil:
    ctypedef struct CrossMap:
        idx planes, pitch, behind, ahead
        real k, factor, beta

    enum:
        CROSS_MAP_STRIP

    ctypedef struct CrossMapKernels:
        void normalize(real* y, const real* x, idx pixels, const CrossMap* map) nogil
        void gradient(real* result, real* terms, const real* x, const real* g, idx pixels,
                      const CrossMap* map) nogil

    const CrossMapKernels* cross_map_kernels(int isa)


cdef struct Job:
    const CrossMapKernels* kernels
    CrossMap map
    idx strips  # in an image
    const real* x
    const real* gradient  # NULL in the forward pass
    real* result
    real* terms


cdef void strip_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef idx first = piece % job.strips * CROSS_MAP_STRIP
    cdef idx pixels = min(<idx>CROSS_MAP_STRIP, job.map.pitch - first)
    cdef idx at = piece // job.strips * job.map.planes * job.map.pitch + first
    if job.gradient:
        job.kernels.gradient(job.result + at, job.terms + worker * job.map.planes * CROSS_MAP_STRIP,
                             job.x + at, job.gradient + at, pixels, &job.map)
    else:
        job.kernels.normalize(job.result + at, job.x + at, pixels, &job.map)


cdef void run(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* result, idx size,
    double alpha, double beta, double k,
) noexcept nogil:
    cdef Job job
    cdef Planes x = planes_of(state, input, 2)
    if size < 1:
        fail(state, THNN_VALUE_ERROR, "size is %lld, expected at least 1", size)
    if gradOutput:
        expect_shape(state, gradOutput, shape_like(&x, x.planes, &x.size[0]))
    shape_output_as(state, result, input)
    if state.status or not x.batch:
        return
    job.map.planes, job.map.pitch = x.planes, x.volume
    job.map.behind, job.map.ahead = min((size - 1) // 2, x.planes), min(size // 2, x.planes)
    job.map.k, job.map.factor, job.map.beta = k, alpha / size, beta
    job.kernels, job.strips = cross_map_kernels(state.isa), ceil_div(x.volume, CROSS_MAP_STRIP)
    job.x, job.gradient, job.result = reals(input), reals(gradOutput), reals(result)
    cdef int threads = threads_for(state, 2.0 * x.batch * x.planes * x.volume)
    if gradOutput:
        job.terms = <real*>scratch(state, threads * x.planes, CROSS_MAP_STRIP * sizeof(real))
    if not state.status:
        for_each(strip_piece, &job, x.batch * job.strips, threads)


cdef void SpatialCrossMapLRN_updateOutput(
    State* state, const Tensor* input, Tensor* output, idx size, double alpha, double beta,
    double k,
) noexcept nogil:
    run(state, input, NULL, output, size, alpha, beta, k)


cdef void SpatialCrossMapLRN_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput, idx size,
    double alpha, double beta, double k,
) noexcept nogil:
    run(state, input, gradOutput, gradInput, size, alpha, beta, k)
