"""What the grid sampler's strategies keep in a plan, and what their pieces of work see."""

from .common cimport Layout, Planes, State, idx, real, reserve, round_up, scratch, threads_for
from .planar cimport PlanarCopy
from .sampler cimport (
    BOTH_GRADIENTS, INPUT_GRADIENT, SAMPLE_CUBIC, SAMPLE_NEAREST, Sampler, SamplerArrays,
    SamplerPass, SamplerPlan,
)

include "sampler_kernels.pxi"


cdef struct SamplerSchedule:
    SamplerPlan plan  # comes first, so that a pointer to it points to the schedule too
    SamplerPass kind
    Sampler sampler
    int axes, isa, threads
    idx batch, planes
    idx size[3]  # of the image, along x, y and z
    idx volume, points  # of a plane of the input, and of the output
    idx columns  # of the grid
    Layout input, output, grad_input
    PlanarCopy planar_output  # for a channels-last output of a planar input
    # A sample's pieces of work. A strategy that the plan does not use has none.
    idx gathers, packed_gathers, scatters

    # A worker indexes `run` points at a time. Its own memory lies `own_bytes` after the previous
    # worker's, from the offset `own` on. Within it are a table, and then two blocks and two sets of
    # sums for the grid's gradient, at these offsets.
    idx run, own, own_bytes, blocks, block_bytes, slopes

    # The gathers' windows, and their sums: the value, or the slope along each axis.
    Indexing gathering
    WindowSum sums[3]
    bint channels_in_lanes
    bint scattered  # whether neighbouring points lie far apart, so that nothing can be prefetched
    bint tiled  # whether a piece of the gather is a tile of the grid, and not a run of its points
    bint quick  # whether the gather takes the kernels that make no table

    # The packed gather and the scatter work on channel blocks of `depth` planes. Each worker has a
    # channels-last image of one block with room for `pixels`, from the offset `images` on.
    idx depth, pixels, images
    # The packed gather has several such images, or `packs`, and cuts their points into `parts`.
    idx packs, parts
    bint shared  # whether the workers instead make and read one pack together
    # The scatter cuts a block into `bands` of `band_rows`. Its other arrays are at these offsets.
    Indexing scattering
    bint quick_scatter  # whether it makes no table
    bint by_window  # for a block of one plane
    idx bands, band_rows, counts, totals, ranges
    # It cuts the batch's points into `spans` of `span`, if bands are to skip those that miss them.
    idx spans, span


cdef struct SamplerJob:
    const SamplerSchedule* schedule
    SamplerArrays arrays
    char* workspace
    idx first  # the number of the piece from which those of a parallel loop count


cdef enum:
    BLOCK_PLANES = 32  # the depth of a worker's blocks, at most


cdef SamplerSchedule* start_schedule(
    State* state, const Sampler* sampler, const Planes* x, const idx* out, SamplerPass kind
) noexcept nogil:
    cdef SamplerSchedule* s = <SamplerSchedule*>scratch(state, 1, sizeof(SamplerSchedule))
    if not s:
        return NULL
    s.kind, s.sampler, s.isa = kind, sampler[0], state.isa
    s.axes, s.batch, s.planes, s.volume = x.axes, x.batch, x.planes, x.volume
    s.size = [x.size[2], x.size[1], x.size[0]]
    s.points, s.columns = out[0] * out[1] * out[2], out[2]
    s.gathers = s.packed_gathers = s.scatters = s.spans = s.plan.workspace.bytes = 0
    s.planar_output.kernels, s.channels_in_lanes = NULL, False
    s.scattered = s.quick = s.tiled = s.shared = False

    # Either direction takes about a cycle for every two pixels of a window, in each plane and in
    # two more for the indexing.
    cdef double cycles = 1 if sampler.mode == SAMPLE_NEAREST else (
        8 if sampler.mode == SAMPLE_CUBIC else 2 * x.axes - 2)
    s.threads = threads_for(
        state, (1 + (kind == BOTH_GRADIENTS)) * cycles * x.batch * s.points * (x.planes + 2)
        + scatters_in(kind) * 0.5 * x.batch * x.planes * x.volume)
    return s


cdef inline bint scatters_in(SamplerPass kind) noexcept nogil:
    return kind == BOTH_GRADIENTS or kind == INPUT_GRADIENT


cdef void plan_workers(SamplerSchedule* s, idx run) noexcept nogil:
    s.run = min(run, round_up(s.points, TABLE_STEP))
    s.blocks = s.run * TABLE_POINT_BYTES
    s.block_bytes = s.run * round_up(min(s.planes, BLOCK_PLANES), 16) * sizeof(real)
    s.slopes = s.blocks + 2 * s.block_bytes
    s.own_bytes = s.slopes + 2 * 3 * s.run * sizeof(real) + 64
    s.own = reserve(&s.plan.workspace, s.threads, s.own_bytes)


cdef inline char* worker_table(const SamplerJob* job, int worker) noexcept nogil:
    return job.workspace + job.schedule.own + worker * job.schedule.own_bytes


cdef inline idx* worker_holds(const SamplerJob* job, int worker) noexcept nogil:
    """The number of what a worker has left from its last piece for the next to use, or -1."""
    return <idx*>worker_table(job, worker + 1) - 1


cdef inline real* worker_block(const SamplerSchedule* s, char* table, int number) noexcept nogil:
    return <real*>(table + s.blocks + number * s.block_bytes)


cdef inline idx element_at(const Layout* layout, idx n, idx plane, idx position) noexcept nogil:
    return n * layout.sample + plane * layout.channel + position * layout.position
