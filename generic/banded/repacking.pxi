"""The plan of one layer whose weight may change, so that each run packs it again."""

from libc.string cimport memset
import numpy as np

from .banded cimport BandedLayer, ChainArrays, ChainPlan
from .common cimport Report, ceil_div, for_each, idx, real, reserve, threads_for

include "kept.pxi"
include "packing.pxi"
include "schedule.pxi"


cdef enum:
    PACKED_COLUMNS = 32  # in a piece of work, which makes whole vectors


cdef struct PackingJob:
    const ChainPlan* plan
    const real* weight
    real* packed
    idx filters, width
    bint* skips_zeros  # NULL if the plan never skips. A filter that is not finite clears it.


cdef void pack_columns(const void* context, idx piece, int worker) noexcept nogil:
    cdef const PackingJob* job = <const PackingJob*>context
    cdef const BandedLayer* layer = job.plan.stages[0].layer
    cdef idx depth = layer.inputs * layer.taps, start = piece * PACKED_COLUMNS
    cdef idx stop = min(start + PACKED_COLUMNS, job.filters)
    pack_panels(job.plan.reorder, job.packed, job.weight, job.filters, layer.inputs, layer.taps,
                job.width, min(job.width, job.plan.gemm.lanes), start, stop)
    if job.skips_zeros and not job.plan.skipping.is_finite(job.weight + start * depth,
                                                           (stop - start) * depth):
        job.skips_zeros[0] = False


cdef class KeptRepacking(KeptChain):
    """A chain of one plain layer that is depthwise or has one group. `options` are `KeptLayer`'s.

    `run` takes the input, the output, a contiguous weight and, `with_bias`, a bias.
    """

    cdef PackingJob packing
    cdef idx offset  # of the packed weight in the workspace
    cdef int threads
    cdef readonly double cycles  # as estimated for one thread, without the packing

    def __init__(self, input, output, weight, *, bint with_bias=False, **options):
        cdef KeptLayer kept = KeptLayer(np.broadcast_to(weight.dtype.type(0), weight.shape),
                                        **options)
        cdef BandedLayer* layer = &kept.layer
        if layer.transposed or layer.pools or layer.groups > 1 and not layer.depthwise:
            raise ValueError("expected a plain layer that is depthwise or has one group")
        # The plan takes the weight to be finite and packed. Each run then sees to both.
        layer.is_finite, layer.packed[self.state.isa] = True, <real*>layer
        KeptChain.__init__(self, [kept], [None], input, output)
        self.workspace = NULL  # There are more operands to come.
        self.dense("weight", weight, weight.shape, sizeof(real), False)
        if with_bias:
            self.alike("bias", np.empty(len(weight), weight.dtype), False)
        self.packing.plan, self.packing.filters = &self.plan, len(weight)
        self.packing.width = panel_width(layer, self.plan.gemm)
        self.offset = reserve(&self.plan.workspace, packed_size(layer, self.packing.width),
                              sizeof(real))
        self.threads = threads_for(&self.state, weight.size)
        self.cycles = chain_cycles([kept], input.shape, threads=1)
        self.adopt(&self.plan.workspace)

    cdef void execute(self, void** data, char* workspace, Report* report) noexcept nogil:
        cdef ChainPlan plan = self.plan
        cdef PackingJob job = self.packing
        job.weight, job.packed = <real*>data[2], <real*>(workspace + self.offset)
        job.skips_zeros = &plan.stages[0].skips_zeros if plan.stages[0].skips_zeros else NULL
        if job.filters < plan.gemm.lanes:  # The kernels load the spare lanes too.
            memset(job.packed, 0, packed_size(plan.stages[0].layer, job.width) * sizeof(real))
        for_each(pack_columns, &job, ceil_div(job.filters, PACKED_COLUMNS), self.threads)
        plan.stages[0].weight, plan.stages[0].epilogue.bias = job.packed, <real*>data[3]
        run_chain(&plan, ChainArrays(<real*>data[0], <real*>data[1], NULL, NULL), workspace)
