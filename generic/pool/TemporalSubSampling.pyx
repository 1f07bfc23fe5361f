"""TemporalSubSampling: a scaled sum over a window of frames, feature by feature."""

from libc.string cimport memset

from .common cimport (
    THNN_VALUE_ERROR, Shape, State, Tensor, ceil_div, dims, expect_shape, fail, idx, real, reals,
    refuse_shape, round_up, scratch, shape_output, shape_output_as, told,
)
from .overflow cimport Retry, finish_retry, overflowed, plan_retry, scratch_like, start_watch

include "window_sums.pxi"


cdef struct Job:
    Tiling tiling  # first, so that a tile leads to its job
    const real* input
    const real* gradient
    const real* weight
    const real* bias
    real* result
    double* totals  # for each piece, `totals_size` of gradWeight and then as many of gradBias
    idx totals_size


cdef Frames frames_of(State* state, const Tensor* input, idx kW, idx dW) noexcept nogil:
    cdef Frames frames = Frames(batched=input.ndim == 3, batch=1, length=1, features=1, out=1,
                                kernel=1, stride=1, periods=1, rest=0)
    cdef const idx* size = input.size + frames.batched
    if not 2 <= input.ndim <= 3 or size[0] == 0 or size[1] == 0:
        refuse_shape(state, input, "([N,] L, F), empty only in N")
        return frames
    frames.batch = input.size[0] if frames.batched else 1
    frames.length, frames.features = size[0], size[1]
    if not 1 <= kW <= frames.length:
        fail(state, THNN_VALUE_ERROR,
             "kW is %lld, expected 1 to %lld, the L of input's shape ([N,] L, F)",
             kW, frames.length)
    elif dW < 1:
        fail(state, THNN_VALUE_ERROR, "dW is %lld, expected 1 or more", dW)
    else:
        frames.out = (frames.length - kW) // dW + 1
        frames.kernel, frames.stride = kW, dW if frames.out > 1 else kW
        frames.periods, frames.rest = kW // frames.stride, kW % frames.stride
    return frames


cdef inline Shape output_shape(const Frames* frames) noexcept nogil:
    if frames.batched:
        return dims(frames.batch, frames.out, frames.features)
    return dims(frames.out, frames.features)


cdef int plan_windows(State* state, Job* job, const Frames* frames) noexcept nogil:
    return plan_tiles(state, &job.tiling, frames, frames.out,
                      frames.periods if is_staged(frames) else 0, min(frames.kernel, frames.stride))


cdef void output_tile(const Tile* tile) noexcept nogil:
    cdef const Job* job = <const Job*>tile.tiling
    cdef Rows y = rows_of(tile, job.result, job.tiling.rows, tile.top)
    cdef RowSum sum = plain_sum(tile, y, tile.rows)
    sum.weight, sum.bias, sum.wanted = job.weight + tile.left, job.bias + tile.left, y
    sum_windows(tile, sum, job.input)


cdef void write_output(
    State* state, Job* job, const Tensor* input, const Tensor* bias, Tensor* output, int threads
) noexcept nogil:
    job.input, job.result = reals(input), reals(output)
    job.bias = folded(state, &job.tiling, reals(bias))
    if not state.status:
        for_each_tile(output_tile, &job.tiling, threads)


cdef void TemporalSubSampling_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    idx kW, idx dW, idx inputFrameSize,
) noexcept nogil:
    cdef Frames frames = frames_of(state, input, kW, dW)
    told(state, "inputFrameSize", inputFrameSize, frames.features)
    expect_shape(state, weight, dims(frames.features))
    expect_shape(state, bias, dims(frames.features))
    shape_output(state, output, output_shape(&frames))
    if state.status or not input.count:
        return
    cdef Job job
    cdef int threads = plan_windows(state, &job, &frames)
    job.weight = folded(state, &job.tiling, reals(weight))
    cdef Retry retry
    cdef bint watch = start_watch()
    write_output(state, &job, input, bias, output, threads)
    if overflowed(watch) and plan_retry(state, &retry, input, output, bias):
        write_output(state, &job, &retry.source, &retry.bias, &retry.result, threads)
        finish_retry(state, &retry, output)


