"""Linear. Its products are 1x1 convolutions, whose positions are the columns of a matrix."""

from libc.string cimport memset

from .common cimport (
    CONVOLUTION, THNN_CONVOLUTION_DIRECT, THNN_VALUE_ERROR, Planes, Shape, State, Tensor, accreal,
    ceil_div, dims, expect_shape, fail, for_each, idx, real, reals, refuse_shape, round_up, scratch,
    shape_output, shape_output_as, sliding, threads_for, window_over,
)
from .convolution cimport (
    ADDING, FORWARD, Arrays, Convolution, Direction, plan_convolution, run_convolution,
)
from .gemm cimport Dots, Gemm, GemmKernels, Indirection, fill_indirection, gemm_kernels
from .reorder cimport Transposition, transpose_axes
from .summation cimport SumKernels, carry, settle, sum_kernels

include "convolution_layer.pxi"


cdef enum:
    CHUNK = 512  # samples
    LONGEST_BATCH = 64 * CHUNK  # that is added to gradWeight without drift
    FEW_SAMPLES = 15  # up to this many, the weight is streamed where it lies
    MOST_RUNS = 512  # unless a sum would have more runs than this, and drift
    DOT_RUN = 2048  # a longer dot product drifts
    DOT_OUTPUTS = 16  # of one piece
    STREAMS = 8  # rows of the weight that are read side by side
    STREAM_RUN = 64 * STREAMS
    STRETCH = 1024  # the most of each row that one piece reads
    SUMS_PITCH = STRETCH + 16


cdef struct Dense:
    idx batch, inputs, outputs
    Shape output


cdef Dense check_dense(State* state, const Tensor* input, const Tensor* weight) noexcept nogil:
    if not 1 <= input.ndim <= 2:
        refuse_shape(state, input, "([N,] I)")
    elif weight.ndim != 2 or not weight.count:
        refuse_shape(state, weight, "(O, I)")
    elif input.size[input.ndim - 1] != weight.size[1]:
        fail(state, THNN_VALUE_ERROR, "input has %lld features, but %s expects %lld",
             input.size[input.ndim - 1], weight.name, weight.size[1])
    if state.status:
        return Dense(batch=1, inputs=1, outputs=1, output=dims(1))
    cdef Dense dense = Dense(batch=1, inputs=weight.size[1], outputs=weight.size[0],
                             output=dims(weight.size[0]))
    if input.ndim == 2:
        dense.batch, dense.output = input.size[0], dims(input.size[0], dense.outputs)
    return dense


cdef void* plan_product(
    State* state, idx rows, idx depth, idx columns, Direction direction=FORWARD
) noexcept nogil:
    """Plans output (rows, columns) = weight (rows, depth) * input (depth, columns)."""
    cdef Planes x = Planes(axes=1, batched=False, batch=1, planes=depth, size=[1, 1, columns],
                           volume=columns)
    cdef Convolution product = Convolution(
        window=window_over(state, &x, sliding(1), sliding(1), sliding(1), CONVOLUTION),
        batch=rows > 0 and depth > 0, groups=1, inputs=depth, outputs=rows,
    )
    state.convolution = THNN_CONVOLUTION_DIRECT
    return plan_convolution(state, &product, direction)


cdef struct FewJob:
    const GemmKernels* kernels
    const SumKernels* summation
    Dense dense
    Arrays arrays
    idx stretches
    real* sums  # by worker and sample


