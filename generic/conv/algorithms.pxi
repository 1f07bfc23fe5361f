"""Dispatches planning, the packing of weights and running to the chosen algorithm.

    name            file                in the vector lanes   suits
    direct          lowering.pxi        positions             few planes and wide rows
    im2col          lowering.pxi        positions             narrow rows
    implicit_gemm   lowering.pxi        target planes         small images, and strides
    pointwise       pointwise.pxi       positions             1x1 kernels
    col2im          col2im.pxi          positions             backward passes with large kernels
    winograd        winograd.pxi        planes                many planes, and kernels above 1x1
    row_pairs       row_pairs.pxi       positions             few target planes, and 3 kernel rows
    depthwise       depthwise.pxi       groups                many small groups
    depthwise_3x3   depthwise_3x3.pxi   positions             depthwise 3x3 kernels on wide rows
    depthwise_rows  depthwise_rows.pxi  groups                depthwise channels-last sequences

The last three take all the groups at once, and have kernels of their own. The others take one group
at a time, and run on the GEMM. For PARAMETERS, a file NAME_gradient.pxi takes the place of
NAME.pxi. The last two do that pass themselves, and col2im and row_pairs do not offer it.
"""

from .common cimport State, idx, real, reserve
from .convolution cimport PARAMETERS

include "col2im.pxi"
include "depthwise.pxi"
include "depthwise_3x3.pxi"
include "depthwise_gradient.pxi"
include "depthwise_rows.pxi"
include "filter_packing.pxi"
include "gradient.pxi"
include "job.pxi"
include "lowering.pxi"
include "lowering_gradient.pxi"
include "pointwise.pxi"
include "pointwise_gradient.pxi"
include "row_pairs.pxi"
include "winograd.pxi"
include "winograd_filters.pxi"
include "winograd_gradient.pxi"
include "winograd_plan.pxi"
include "winograd_tiles.pxi"


cdef const char** ALGORITHM_NAMES = [
    "direct", "im2col", "implicit_gemm", "pointwise", "col2im", "winograd", "row_pairs",
    "depthwise", "depthwise_3x3", "depthwise_rows",
]


cdef union AlgorithmPlan:
    Lowering lowering
    Pointwise pointwise
    Col2im col2im
    Winograd winograd
    RowPairs row_pairs
    Depthwise depthwise
    Depthwise3x3 depthwise_3x3
    DepthwiseRows rows
    LoweringGradient lowering_gradient
    PointwiseGradient pointwise_gradient
    WinogradGradient winograd_gradient
    DepthwiseGradient depthwise_gradient


# A planned algorithm. Packing and running store their job's address in it, so they take a copy.
cdef struct Method:
    Algorithm algorithm
    AlgorithmPlan plan
    idx packed_size  # of one group's packed weights
    real* kept  # the packed weights of all the groups, or NULL if each run packs its own
    idx packing_offset  # where in the workspace it then packs them


cdef inline idx groups_in_turn(Algorithm algorithm, const ConvJob* job) noexcept nogil:
    """How many times an algorithm has to run, or to pack, to cover all the groups."""
    return 1 if algorithm in (DEPTHWISE, DEPTHWISE_3X3, DEPTHWISE_ROWS) else job.groups


cdef void plan_method(
    State* state, Method* method, ConvJob* job, Algorithm algorithm, const TileShape* shape
) noexcept nogil:
    """Plans one algorithm. Only Winograd reads `shape`.

    The caller packs a constant weight once, and sets `method.kept` afterwards.
    """
    cdef AlgorithmPlan* plan = &method.plan
    job.packed_size = 0
    if algorithm == DEPTHWISE_ROWS:
        plan_depthwise_rows(state, &plan.rows, job)
    elif algorithm == DEPTHWISE_3X3:
        plan_depthwise_3x3(state, &plan.depthwise_3x3, job)
    elif job.direction == PARAMETERS:
        if algorithm == DEPTHWISE:
            plan_depthwise_gradient(state, &plan.depthwise_gradient, job)
        elif algorithm == WINOGRAD:
            plan_winograd_gradient(state, &plan.winograd_gradient, job, shape)
        elif algorithm == POINTWISE:
            plan_pointwise_gradient(&plan.pointwise_gradient, job)
        else:
            plan_lowering_gradient(state, &plan.lowering_gradient, job, algorithm)
    elif algorithm == DEPTHWISE:
        plan_depthwise(state, &plan.depthwise, job)
    elif algorithm == WINOGRAD:
        plan_winograd(state, &plan.winograd, job, shape)
    elif algorithm == ROW_PAIRS:
        plan_row_pairs(state, &plan.row_pairs, job)
    elif algorithm == COL2IM:
        plan_col2im(state, &plan.col2im, job)
    elif algorithm == POINTWISE:
        plan_pointwise(&plan.pointwise, job)
    else:
        plan_lowering(state, &plan.lowering, job, algorithm)
    method.algorithm, method.packed_size, method.kept = algorithm, job.packed_size, NULL
    if job.packed_size and not job.constant_weight:
        method.packing_offset = reserve(job.reserved, job.packed_size, sizeof(real))


cdef void pack_weights(Method* method, const ConvJob* job) noexcept nogil:
    """Fills `job.packed` from `job.weight`, for a method whose packed size is not zero."""
    if method.algorithm == DEPTHWISE_ROWS:
        transpose_weight(job, job.groups, job.taps)
    elif method.algorithm == DEPTHWISE:
        pack_depthwise(job)
    elif method.algorithm == WINOGRAD:
        pack_winograd(&method.plan.winograd, job)
    elif method.algorithm == ROW_PAIRS:
        pack_row_pairs(&method.plan.row_pairs, job)
    elif method.algorithm == COL2IM or method.algorithm == POINTWISE:
        transpose_weight(job, job.sources, job.targets * job.taps)
    else:
        pack_lowering(&method.plan.lowering, job)


cdef bint run_method(Method* method, ConvJob* job, idx group) noexcept nogil:
    """Returns whether a guard objected.

    A forward or backward pass has then repaired itself. PARAMETERS has added nothing.
    """
    cdef AlgorithmPlan* plan = &method.plan
    if method.kept:
        job.packed = method.kept + group * method.packed_size
    elif method.packed_size:
        job.packed = <real*>(job.workspace + method.packing_offset)
        pack_weights(method, job)
    if method.algorithm == DEPTHWISE_ROWS:
        run_depthwise_rows(&plan.rows, job)
    elif method.algorithm == DEPTHWISE_3X3:
        run_depthwise_3x3(&plan.depthwise_3x3, job)
    elif job.direction == PARAMETERS:
        if method.algorithm == DEPTHWISE:
            run_depthwise_gradient(&plan.depthwise_gradient, job)
        elif method.algorithm == WINOGRAD:
            return not run_winograd_gradient(&plan.winograd_gradient, job)
        elif method.algorithm == POINTWISE:
            run_gradient(&plan.pointwise_gradient.gradient, job)
        else:
            run_gradient(&plan.lowering_gradient.gradient, job)
    elif method.algorithm == DEPTHWISE:
        run_depthwise(&plan.depthwise, job)
    elif method.algorithm == WINOGRAD:
        return run_winograd(&plan.winograd, job)
    elif method.algorithm == ROW_PAIRS:
        return run_row_pairs(&plan.row_pairs, job)
    elif method.algorithm == COL2IM:
        run_col2im(&plan.col2im, job)
    elif method.algorithm == POINTWISE:
        run_pointwise(&plan.pointwise, job)
    else:
        run_lowering(&plan.lowering, job)
    return False