cdef void clear_rows(Rows rows, idx count, idx width) noexcept nogil:
    cdef idx row
    if rows.step == width:
        count, width = 1, count * width
    for row in range(count):
        memset(below(rows, row).data, 0, width * sizeof(real))


cdef Rows padded_gradient(const Tile* tile, idx top, idx count) noexcept nogil:
    """Rows [top, top + count) of the sample's gradOutput, with zeros for those that it lacks."""
    cdef const Job* job = <const Job*>tile.tiling
    cdef idx out = job.tiling.frames.out
    cdef idx first = max(top, 0), stop = min(top + count, out)
    cdef Rows inside = rows_of(tile, job.gradient, out, first), copy = buffer_of(tile, STAGED)
    if stop - first == count:
        return inside
    clear_rows(copy, first - top, tile.width)
    add_rows(tile, plain_sum(tile, below(copy, first - top), stop - first), inside, 1, 1, 1)
    clear_rows(below(copy, stop - top), top + count - stop, tile.width)
    return copy


cdef void gradient_tile(const Tile* tile) noexcept nogil:
    """A row of the tile is one stride of frames.

    All of stride i lies in windows (i - periods, i], and its first `rest` frames in one more.
    """
    cdef const Job* job = <const Job*>tile.tiling
    cdef const Frames* frames = &job.tiling.frames
    cdef idx early = frames.rest > 0, halo = frames.periods + early - 1
    cdef Rows g = padded_gradient(tile, tile.top - halo, tile.rows + halo)
    cdef Rows y = rows_of(tile, job.result, frames.length, tile.top * frames.stride)
    cdef bint last = tile.top + tile.rows == job.tiling.rows
    cdef idx covered = (frames.out - 1) * frames.stride + frames.kernel
    cdef RowSum sum
    if last:
        clear_rows(rows_of(tile, job.result, frames.length, covered), frames.length - covered,
                   tile.width)
    if frames.stride == 1:
        sum = plain_sum(tile, y, tile.rows)
        sum.weight, sum.wanted = job.weight + tile.left, y
        slide(tile, sum, g, frames.periods)
        return

    cdef Spread spread = Spread(
        y=y, all=below(g, early), early=g, rows=tile.rows, width=tile.width, period=frames.stride,
        split=frames.rest, weight=job.weight + tile.left)
    if frames.periods == 0:
        spread.all.data = NULL
    elif frames.periods > 1:
        spread.all = buffer_of(tile, RESULT)
        slide(tile, plain_sum(tile, spread.all, tile.rows), below(g, early), frames.periods)
    spread.rows -= early if last else 0
    job.tiling.kernels.spread(&spread)
    if last and early:
        spread.y = below(y, spread.rows * frames.stride)
        spread.all, spread.early = below(spread.all, spread.rows), below(g, spread.rows)
        spread.rows, spread.period = 1, frames.rest
        job.tiling.kernels.spread(&spread)


cdef void TemporalSubSampling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, idx kW, idx dW,
) noexcept nogil:
    cdef Frames frames = frames_of(state, input, kW, dW)
    expect_shape(state, gradOutput, output_shape(&frames))
    expect_shape(state, weight, dims(frames.features))
    shape_output_as(state, gradInput, input)
    if state.status or not input.count:
        return
    cdef Job job
    cdef idx halo = ceil_div(frames.kernel, frames.stride) - 1
    cdef int threads = plan_tiles(state, &job.tiling, &frames, frames.out + halo, halo,
                                  frames.stride)
    job.gradient, job.result = reals(gradOutput), reals(gradInput)
    job.weight = folded(state, &job.tiling, reals(weight))
    if state.status:
        return
    cdef Retry retry
    cdef bint watch = start_watch()
    for_each_tile(gradient_tile, &job.tiling, threads)
    if overflowed(watch) and plan_retry(state, &retry, gradOutput, gradInput):
        job.gradient, job.result = reals(&retry.source), reals(&retry.result)
        for_each_tile(gradient_tile, &job.tiling, threads)
        finish_retry(state, &retry, gradInput)


