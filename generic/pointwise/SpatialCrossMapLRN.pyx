"""SpatialCrossMapLRN. A piece of work is a strip of one image's pixels, through all its planes."""

from libc.math cimport exp2, fabs, powl

from .common cimport (
    IDX_MAX, Planes, State, Tensor, ceil_div, expect_like, for_each, idx, planes_of, real, reals,
    scratch, shape_output_as, threads_for, within,
)
from .overflow cimport overflowed, start_watch


cdef extern from "pointwise/cross_map.h" nogil:
    ctypedef struct CrossMap:
        idx planes, pitch, behind, ahead
        real k, factor, beta, least, most

    enum:
        CROSS_MAP_STRIP

    ctypedef struct CrossMapKernels:
        bint normalize(real* y, const real* x, idx pixels, const CrossMap* map) nogil
        bint gradient(real* result, real* terms, const real* x, const real* g, idx pixels,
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


cdef long double wide_base(const CrossMap* m, const real* x, idx plane) noexcept nogil:
    cdef long double total = 0
    cdef idx c
    for c in range(max(plane - m.behind, 0), min(plane + m.ahead + 1, m.planes)):
        total += <long double>x[c * m.pitch] * x[c * m.pitch]
    return m.k + m.factor * total


cdef void redo_pixel(const Job* job, idx at, long double* terms) noexcept nogil:
    """The kernels' work on one pixel, in a type whose range holds the square of any `real`."""
    cdef const CrossMap* m = &job.map
    cdef const real* x = job.x + at
    cdef const real* scaled = job.gradient + at if job.gradient else x
    cdef real* result = job.result + at
    cdef long double base, direct, total
    cdef idx plane, c
    for plane in range(m.planes):
        base = wide_base(m, x, plane)
        direct = scaled[plane * m.pitch] * powl(base, -m.beta)
        result[plane * m.pitch] = direct
        if job.gradient:
            terms[plane] = direct * x[plane * m.pitch] / base
    for plane in range(m.planes if job.gradient else 0):
        total = 0
        for c in range(max(plane - m.ahead, 0), min(plane + m.behind + 1, m.planes)):
            total += terms[c]
        result[plane * m.pitch] -= 2 * total * m.factor * m.beta * x[plane * m.pitch]


cdef void strip_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef idx first = piece % job.strips * CROSS_MAP_STRIP, i
    cdef idx pixels = min(<idx>CROSS_MAP_STRIP, job.map.pitch - first)
    cdef idx at = piece // job.strips * job.map.planes * job.map.pitch + first
    cdef real* terms = NULL
    cdef bint in_range, watch = start_watch()
    if job.gradient:
        terms = job.terms + worker * job.map.planes * CROSS_MAP_STRIP
        in_range = job.kernels.gradient(job.result + at, terms, job.x + at, job.gradient + at,
                                        pixels, &job.map)
    else:
        in_range = job.kernels.normalize(job.result + at, job.x + at, pixels, &job.map)
    if overflowed(watch) or not in_range:
        for i in range(pixels):
            redo_pixel(job, at + i, <long double*>terms)


cdef void run(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* result, idx size,
    double alpha, double beta, double k,
) noexcept nogil:
    cdef Job job
    cdef Planes x = planes_of(state, input, 2)
    within(state, "size", size, 1, IDX_MAX)
    expect_like(state, gradOutput, input)
    shape_output_as(state, result, input)
    if state.status or not x.batch:
        return
    job.map.planes, job.map.pitch = x.planes, x.volume
    job.map.behind, job.map.ahead = min((size - 1) // 2, x.planes), min(size // 2, x.planes)
    job.map.k, job.map.factor, job.map.beta = k, alpha / size, beta
    job.map.most = exp2((96 if sizeof(real) == 4 else 768) / (1 + fabs(beta)))
    job.map.least = 1 / job.map.most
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
