"""Max and average pooling over up to three axes, the gradients, and the poolings' relatives.

Input and output are each planar or channels-last, gaps included. A temporal layer is a
channels-last pooling of height 1. Padding may differ between the two ends of an axis.

The work is divided into tiles whose sizes depend on the shapes alone, so the thread count changes
no bit. Pooling is separable, so a tile is pooled one axis at a time. planner.pxi picks a strategy
and lists its steps, windows.pxi tabulates each axis's windows, and tiles.pxi runs the steps on the
kernels of include/pool/separable.h. Read that header first: it defines rows, cells and scores.

A *plane* is one channel of an image, and a *tap* is one position of a window.
"""

from .common cimport Axis, Layout, Planes, Report, State, Tensor, Window, Workspace, idx, real


cdef enum PoolingKind:
    POOL_MAX
    POOL_ARGMAX  # Also gives each maximum's position in its plane, counted in C order.
    POOL_ARGMAX_TAP  # Gives the number of its tap instead, for windows along W alone.
    POOL_SUM
    POOL_SUM_GRADIENT  # The transpose of POOL_SUM: from gradOutput to gradInput. No dilation.
    POOL_SUM_CORRELATION  # The gradients of POOL_SUM's weight and bias.


# What a window's sum is divided by.
cdef enum Divisor:
    NO_DIVISOR
    TAPS_IN_INPUT
    TAPS_IN_PADDING_TOO


cdef enum:
    # An axis with this kernel shares its n inputs among its m outputs: output o takes those from
    # floor(o * n / m) up to ceil((o + 1) * n / m).
    ADAPTIVE = 0


cdef struct Pooling:
    PoolingKind kind
    Divisor divisor
    Axis axis[3]  # Their sizes are not used.
    idx channels
    # A sum that has no divisor, padding or dilation may become sum * weight[c] + bias[c].
    const real* weight
    const real* bias
    idx repeated  # The length of those two. If channels are few, they repeat to fill some vectors.


# What callers may read of a plan. It is the first member of schedule.pxi's PoolingSchedule.
cdef struct PoolingPlan:
    const char* algorithm
    Workspace workspace


# These two return NULL if the call has failed. `x` and `input` describe the pooling's input, whose
# batch is not empty, and `out` and `output` its output, in a gradient too. A `strategy` that is not
# empty names the one to take, and is refused if it cannot do the job.
cdef Pooling* create_pooling(
    State* state, PoolingKind kind, const Axis* axis, idx channels, Divisor divisor=*,
    const real* weight=*, const real* bias=*,
) noexcept nogil
cdef PoolingPlan* reshape_pooling(
    State* state, const Pooling* pooling, const Planes* x, const idx* out, Layout input,
    Layout output, const char* strategy=*,
) noexcept nogil

# `extra` is an argmax's indices, which have the output's layout. The first of equal maxima wins, or
# the last NaN, and a window that holds only padding gives -inf and index -1.
#
# A POOL_SUM_CORRELATION reads gradOutput from `target`. It stores in `extra`, as doubles, the
# gradient of each channel's weight and then that of each bias.
#
# An overflow on any thread shows in the caller's flag: see overflow.pxd.
cdef void run_pooling(
    const PoolingPlan* head, const real* source, real* target, void* extra, char* workspace,
    Report* report,
) noexcept nogil


# The operators below have no plan, since their windows depend on each call's data or need no
# tables. They take dense planar arrays of the right shapes, and do nothing if the call has failed.

# Max pooling of windows placed by one sample from 0 to 1 for each plane and axis, W first.
cdef void fractional_max_pool(
    State* state, const Planes* x, const Window* window, const real* input, const real* samples,
    real* output, idx* indices,
) noexcept nogil


# What follow_indices does with each element of the pooled array, and what its index counts.
cdef enum IndexUse:
    ADD_AT_POSITIONS  # A max pooling's gradient: a scatter-add, by position in the plane.
    ADD_AT_TAPS  # The same for a temporal pooling, whose indices count from each window's start.
    ADD_AT_OFFSETS  # The same for an adaptive one: all the rows in the windows, then the columns.
    STORE_AT_POSITIONS  # Unpooling.
    READ_AT_POSITIONS  # Its gradient.


# Refuses an index outside its plane or window before it writes anything. The first three uses need
# the pooling's `window`.
cdef void follow_indices(
    State* state, IndexUse use, const Planes* x, const Window* window, const Tensor* pooled,
    const Tensor* full, const Tensor* indices,
) noexcept nogil

# Turns the positions in the first half of an adaptive pooling's indices into rows and columns.
cdef void to_window_offsets(State* state, const Window* window, Tensor* indices) noexcept nogil


# LP pooling along the middle axis of an array of shape (samples, features, inner).
cdef struct NormPooling:
    idx samples, features, inner
    idx out, width, stride
    double power


cdef extern from "pool/norms.h":
    enum:
        MOST_NORM_TAPS


# Writes y. If `gradient` is not NULL, reads y instead and writes x's gradient to `sums`.
cdef void pool_norms(
    State* state, const NormPooling* pooling, const real* x, real* y, const real* gradient,
    real* sums,
) noexcept nogil