cdef void parameters_tile(const Tile* tile) noexcept nogil:
    cdef const Job* job = <const Job*>tile.tiling
    cdef double* products = job.totals + 2 * tile.piece * job.totals_size
    cdef double* sums = products + job.totals_size
    cdef Rows x = buffer_of(tile, RESULT)
    cdef Rows g = rows_of(tile, job.gradient, job.tiling.rows, tile.top)
    cdef idx fold = job.tiling.fold, whole = tile.rows // fold
    cdef RowSum sum = plain_sum(tile, x, tile.rows)
    sum.wanted = g
    sum_windows(tile, sum, job.input)
    g.step, x.step = fold * g.step, fold * x.step
    job.tiling.kernels.correlate(products, sums, g, x, whole, fold * tile.width)
    job.tiling.kernels.correlate(products, sums, below(g, whole), below(x, whole), 1,
                                 tile.rows % fold * tile.width)


cdef void add_totals(const Job* job, double* totals, double scale, real* result) noexcept nogil:
    """Adds up the pieces of each strip in its first one, in order, and then the folded rows."""
    cdef const Tiling* tiling = &job.tiling
    cdef idx piece_step = 2 * job.totals_size, strip, run, i, copy, width
    cdef double* first
    cdef double total
    for strip in range(tiling.strips):
        first = totals + strip * piece_step
        width = min(tiling.width, tiling.frames.features - strip * tiling.width)
        for run in range(1, tiling.runs):
            for i in range(tiling.fold * width):
                first[i] += first[run * tiling.strips * piece_step + i]
        for i in range(width):
            total = 0
            for copy in range(tiling.fold):
                total += first[copy * width + i]
            result[strip * tiling.width + i] += scale * total


cdef void correlate_windows(
    State* state, Frames frames, const Tensor* input, const Tensor* gradOutput, double scale,
    Tensor* products, Tensor* gradBias,
) noexcept nogil:
    """Sets `products` to gradWeight's increment, and adds gradBias's unless that is NULL."""
    cdef Job job
    cdef int threads = plan_windows(state, &job, &frames)
    job.input, job.gradient = reals(input), reals(gradOutput)
    # One thread adds up the pieces' totals, so each piece must stand for many frames.
    cdef idx worthwhile = frames.batch * frames.length // (256 * job.tiling.fold)
    job.tiling.runs = min(job.tiling.runs, 64, max(worthwhile, 2 if job.tiling.strips == 1 else 1))
    job.totals_size = round_up(job.tiling.fold * job.tiling.width, 16)
    cdef idx count = 2 * job.tiling.runs * job.tiling.strips * job.totals_size
    job.totals = <double*>scratch(state, count, sizeof(double))
    if state.status:
        return
    memset(job.totals, 0, count * sizeof(double))
    for_each_tile(parameters_tile, &job.tiling, threads)
    memset(products.data, 0, products.count * sizeof(real))
    add_totals(&job, job.totals, scale, reals(products))
    if gradBias:
        add_totals(&job, job.totals + job.totals_size, scale, reals(gradBias))


cdef void TemporalSubSampling_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, idx kW, idx dW, double scale,
) noexcept nogil:
    cdef Frames frames = frames_of(state, input, kW, dW)
    expect_shape(state, gradOutput, output_shape(&frames))
    expect_shape(state, gradWeight, dims(frames.features))
    expect_shape(state, gradBias, dims(frames.features))
    if state.status or not input.count:
        return
    cdef Retry retry
    cdef Tensor products = scratch_like(state, gradWeight)
    cdef bint watch = start_watch()
    correlate_windows(state, frames, input, gradOutput, scale, &products, gradBias)
    if overflowed(watch) and plan_retry(state, &retry, input, &products):
        correlate_windows(state, frames, &retry.source, gradOutput, scale, &retry.result, NULL)
        finish_retry(state, &retry, &products)
    cdef idx c
    for c in range(0 if state.status else products.count):
        reals(gradWeight)[c] += reals(&products)[c]
