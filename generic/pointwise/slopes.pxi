"""PReLU and RReLU, whose slopes below 0 are learnt or drawn."""

from libc.math cimport isfinite, nextafter, nextafterf
from libc.stdint cimport uint64_t
from libc.string cimport memset

from .common cimport (
    THNN_AUTO, THNN_VALUE_ERROR, State, Tensor, ceil_div, count_of, dims, expect_at_least,
    expect_like, expect_shape, fail, for_each, idx, is_kept, real, reals, refuse_shape, scratch,
    shape_output_as, told,
)

include "elementwise.pxi"
include "lines.pxi"


cdef extern from "numpy/random/bitgen.h" nogil:
    ctypedef struct bitgen_t:
        void* state
        uint64_t (*next_uint64)(void* state) noexcept nogil


cdef extern from "<sys/random.h>" nogil:
    int getentropy(void* buffer, size_t length)


# PReLU's input as (samples, planes, inner).
cdef struct Sloped:
    idx samples
    idx planes
    idx inner


cdef Sloped sloped(
    State* state, const Tensor* input, const Tensor* weight, idx nOutputPlane
) noexcept nogil:
    cdef int axis = input.ndim > 1
    cdef Sloped shared = Sloped(samples=1, planes=1, inner=input.count)
    if nOutputPlane == 0 or nOutputPlane == THNN_AUTO and weight.count == 1:
        expect_shape(state, weight, dims(1))
        return shared
    if not input.ndim:
        refuse_shape(state, input, "(C,) or (N, C, ...)")
        return shared
    cdef idx planes = told(state, "nOutputPlane", nOutputPlane, input.size[axis])
    expect_shape(state, weight, dims(planes))
    if planes == 1:
        return shared
    return Sloped(samples=count_of(input, 0, axis), planes=planes,
                  inner=count_of(input, axis + 1, input.ndim))


cdef void PReLU_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, idx nOutputPlane
) noexcept nogil:
    PReLU_updateGradInput(state, input, input, output, weight, nOutputPlane)


cdef void PReLU_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, idx nOutputPlane,
) noexcept nogil:
    cdef Sloped x = sloped(state, input, weight, nOutputPlane)
    cdef Operands operands
    line_up(state, &operands, input, gradOutput, gradInput)
    operands.read[2], operands.planes = reals(weight), x.planes
    if x.inner == 1:
        operands.width = x.planes
        apply(state, formulas(state.isa).leaky_by_column, PLAIN, &operands, x.samples)
    else:
        operands.width = x.inner
        apply(state, formulas(state.isa).leaky_by_row, PLAIN, &operands, x.samples * x.planes)


# A piece sums one part of a block of planes. The parts split the samples, or else each plane.
cdef struct SlopeSums:
    Sweep sweep
    Lines all  # the planes of the first sample as rows, or of every sample as columns
    bint columns
    idx samples  # how often `all` repeats
    idx block_lines
    idx parts
    double* sums  # (parts, planes)


cdef void sum_slopes(const void* context, idx piece, int worker) noexcept nogil:
    cdef const SlopeSums* job = <const SlopeSums*>context
    cdef Statistics statistics
    cdef Lines block = job.all
    cdef idx blocks = ceil_div(block.lines, job.block_lines), sample = block.lines * block.length
    cdef idx part = piece // blocks, first = piece % blocks * job.block_lines
    cdef idx begin = 0, end = job.samples, line
    block.lines = min(job.block_lines, block.lines - first)
    if job.samples >= job.parts:
        begin, end = share(job.samples, part, job.parts), share(job.samples, part + 1, job.parts)
    else:
        keep_part(&block, job.columns, part, job.parts)
    advance(&block, begin * sample + (first if job.columns else first * block.step))
    cdef double* sums = job.sums + part * job.all.lines + first
    memset(sums, 0, block.lines * sizeof(double))
    while begin < end:
        start_statistics(&block, &statistics)
        for _ in range(min(end - begin, <idx>LONGEST_STRETCH)):
            run_sweep(job.sweep, &block, job.columns)
            advance(&block, sample)
        for line in range(block.lines):
            sums[line] += block.total[line]
        begin += LONGEST_STRETCH