cdef void dot_outputs(const void* context, idx piece, int worker) noexcept nogil:
    cdef const FewJob* job = <const FewJob*>context
    cdef idx i, j, first = piece * DOT_OUTPUTS, inputs = job.dense.inputs, start = 0
    cdef idx filters[DOT_OUTPUTS]
    cdef Dots dots = Dots(
        rows=job.dense.batch, columns=min(<idx>DOT_OUTPUTS, job.dense.outputs - first), lines=1,
        length=0, a=NULL, b=NULL, a_row=inputs, a_line=0, b_line=0, b_rows=&filters[0],
        c=job.arrays.output + first, c_row=job.dense.outputs,
    )
    for j in range(dots.columns):
        filters[j] = (first + j) * inputs
        for i in range(dots.rows):
            dots.c[i * dots.c_row + j] = job.arrays.bias[first + j] if job.arrays.bias else 0
    while start < inputs:
        dots.a, dots.b = job.arrays.input + start, job.arrays.weight + start
        dots.length = min(<idx>DOT_RUN, inputs - start)
        job.kernels.dots(&dots)
        start += dots.length


cdef void weigh_rows(const void* context, idx piece, int worker) noexcept nogil:
    """Writes one stretch of the input's gradient, which is at least a vector long."""
    cdef const FewJob* job = <const FewJob*>context
    cdef idx i, lanes = job.kernels.lanes, inputs = job.dense.inputs, outputs = job.dense.outputs
    cdef idx first = inputs * piece // job.stretches, row = 0
    cdef idx length = inputs * (piece + 1) // job.stretches - first
    cdef idx steps[STREAMS]
    cdef Indirection indirection[STRETCH]
    cdef Gemm product = Gemm(
        rows=job.dense.batch, vectors=fill_indirection(indirection, lanes, length, first, 0), depth=0, a=NULL,
        b=NULL, a_row=outputs, a_rows=NULL, a_steps=NULL, b_steps=&steps[0], indirection=&indirection[0],
        c=job.sums + worker * job.dense.batch * SUMS_PITCH, c_row=SUMS_PITCH, accumulate=False,
        row_bias=NULL, partial=NULL,
    )
    for i in range(STREAMS):
        steps[i] = i * inputs
    while row < outputs:
        product.a, product.b = job.arrays.output + row, job.arrays.weight + row * inputs
        product.depth, product.accumulate = min(<idx>STREAMS, outputs - row), row % STREAM_RUN
        job.kernels.multiply(&product)
        row += product.depth
        for i in range(product.rows if row % STREAM_RUN == 0 or row == outputs else 0):
            job.summation.combine(job.arrays.input + i * inputs + first, row > STREAM_RUN, 1,
                             product.c + i * SUMS_PITCH, 0, 1, length)


cdef inline FewJob few_samples(State* state, Dense dense, Arrays arrays) noexcept nogil:
    return FewJob(kernels=gemm_kernels(state.isa), summation=sum_kernels(state.isa), dense=dense,
                  arrays=arrays, stretches=0, sums=NULL)


cdef inline int streaming_threads(State* state, const Dense* dense) noexcept nogil:
    return threads_for(state, (0.3 + dense.batch / 12.0) * dense.inputs * dense.outputs)


cdef void multiply_transposed(State* state, const Dense* dense, Arrays arrays) noexcept nogil:
    """Puts samples in the vector lanes, so that the weight is read where it lies."""
    cdef idx start, done = 0, samples = ceil_div(dense.batch, ceil_div(dense.batch, CHUNK))
    cdef void* plan = plan_product(state, dense.outputs, dense.inputs, samples)
    cdef Arrays columns = arrays
    columns.input = <real*>scratch(state, samples * dense.inputs, sizeof(real))
    columns.output = <real*>scratch(state, samples * dense.outputs, sizeof(real))
    while done < dense.batch and not state.status:
        start = min(done, dense.batch - samples)  # The last chunk overlaps the one before.
        transpose_axes(state, columns.input, arrays.input + start * dense.inputs,
             Transposition(outer=1, first=samples, second=dense.inputs, inner=1))
        run_convolution(plan, columns)
        transpose_axes(state, arrays.output + start * dense.outputs, columns.output,
             Transposition(outer=1, first=dense.outputs, second=samples, inner=1))
        done = start + samples


