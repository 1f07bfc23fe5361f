"""Serves channels-last arrays through planar copies of a chunk of the batch at a time.

A copy is ordered by plane, sample and position. The sequences of a chunk are then the rows of one
image, which gives short ones the wide boxes that the algorithms are fastest on, and the weight's
gradient Winograd's 2-D tiles.
"""

from .common cimport (
    THNN_VALUE_ERROR, Layout, State, ceil_div, fail, idx, real, reserve, round_up, threads_for,
)
from .convolution cimport BACKWARD, PARAMETERS, ConvArrays, Convolution
from .reorder cimport convert_layout
from .summation cimport CARRY_PERIOD, carry, settle

include "cost_model.pxi"
include "groups.pxi"
include "job.pxi"


cdef struct Chunks:
    Request request
    GroupSchedule* full
    GroupSchedule* last  # for the samples that are left over
    idx samples  # in a full chunk, or 0 if the algorithm works on the arrays themselves
    idx planes[2]  # of the source and the target
    idx volume[2]
    idx copies[3]  # the offsets of the source, the target and the residual in the workspace
    idx totals  # the offset of PARAMETERS' long sums over the chunks, or -1 if it has few chunks
    int threads  # for the copying


cdef enum:
    CHUNK = 1 << 19  # About this many elements are copied at a time.
    STACK = 24  # A chunk's samples are rounded up to a multiple of this, to fill Winograd's tiles.
    LARGEST_CHUNK = 1 << 22  # A chunk has no more elements than this, unless one sample does.


cdef inline Layout copy_layout(const Chunks* chunks, int side, idx samples) noexcept nogil:
    return Layout(sample=chunks.volume[side], channel=samples * chunks.volume[side], position=1)


cdef GroupSchedule* plan_chunk(State* state, const Chunks* chunks, idx samples) noexcept nogil:
    cdef Request request = chunks.request
    request.batch = samples
    request.source = copy_layout(chunks, 0, samples)
    request.target = request.residual = copy_layout(chunks, 1, samples)
    if not is_sequence(&request.window):
        return plan_groups(state, &request)
    cdef Request stacked = request
    cdef ConvJob job
    stacked.batch, stacked.window.axis[1].size, stacked.window.axis[1].out = 1, samples, samples
    describe_job(state, &job, &stacked)
    # Samples in one of Winograd's tiles would share its guards, and so change each other's bits.
    if (job.direction != PARAMETERS
            and choose(&job, &stacked, state.convolution).algorithm == WINOGRAD):
        return plan_groups(state, &request)
    return plan_groups(state, &stacked)


cdef inline idx weight_count(const Request* request) noexcept nogil:
    cdef const Convolution* convolution = request.convolution
    return convolution.groups * convolution.outputs * convolution.inputs * request.window.taps


cdef bint works_in_place(const State* state, const Request* request) noexcept nogil:
    if is_all_planar(request) and not gathers_source(request.convolution):
        return True
    cdef ConvJob job
    describe_job(state, &job, request)
    return choose(&job, request, state.convolution).in_place


cdef void plan_chunks(State* state, Chunks* chunks) noexcept nogil:
    cdef const Request* request = &chunks.request
    cdef const Convolution* convolution = request.convolution
    if works_in_place(state, request):
        chunks.samples = 0
        chunks.full = chunks.last = plan_groups(state, request)
        return
    if gathers_source(convolution):
        fail(state, THNN_VALUE_ERROR, "only Winograd's algorithm on a channels-last input "
             "upsamples or pads with anything but zeros, and it does not suit this layer")
        return
    cdef idx size = 0
    cdef bint is_output
    cdef int i
    for i in range(2):
        is_output = i != (convolution.direction == BACKWARD)
        chunks.planes[i] = convolution.outputs if is_output else convolution.inputs
        chunks.planes[i] *= convolution.groups
        chunks.volume[i] = volume_of(&request.window, is_output)
        size += chunks.planes[i] * chunks.volume[i]
    chunks.samples = min(request.batch, round_up(max(CHUNK // size, 1), STACK),
                         max(LARGEST_CHUNK // size, 1))
    chunks.threads = threads_for(state, 0.5 * chunks.samples * size)
    chunks.full = chunks.last = plan_chunk(state, chunks, chunks.samples)
    if request.batch % chunks.samples:
        chunks.last = plan_chunk(state, chunks, request.batch % chunks.samples)
    for i in range(2 + request.has_residual):
        size = chunks.samples * chunks.planes[i > 0] * chunks.volume[i > 0]
        chunks.copies[i] = reserve(request.workspace, size, sizeof(real))
    chunks.totals = -1
    if convolution.direction == PARAMETERS and request.batch // chunks.samples >= CARRY_PERIOD:
        chunks.totals = reserve(request.workspace, weight_count(request) + chunks.planes[1],
                                sizeof(double))


cdef void copy_chunk(
    const Chunks* chunks, int side, bint loading, const real* copy, const real* array, idx first,
    idx samples,
) noexcept nogil:
    """Copies samples of the source, the target or the residual (0 to 2) into `copy`, or back."""
    cdef const Request* request = &chunks.request
    cdef Layout layout = request.source if side == 0 else request.target
    if side == 2:
        side, layout = 1, request.residual
    cdef Layout to_layout = copy_layout(chunks, side, samples)
    array += first * layout.sample
    if not loading:
        copy, array, to_layout, layout = array, copy, layout, to_layout
    convert_layout(chunks.full.job.reorder, <real*>copy, to_layout, array, layout, samples,
                   chunks.planes[side], chunks.volume[side], chunks.threads)


cdef bint run_chunks(const Chunks* chunks, ConvArrays arrays, char* workspace) noexcept nogil:
    """Returns whether a guard fell back."""
    if not chunks.samples:
        return run_groups(chunks.full, &arrays, workspace)
    cdef const Request* request = &chunks.request
    cdef bint writes_target = request.convolution.direction != PARAMETERS, fell_back = False
    cdef idx chunk, first, samples, weights = weight_count(request)
    cdef idx biases = chunks.planes[1] if arrays.bias else 0
    cdef double* totals = <double*>(workspace + chunks.totals) if chunks.totals >= 0 else NULL
    cdef ConvArrays copies = arrays
    copies.source = <real*>(workspace + chunks.copies[0])
    copies.target = <real*>(workspace + chunks.copies[1])
    copies.residual = <real*>(workspace + chunks.copies[2]) if request.has_residual else NULL
    for chunk in range(ceil_div(request.batch, chunks.samples)):
        first = chunk * chunks.samples
        samples = min(chunks.samples, request.batch - first)
        copy_chunk(chunks, 0, True, copies.source, arrays.source, first, samples)
        if not writes_target:
            copy_chunk(chunks, 1, True, copies.target, arrays.target, first, samples)
        if copies.residual:
            copy_chunk(chunks, 2, True, copies.residual, arrays.residual, first, samples)
        fell_back |= run_groups(chunks.full if samples == chunks.samples else chunks.last, &copies,
                                workspace)
        if writes_target:
            copy_chunk(chunks, 1, False, copies.target, arrays.target, first, samples)
        elif totals and (chunk + 1) % CARRY_PERIOD == 0:
            carry(totals, arrays.weight, weights, chunk < CARRY_PERIOD)
            carry(totals + weights, arrays.bias, biases, chunk < CARRY_PERIOD)
    if totals:
        settle(arrays.weight, totals, weights)
        settle(arrays.bias, totals + weights, biases)
    return fell_back
