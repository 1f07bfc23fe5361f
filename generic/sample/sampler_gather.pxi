"""The gather: the output, or the grid's gradient, for one chunk of points and all planes.

Each point is worked out alone, so the size of the chunks changes no bits.
"""

from .common cimport ceil_div, idx, real
from .sampler cimport SAMPLED_OUTPUT

include "sampler_schedule.pxi"


cdef extern from "sample/sampler_gather.h" nogil:
    enum:
        CHUNK_POINTS

    ctypedef struct GatherChunk:
        idx count, planes, lead

    ctypedef struct GatherKernels:
        void interpolate(real*, const real*, const real*, const Sampling*, const GatherChunk*) nogil
        void grid_gradient(real* grad_grid, const real* input, const real* grid,
                           const real* grad_output, const Sampling*, const GatherChunk*) nogil

    const GatherKernels* gather_kernels(int isa)


cdef inline idx pixels_between(real here, real there, idx size) noexcept nogil:
    """How many pixels lie between two coordinates, or 0 if one is far away or NaN."""
    cdef double way = <double>there - here
    return <idx>(way * size / 2) if -4 < way < 4 else 0


cdef idx prefetch_lead(const SamplerSchedule* s, const real* grid, idx point) noexcept nogil:
    """How far ahead in the input to prefetch, for the points from this one of the batch on.

    The CPU's own prefetcher loses track of points that cross the image's rows. They are all taken
    to move as this one does, from its row of the grid to one that comes a few chunks later.
    """
    cdef idx height = s.sampling.height, width = s.sampling.width, points = s.sampling.points
    cdef idx rows = max(ceil_div((4 if s.planes <= 4 else 2) * CHUNK_POINTS, s.columns), 6)
    cdef idx later = point + min(rows, s.rows) * s.columns
    if later >= s.batch * points:
        return 0
    return ((later // points - point // points) * s.planes * height * width
            + pixels_between(grid[2 * point + 1], grid[2 * later + 1], height) * width
            + pixels_between(grid[2 * point], grid[2 * later], width))


cdef void gather_chunk(const SamplerJob* job, idx n, idx piece) noexcept nogil:
    cdef const SamplerSchedule* s = job.schedule
    cdef idx points = s.sampling.points, point = piece * CHUNK_POINTS, at = n * points + point
    cdef GatherChunk chunk = GatherChunk(count=min(CHUNK_POINTS, points - point), planes=s.planes,
                                         lead=prefetch_lead(s, job.arrays.grid, at))
    cdef const real* image = job.arrays.input + n * s.planes * image_area(s)
    cdef const real* grid = job.arrays.grid + 2 * at
    cdef real* output = job.arrays.output + n * s.planes * points + point
    if s.kind == SAMPLED_OUTPUT:
        gather_kernels(s.isa).interpolate(output, image, grid, &s.sampling, &chunk)
    else:
        gather_kernels(s.isa).grid_gradient(job.arrays.grad_grid + 2 * at, image, grid, output,
                                            &s.sampling, &chunk)
