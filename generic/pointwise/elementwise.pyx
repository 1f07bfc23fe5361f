"""Divides a formula's matrices into tiles for the threads."""

from .common cimport State, ceil_div, for_each, idx, real, threads_for


cdef extern from "pointwise/formulas.h" nogil:
    ctypedef struct FormulaKernel:
        void compute(const FormulaOperands*, idx top, idx bottom, idx left, idx right) nogil
        int cycles

    ctypedef struct FormulaKernels:
        FormulaKernel of[1]

    const FormulaKernels* formula_kernels(int isa)


cdef enum:
    TILE_ELEMENTS = 4096  # the most in a tile's share of a block; a multiple of every vector


cdef struct FormulaTiling:
    const FormulaKernel* kernel
    const FormulaOperands* operands
    idx rows, tile_rows, tiles_across


cdef void compute_tile(const void* context, idx tile, int worker) noexcept nogil:
    cdef const FormulaTiling* job = <const FormulaTiling*>context
    cdef idx top = tile // job.tiles_across * job.tile_rows
    cdef idx left = tile % job.tiles_across * TILE_ELEMENTS
    job.kernel.compute(job.operands, top, min(top + job.tile_rows, job.rows),
                       left, min(left + TILE_ELEMENTS, job.operands.width))


cdef void run_formula(
    const State* state, Formula formula, const FormulaOperands* operands, idx rows
) noexcept nogil:
    cdef idx width = operands.width
    if state.status or not rows or not width:
        return
    cdef const FormulaKernel* kernel = &formula_kernels(state.isa).of[<int>formula]
    cdef int threads = threads_for(state, rows * width * (kernel.cycles * sizeof(real) / 32.0))
    if threads == 1:
        kernel.compute(operands, 0, rows, 0, width)
        return
    cdef FormulaTiling job = FormulaTiling(
        kernel=kernel, operands=operands, rows=rows, tiles_across=ceil_div(width, TILE_ELEMENTS),
        tile_rows=max(1, min(TILE_ELEMENTS // width, rows // (4 * threads))))
    for_each(compute_tile, &job, ceil_div(rows, job.tile_rows) * job.tiles_across, threads)
