"""What a plan holds, and the declarations of include/pool/separable.h."""

from .common cimport Axis, idx, real
from .pooling cimport POOL_ARGMAX, POOL_ARGMAX_TAP, Pooling, PoolingPlan

include "window_lists.pxi"
include "windows.pxi"


cdef extern from "pool/separable.h" nogil:
    ctypedef struct TileLoop:
        idx count, x, y, z

    ctypedef enum PassOperation:
        PASS_SUM, PASS_MAX, PASS_FIRST_ARGMAX, PASS_ARGMAX

    ctypedef enum PassKind:
        POOL_AXIS, REDUCE_PLANES, FILL_PLANES, STORE_ARGMAX, CORRELATE, TRANSPOSE

    enum:
        LONGEST_DIRECT, SCORED_POSITIONS

    ctypedef struct PoolPass:
        PassOperation operation
        const real* x
        real* y
        TileLoop matrices, columns
        idx x_row, y_row, begin, end, repeated, gap, position, spacing, wanted
        const PoolAxis* axis
        const real* weight
        const real* bias
        const real* origin
        idx* indices
        bint needs_redo, streams
        double* products
        double* sums

    ctypedef void (*PassKernel)(PoolPass* call) noexcept nogil

    ctypedef struct SeparableKernels:
        idx lanes
        PassKernel* run

    const SeparableKernels* separable_kernels(int isa)


# Arrays and tiles have these axes, outermost first. One of the two for channels has length 1.
cdef enum:
    AXIS_N, AXIS_PLANAR_C, AXIS_T, AXIS_H, AXIS_W, AXIS_LAST_C
    TILE_AXES
    MOST_STEPS = 10


cdef enum PoolingStrategy:
    DIRECT, TRANSPOSED_ROWS, TRANSPOSED_PLANES, GLOBAL, GATHERED, SCALAR
    STRATEGIES


# Takes a tile from the source or a buffer to the other buffer, or to the target if it is the last.
cdef struct PoolingStep:
    PassKind kind
    int axis  # The one that it pools, or -1.
    int outermost  # A buffer that it writes has this axis first, and the others in cyclic order.
    bint weighted
    bint scales  # It only divides gradOutput by the windows' divisors, where those differ.
    PoolAxis table


cdef struct PoolingSchedule:
    PoolingPlan head
    const Pooling* pooling
    PoolingStrategy strategy
    int threads, isa, channel_axis
    idx lanes, volume  # The elements in a vector, and in a plane of the input.
    idx extent  # How far a plane of the input stretches in memory.
    Axis axis[3]
    idx source_step[TILE_AXES]
    idx target_step[TILE_AXES]
    bint dense  # Both arrays are planar, without gaps.
    bint streams  # They are too large for the cache.

    # Tiles see the source without the rows and columns that a dilation keeps out of every window.
    Axis used[3]
    idx used_step[TILE_AXES]
    idx used_start

    int step_count
    PoolingStep steps[MOST_STEPS]
    const PoolAxis* tables[TILE_AXES]  # NULL for an axis that is not pooled.
    idx cells[TILE_AXES]  # Each axis's length in cells, which separable.h defines.
    idx tile[TILE_AXES]  # In cells.
    idx tiles[TILE_AXES]
    idx tile_count
    idx buffer_size  # In elements. A worker has two buffers, and two more for an argmax's scores.
    idx buffers, totals  # Their offsets in the workspace.
    idx shares, totals_size  # POOL_SUM_CORRELATION splits the tiles into shares, each with totals.
    WindowList windows  # Those of a tile, if they are gathered.


# One run of a plan.
cdef struct PoolingJob:
    const PoolingSchedule* plan
    const real* source
    real* target
    idx* indices
    char* workspace


cdef inline bint has_indices(const Pooling* pooling) noexcept nogil:
    return pooling.kind == POOL_ARGMAX or pooling.kind == POOL_ARGMAX_TAP


cdef inline void locate_tile(
    const PoolingSchedule* plan, idx number, idx* begin, idx* end
) noexcept nogil:
    """Sets the tile's range of cells on each axis."""
    cdef int i
    for i in range(TILE_AXES - 1, -1, -1):
        begin[i] = 0
        if plan.tiles[i] > 1:
            begin[i], number = number % plan.tiles[i] * plan.tile[i], number // plan.tiles[i]
        end[i] = min(begin[i] + plan.tile[i], plan.cells[i])
