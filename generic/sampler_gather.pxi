"""Divides the grid sampler's output, or its grid's gradient, into tiles of points.

Each point is worked out alone, so the tiling changes no bits.
"""

cdef extern from "sampler_gather.h" nogil:
    enum:
        TILE_POINTS

    ctypedef struct Tile:
        idx count, planes, together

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
    Tile tile  # a whole one
    idx tiles, pieces  # in a plane and in a sample


cdef Gather gather_of(State* state, const Problem* p, real* result, int threads) noexcept nogil:
    cdef Gather job
    cdef Tile tile = Tile(count=TILE_POINTS, planes=p.planes, together=4)
    job.kernels, job.problem, job.result = gather_kernels(state.isa), p, result
    job.tile = tile
    job.tiles = ceil_div(p.sampling.points, tile.count)
    job.pieces = job.tiles * ceil_div(p.planes, tile.planes)
    return job


cdef void gather_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Gather* job = <const Gather*>context
    cdef const Problem* p = job.problem
    cdef Tile tile = job.tile
    cdef idx n = piece // job.pieces, plane = piece % job.pieces // job.tiles * tile.planes
    cdef idx point = piece % job.tiles * tile.count
    tile.count = min(tile.count, p.sampling.points - point)
    tile.planes = min(tile.planes, p.planes - plane)
    plane += n * p.planes

    cdef idx in_grid = 2 * (n * p.sampling.points + point)
    cdef idx in_output = plane * p.sampling.points + point
    cdef const real* image = p.input + plane * p.sampling.height * p.sampling.width
    if p.grad_output:
        job.kernels.slopes(job.result + in_grid, image, p.grid + in_grid, p.grad_output + in_output,
                           &p.sampling, &tile)
    else:
        job.kernels.blend(job.result + in_output, image, p.grid + in_grid, &p.sampling, &tile)
