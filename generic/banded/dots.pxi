"""Computes a dense layer whose outputs are too few to fill a vector, with inputs in the lanes.

Each result is a dot product of a filter with a window. The sums of a run of pixels are planar, so
the epilogue has pixels in its lanes, and the output and the residual may have any strides.
"""

from libc.string cimport memcpy, memset

from .banded cimport FEWEST_IN_LANES, ChainPlan, Stage
from .common cimport idx, real
from .gemm cimport Dots, Epilogue, Gemm


cdef enum:
    DOTS_RUN = 128  # pixels


cdef void sum_windows(
    const ChainPlan* plan, const Stage* stage, const Gemm* gemm, idx first, idx count, real* sums
) noexcept nogil:
    """Adds up the windows of `count` pixels, one row of the kernel at a time."""
    cdef idx offsets[DOTS_RUN]
    cdef idx inputs = stage.layer.inputs, kernel = stage.axis[2].kernel, i, row
    for i in range(count):
        offsets[i] = gemm.a_rows[first + i] if gemm.a_rows else (first + i) * gemm.a_row
    cdef Dots dots = Dots(
        rows=stage.layer.outputs, columns=count, lines=kernel, length=inputs, a=NULL, b=NULL,
        a_row=gemm.depth, a_line=inputs, b_line=stage.axis[2].dilation * stage.source.axis[2],
        b_rows=&offsets[0], c=sums, c_row=DOTS_RUN)
    memset(sums, 0, dots.rows * DOTS_RUN * sizeof(real))
    for row in range(stage.layer.taps // kernel):
        dots.a = stage.weight + row * kernel * inputs
        dots.b = gemm.a + (stage.steps[row * kernel * inputs] if stage.steps else 0)
        plan.gemm.dots(&dots)


cdef void multiply_by_dots(
    const ChainPlan* plan, const Stage* stage, const Gemm* gemm, idx output_channel
) noexcept nogil:
    """The GEMM tells where the pixels lie, and the output's channels are `output_channel` apart."""
    cdef real sums[FEWEST_IN_LANES * DOTS_RUN]
    cdef real added[FEWEST_IN_LANES * DOTS_RUN]
    cdef const real* residual = gemm.epilogue.residual
    cdef idx outputs = stage.layer.outputs, first = 0, count, c, i
    cdef Epilogue epilogue = stage.epilogue
    cdef real* to
    epilogue.by_column = False
    if residual:
        epilogue.residual, epilogue.residual_row = &added[0], DOTS_RUN
    while first < gemm.rows:
        count = min(gemm.rows - first, DOTS_RUN)
        sum_windows(plan, stage, gemm, first, count, sums)
        for c in range(outputs if residual else 0):
            for i in range(count):
                added[c * DOTS_RUN + i] = residual[
                    c * plan.request.residual.channel + (first + i) * gemm.epilogue.residual_row]
        plan.gemm.activate(sums, DOTS_RUN, outputs, count, &epilogue)
        for c in range(outputs):
            to = gemm.c + c * output_channel
            if gemm.c_row == 1 and not gemm.c_rows:
                memcpy(to + first, &sums[c * DOTS_RUN], count * sizeof(real))
                continue
            for i in range(first, first + count):
                to[gemm.c_rows[i] if gemm.c_rows else i * gemm.c_row] = (
                    sums[c * DOTS_RUN + i - first])
        first += count
