"""Restates a sampler's options as the windows that its kernels take."""

from libc.stdint cimport INT32_MAX

from .common cimport IDX_MAX, idx, real, times
from .sampler cimport SAMPLE_CUBIC, SAMPLE_NEAREST, Sampler, SamplerMode, SamplerPadding

include "sampler_kernels.pxi"
include "sampler_schedule.pxi"


cdef Sampler read_options(int axes, dict options) except *:
    """From the fields of the graph's GridSample."""
    cdef int mode = ["linear", "nearest", "cubic"][:5 - axes].index(options["mode"])
    cdef int padding = ["zeros", "border", "reflection"].index(options["padding_mode"])
    return Sampler(mode=<SamplerMode>mode, padding=<SamplerPadding>padding, fill=options["fill"],
                   align_corners=options["align_corners"], in_pixels=options["in_pixels"])


cdef void set_coordinates(GridAxis* axis, const Sampler* sampler, idx size) noexcept nogil:
    cdef double outer = 0 if sampler.align_corners else 0.5  # from a pixel's centre to the end
    axis.size = size
    if sampler.in_pixels:
        axis.origin, axis.scale, axis.shift, axis.reach = 0, 1, 0, size + 4
        axis.low, axis.high = -outer, max(size - 1 + outer, 0.5)
    else:
        axis.origin, axis.scale, axis.shift = 1, (size - 1) / 2.0 + outer, outer
        axis.reach = 1 + 4 / max(axis.scale, 0.5)
        axis.low, axis.high = -1, 1


cdef void set_indexing(
    Indexing* how, const SamplerSchedule* s, idx step, bint overhangs
) noexcept nogil:
    """For an image whose pixels lie `step` apart. If windows overhang, it has a border for them."""
    how.axes, how.padding, how.align_corners = s.axes, s.sampler.padding, s.sampler.align_corners
    how.taps = 1 if s.sampler.mode == SAMPLE_NEAREST else 4 if s.sampler.mode == SAMPLE_CUBIC else 2
    how.overhangs, how.slopes, how.all_slopes, how.huge = overhangs, False, False, False
    how.limit, how.fill = IDX_MAX, 0 if overhangs else s.sampler.fill
    cdef GridAxis* axis
    cdef int a
    for a in range(s.axes):
        axis = &how.axis[a]
        set_coordinates(axis, &s.sampler, s.size[a])
        axis.first = 1 - how.taps if overhangs else 0
        axis.last = axis.size - 1 if overhangs else max(axis.size - how.taps, 0)
        axis.step = step
        step = times(step, axis.size - 2 * axis.first)
        how.huge |= axis.size > LONGEST_AXIS or step > INT32_MAX


cdef inline WindowShape window_shape(const Indexing* how) noexcept nogil:
    if how.taps == 2:
        return WINDOW_2X2 if how.axes == 2 else WINDOW_2X2X2
    return WINDOW_1 if how.taps == 1 else WINDOW_4X4


cdef inline int window_pixels(const Indexing* how) noexcept nogil:
    return how.taps * how.taps * (how.taps if how.axes == 3 else 1)


cdef inline int axis_in_turn(int turn, int first) noexcept nogil:
    """A sum goes along one axis first, and then along the others in order."""
    return first if turn == 0 else turn - (turn <= first)


cdef void list_pixels(idx* offset, const Indexing* how, int first) noexcept nogil:
    """A window's pixels, innermost along axis `first`. A thin image repeats its last pixel."""
    cdef const GridAxis* axis
    cdef int turn, tap, k, count = 1
    offset[0] = 0
    for turn in range(how.axes):
        axis = &how.axis[axis_in_turn(turn, first)]
        for tap in range(1, how.taps):
            for k in range(count):
                offset[tap * count + k] = offset[k] + axis.step * (
                    tap if how.overhangs else min(tap, axis.size - 1))
        count *= how.taps


cdef void set_sum(WindowSum* sum, const Indexing* how, int axis) noexcept nogil:
    """The slope along an axis, or the value if that is -1."""
    cdef int turn, first = max(axis, 0)
    sum.shape = window_shape(how)
    list_pixels(sum.pixel, how, first)
    for turn in range(how.axes):
        sum.weights[turn] = FACTOR_WEIGHT + axis_in_turn(turn, first) * how.taps
    sum.fill = FACTOR_FILL
    if axis >= 0:
        sum.weights[0], sum.fill = FACTOR_SLOPE + axis * how.taps, FACTOR_FILL_SLOPE + axis


cdef void limit_loads(Indexing* how, const WindowSum* sum, idx excess) noexcept nogil:
    """Defers the points that might reach past the image, as loads take `excess` elements more."""
    cdef const GridAxis* outer = &how.axis[how.axes - 1]
    if excess > 0:
        how.limit = (outer.size * outer.step - how.axis[0].step
                     - sum.pixel[window_pixels(how) - 1] - excess)


cdef struct WindowTerms:
    int count
    idx at[WINDOW_PIXELS]
    double weight[WINDOW_PIXELS]
    double fill


cdef void list_terms(
    WindowTerms* terms, const PointWindow* window, const WindowSum* sum, const Indexing* how
) noexcept nogil:
    """The terms of one window's sum, without the pixels that have no weight."""
    cdef int k, turn, rest
    cdef double weight
    terms.count, terms.fill = 0, window.factor[sum.fill]
    for k in range(window_pixels(how)):
        weight, rest = 1, k
        for turn in range(how.axes if how.taps > 1 else 1):
            weight *= window.factor[sum.weights[turn] + rest % how.taps]
            rest //= how.taps
        if weight != 0:
            terms.at[terms.count], terms.weight[terms.count] = window.at + sum.pixel[k], weight
            terms.count += 1


cdef double add_terms(const WindowTerms* terms, const real* plane) noexcept nogil:
    cdef double total = 0
    cdef int k
    for k in range(terms.count):
        total += terms.weight[k] * plane[terms.at[k]]
    return total + terms.fill
