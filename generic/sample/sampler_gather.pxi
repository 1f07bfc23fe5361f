"""Divides the grid sampler's output, or its grid's gradient, into tiles of points.

Each point is worked out alone, so the tiling changes no bits.
"""

from .common cimport State, ceil_div, idx, real


cdef extern from "sample/sampler_gather.h" nogil:
    enum:
        TILE_POINTS

    ctypedef struct Tile:
        idx count, planes, lead

    ctypedef struct GatherKernels:
        void blend(real* output, const real* input, const real* grid, const Sampling* sampling,
                   const Tile* tile) nogil
        void slopes(real* grad_grid, const real* input, const real* grid, const real* grad_output,
                    const Sampling* sampling, const Tile* tile) nogil

    const GatherKernels* gather_kernels(int isa)


cdef struct Gather:
    const GatherKernels* kernels
    const Problem* problem
    real* result  # the grid's gradient if the problem has a grad_output, or else the output
    idx pieces  # in a sample


cdef Gather gather_of(State* state, const Problem* p, real* result) noexcept nogil:
    return Gather(kernels=gather_kernels(state.isa), problem=p, result=result,
                  pieces=ceil_div(p.sampling.points, TILE_POINTS))


cdef inline idx pixels_between(real here, real there, idx size) noexcept nogil:
    cdef double way = <double>there - here
    return <idx>(way * size / 2) if -4 < way < 4 else 0


cdef idx lead_at(const Problem* p, idx point) noexcept nogil:
    """How far the input is to be prefetched, for the points from this one of the batch on.

    The CPU's own prefetcher loses track of points that cross the image's rows. They are all taken
    to move as this one does, from its row of the grid to one that comes a few tiles later.
    """
    cdef idx height = p.sampling.height, width = p.sampling.width, points = p.sampling.points
    cdef idx rows = max(ceil_div((4 if p.planes <= 4 else 2) * TILE_POINTS, p.columns), 6)
    cdef idx later = point + min(rows, p.rows) * p.columns
    if later >= p.batch * points:
        return 0
    return ((later // points - point // points) * p.planes * height * width
            + pixels_between(p.grid[2 * point + 1], p.grid[2 * later + 1], height) * width
            + pixels_between(p.grid[2 * point], p.grid[2 * later], width))


cdef void gather_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Gather* job = <const Gather*>context
    cdef const Problem* p = job.problem
    cdef idx points = p.sampling.points
    cdef idx n = piece // job.pieces, point = piece % job.pieces * TILE_POINTS
    cdef Tile tile = Tile(count=min(TILE_POINTS, points - point), planes=p.planes,
                          lead=lead_at(p, n * points + point))
    cdef idx in_grid = 2 * (n * points + point), in_output = n * p.planes * points + point
    cdef const real* image = p.input + n * p.planes * p.sampling.height * p.sampling.width
    if p.grad_output:
        job.kernels.slopes(job.result + in_grid, image, p.grid + in_grid, p.grad_output + in_output,
                           &p.sampling, &tile)
    else:
        job.kernels.blend(job.result + in_output, image, p.grid + in_grid, &p.sampling, &tile)