cdef void Linear_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* addBuffer,
) noexcept nogil:
    cdef Dense dense = check_dense(state, input, weight)
    expect_shape(state, bias, dims(dense.outputs))
    shape_output(state, output, dense.output)
    cdef FewJob job = few_samples(state, dense, arrays_of(input, output, weight, bias))
    if state.status or not dense.batch:
        return
    if dense.batch > FEW_SAMPLES or dense.inputs > MOST_RUNS * DOT_RUN:
        multiply_transposed(state, &dense, job.arrays)
    else:
        for_each(dot_outputs, &job, ceil_div(dense.outputs, DOT_OUTPUTS),
                 streaming_threads(state, &dense))


cdef void Linear_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight,
) noexcept nogil:
    cdef Dense dense = check_dense(state, input, weight)
    expect_shape(state, gradOutput, dense.output)
    shape_output_as(state, gradInput, input)
    cdef FewJob job = few_samples(state, dense, arrays_of(gradInput, gradOutput, weight, NULL))
    cdef void* plan
    if (not 0 < dense.batch <= FEW_SAMPLES or dense.inputs < job.kernels.lanes
            or dense.outputs > MOST_RUNS * STREAM_RUN):
        plan = plan_product(state, dense.batch, dense.outputs, dense.inputs)
        if not state.status:
            run_convolution(plan, arrays_of(weight, gradInput, gradOutput, NULL))
        return
    cdef int threads = min(streaming_threads(state, &dense), ceil_div(dense.inputs, 128))
    job.stretches = round_up(ceil_div(dense.inputs, STRETCH), threads)
    job.sums = <real*>scratch(state, threads * dense.batch * SUMS_PITCH, sizeof(real))
    if not state.status:
        for_each(weigh_rows, &job, job.stretches, threads)


cdef void Linear_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, const Tensor* gradInput,
    const Tensor* weight, const Tensor* bias, Tensor* gradWeight, Tensor* gradBias,
    const Tensor* addBuffer, accreal scale,
) noexcept nogil:
    cdef Dense dense = check_dense(state, input, gradWeight)
    expect_shape(state, gradOutput, dense.output)
    expect_shape(state, bias, dims(dense.outputs))
    expect_shape(state, gradBias, dims(dense.outputs))
    if state.status or not dense.batch:
        return
    cdef const SumKernels* summation = sum_kernels(state.isa)
    cdef idx i, count, done = 0, samples = min(dense.batch, <idx>CHUNK)
    cdef void* plan = plan_product(state, dense.outputs, samples, dense.inputs, ADDING)
    cdef void* last_plan = plan_product(state, dense.outputs, dense.batch % samples, dense.inputs,
                                        ADDING)
    cdef Arrays arrays = arrays_of(input, gradWeight, NULL, NULL)
    arrays.weight = <real*>scratch(state, samples * dense.outputs, sizeof(real))
    cdef double* totals = <double*>scratch(state, dense.outputs, sizeof(double))
    cdef double* weight_totals = <double*>scratch(
        state, gradWeight.count * (dense.batch >= LONGEST_BATCH), sizeof(double)
    )
    if state.status:
        return
    memset(totals, 0, dense.outputs * sizeof(double))
    while done < dense.batch:
        count = min(samples, dense.batch - done)
        transpose_axes(state, arrays.weight, reals(gradOutput) + done * dense.outputs,
             Transposition(outer=1, first=count, second=dense.outputs, inner=1))
        if bias:
            summation.sum_rows(totals, arrays.weight, count, dense.outputs, count)
        if scale != 1:
            summation.combine(arrays.weight, 0, <real>scale, arrays.weight, 0, 1, count * dense.outputs)
        run_convolution(plan if count == samples else last_plan, arrays)
        arrays.input += count * dense.inputs
        done += count
        if done % LONGEST_BATCH == 0:
            carry(weight_totals, reals(gradWeight), gradWeight.count, done == LONGEST_BATCH)
    if done >= LONGEST_BATCH:
        settle(reals(gradWeight), weight_totals, gradWeight.count)
    for i in range(dense.outputs if bias and gradBias else 0):
        reals(gradBias)[i] += <real>(scale * totals[i])
