"""Convolutions with a connection table. Each connection is one group of a depthwise convolution.

For one sample and a few connections at a time, the planes that they read are copied side by side,
and the planes that they produce are added to those that the table names.
"""

from libc.string cimport memcpy, memset

from .common cimport State, idx, real, scratch, take_workspace
from .convolution cimport (
    BACKWARD, PARAMETERS, ConnectionTable, ConvArrays, ConvolutionPlan, ConvolutionShape, Direction,
    plan_convolution, run_convolution,
)
from .summation cimport CARRY_PERIOD, SumKernels, carry, settle, sum_kernels

include "job.pxi"


cdef enum:
    CONNECTIONS = 64  # at a time


# The source or the target.
cdef struct ConnectedSide:
    real* array  # the current sample
    real* copy  # a plane for each of the current connections
    idx planes, area
    const real* table  # the plane of each connection, in every second element
    idx* terms  # for a written target: how many connections have been added to each plane
    double* totals  # the running totals of the planes that have CARRY_PERIOD connections or more


cdef void copy_planes(const ConnectedSide* side, idx first, idx count) noexcept nogil:
    cdef idx i
    for i in range(count):
        memcpy(side.copy + i * side.area, side.array + <idx>side.table[2 * (first + i)] * side.area,
               side.area * sizeof(real))


cdef void add_planes(
    const SumKernels* summation, const ConnectedSide* side, idx first, idx count
) noexcept nogil:
    cdef idx i, plane, area = side.area
    for i in range(count):
        plane = <idx>side.table[2 * (first + i)]
        summation.combine(side.array + plane * area, 1, 1, side.copy + i * area, 0, 1, area)
        side.terms[plane] += 1
        if side.terms[plane] % CARRY_PERIOD == 0:
            carry(side.totals + plane * area, side.array + plane * area, area,
                  side.terms[plane] == CARRY_PERIOD)


cdef void settle_planes(const ConnectedSide* side) noexcept nogil:
    cdef idx plane
    for plane in range(side.planes):
        if side.terms[plane] >= CARRY_PERIOD:
            settle(side.array + plane * side.area, side.totals + plane * side.area, side.area)


cdef void fill_planes(const ConnectedSide* side, const real* bias) noexcept nogil:
    cdef idx plane, i
    for plane in range(side.planes):
        side.terms[plane] = 0
        for i in range(side.area):
            side.array[plane * side.area + i] = bias[plane] if bias else 0


cdef void convolve_connections(
    State* state, ConvolutionShape shape, const ConnectionTable* table, Direction direction,
    ConvArrays arrays,
) noexcept nogil:
    if state.status or not shape.batch:
        return
    cdef bint writes = direction != PARAMETERS
    cdef idx i, sample, first, count, batch = shape.batch, taps = shape.window.taps
    cdef idx most = min(table.connections, <idx>CONNECTIONS), weights = table.connections * taps
    cdef ConnectedSide sides[2]
    cdef ConnectedSide* target = &sides[1]
    cdef ConvolutionPlan* plans[2]  # for `most` connections, and for the last ones
    cdef char* workspaces[2]
    for i in range(2):
        sides[i].array = arrays.target if i else <real*>arrays.source
        sides[i].planes = table.planes[i ^ table.source]
        sides[i].table = table.pairs + (i ^ table.source)
        sides[i].area = volume_of(&shape.window, i != (direction == BACKWARD))
        sides[i].copy = <real*>scratch(state, most * sides[i].area, sizeof(real))
        shape.batch, shape.groups = 1, i * table.connections % most or most
        plans[i] = plan_convolution(state, &shape, direction)
        workspaces[i] = take_workspace(state, &plans[i].workspace) if plans[i] else NULL
    target.terms = <idx*>scratch(state, target.planes, sizeof(idx))
    count = target.planes * target.area * (table.connections >= CARRY_PERIOD) if writes else weights
    target.totals = <double*>scratch(state, count, sizeof(double))
    cdef double* totals = target.totals  # PARAMETERS adds each sample's `sums` to these.
    cdef real* sums = <real*>scratch(state, weights, sizeof(real))
    cdef ConvArrays copies = ConvArrays(source=sides[0].copy, target=target.copy, weight=NULL,
                                        bias=NULL, residual=NULL, scale=1)
    if state.status:
        return

    memset(sums, 0, weights * sizeof(real))
    for sample in range(batch):
        if writes:
            fill_planes(target, arrays.bias)
        first = 0
        while first < table.connections:
            count = min(most, table.connections - first)
            for i in range(2 - writes):
                copy_planes(&sides[i], first, count)
            copies.weight = (arrays.weight if writes else sums) + first * taps
            run_convolution(plans[count < most], copies, workspaces[count < most], &state.report)
            if writes:
                add_planes(sum_kernels(state.isa), target, first, count)
            first += count
        if writes:
            settle_planes(target)
        else:
            carry(totals, sums, weights, sample == 0)
        for i in range(2):
            sides[i].array += sides[i].planes * sides[i].area
    for i in range(0 if writes else weights):
        arrays.weight[i] += <real>(arrays.scale * totals[i])