cdef void PReLU_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, const Tensor* gradInput,
    const Tensor* weight, Tensor* gradWeight, const Tensor* gradWeightBuf,
    const Tensor* gradWeightBuf2, idx nOutputPlane, double scale,
) noexcept nogil:
    cdef Sloped x = sloped(state, input, gradWeight, nOutputPlane)
    expect_like(state, gradOutput, input)
    if state.status or not input.count:
        return
    cdef SlopeSums job
    job.columns = x.inner == 1
    job.sweep = line_kernels(state.isa).sweep[<int>SUM_NEGATIVE_PRODUCT][job.columns]
    job.all.x, job.all.g, job.all.y = reals(input), reals(gradOutput), reals(input)
    job.all.lines = x.planes
    if job.columns:
        job.all.length, job.all.step, job.samples = x.samples, x.planes, 1
        job.block_lines = MOST_LINES
    else:
        job.all.length, job.all.step, job.samples = x.inner, x.inner, x.samples
        job.block_lines = min(ceil_div(2 * PIECE, x.inner), <idx>MOST_LINES)
    cdef idx blocks = ceil_div(x.planes, job.block_lines), plane, part
    job.parts = min(parts_for(input.count // blocks), ceil_div(MOST_PARTS, blocks))
    job.sums = <double*>scratch(state, job.parts * x.planes, sizeof(double))
    if state.status:
        return
    for_each(sum_slopes, &job, job.parts * blocks, threads_at(state, input.count, PLAIN))
    cdef double total
    for plane in range(x.planes):
        total = 0
        for part in range(job.parts):
            total += job.sums[part * x.planes + plane]
        reals(gradWeight)[plane] += scale * total


cdef void expect_slopes(State* state, double lower, double upper, bint inplace) noexcept nogil:
    if not (isfinite(<real>lower) and isfinite(<real>(<real>upper - <real>lower))):
        fail(state, THNN_VALUE_ERROR, "lower and upper are %g and %g, expected a finite range",
             lower, upper)
    expect_at_least(state, "upper", upper, lower, " (lower)")
    if inplace:
        expect_at_least(state, "lower", lower, 0, " with inplace")


cdef void RReLU_updateOutput(
    State* state, const Tensor* input, Tensor* output, Tensor* noise, double lower, double upper,
    bint train, bint inplace, bitgen_t* generator,
) noexcept nogil:
    expect_slopes(state, lower, upper, inplace)
    if is_kept(state, noise, train, "train=False"):
        shape_output_as(state, noise, input)
    if not train:
        activate(state, formulas(state.isa).leaky, PLAIN, input, input, output, (lower + upper) / 2)
        return

    cdef Operands operands
    line_up(state, &operands, input, input, output)
    if state.status or not input.count:
        return
    if generator:
        operands.seed[0] = generator.next_uint64(generator.state)
        operands.seed[1] = generator.next_uint64(generator.state)
    elif getentropy(&operands.seed[0], sizeof(operands.seed)):
        fail(state, THNN_VALUE_ERROR, "generator is required, since the system gives no entropy")
    operands.written[1], operands.a = reals(noise), <real>lower
    operands.b = (nextafterf(<float>upper, <float>lower) if sizeof(real) == 4
                  else nextafter(upper, lower))
    apply(state, formulas(state.isa).random_leaky, EXPONENTIAL, &operands, 1)


cdef void RReLU_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* noise, double lower, double upper, bint train, bint inplace,
) noexcept nogil:
    expect_slopes(state, lower, upper, inplace)
    expect_like(state, noise, input)
    if not train or upper - lower <= 1e-6:
        activate(state, formulas(state.isa).leaky, PLAIN, input, gradOutput, gradInput,
                 (lower + upper) / 2)
    elif noise:
        activate(state, formulas(state.isa).product, PLAIN, noise, gradOutput, gradInput)
    else:
        fail(state, THNN_VALUE_ERROR, "noise is missing, expected the forward pass's with train")
