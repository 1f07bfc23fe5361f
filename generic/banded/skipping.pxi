"""Runs a dense layer's GEMM without the terms whose input is zero, where enough of them are.

Its sums are the GEMM's, with the same blocks of depth, so the choice changes no bit of a result.
"""

from libc.stdint cimport uint64_t

from .banded cimport (
    SKIPPING_DEPTH, SKIPPING_ROW_BYTES, BandedLayer, ChainPlan, SkippingBlock, Stage,
)
from .common cimport ceil_div, idx, real, round_up
from .gemm cimport (
    GEMM_KC, Epilogue, Gemm, epilogue_from, even_share, has_late_steps, late_steps_of,
)


cdef enum:
    FEWEST_SKIPPING_INPUTS = 32
    DEEPEST_SKIPPING = 64 * GEMM_KC  # The GEMM adds up a far longer sum in another way.
    # The pixels that share a block of the weight, while it is in L1.
    FEWEST_SKIPPING_ROWS = 24
    MOST_SKIPPING_ROWS = 128
    # A stretch is up to SKIPPING_DEPTH inputs of one tap. A block of depth has no more than this.
    MOST_STRETCHES = GEMM_KC // FEWEST_SKIPPING_INPUTS + 2
    PROBES = 8


# A worker's memory for this.
cdef struct SkippingRoom:
    char partial[MOST_SKIPPING_ROWS * SKIPPING_ROW_BYTES]
    uint64_t masks[MOST_STRETCHES][MOST_SKIPPING_ROWS]
    idx a_rows[MOST_SKIPPING_ROWS]
    idx c_rows[MOST_SKIPPING_ROWS]


cdef bint may_skip_zeros(const ChainPlan* plan, const Stage* stage) noexcept nogil:
    """Every weight must be finite, since a zero times any other is NaN."""
    cdef const BandedLayer* layer = stage.layer
    cdef idx depth = layer.inputs * layer.taps
    return (
        plan.skipping.multiply != NULL and plan.skipping.fits_cache()
        and stage.source.channel == 1
        and layer.inputs >= FEWEST_SKIPPING_INPUTS and depth <= DEEPEST_SKIPPING
        and layer.outputs >= plan.skipping.fewest_panels * plan.gemm.nr and layer.is_finite
    )


cdef inline const real* inputs_at(const Gemm* gemm, idx k) noexcept nogil:
    return gemm.a + (gemm.a_steps[k] if gemm.a_steps else k)


cdef idx panels_to_skip_in(
    const ChainPlan* plan, const Gemm* gemm, idx inputs, idx panels
) noexcept nogil:
    """How many of the panels should skip zeros, to judge by a few stretches."""
    panels = min(panels, panels // plan.skipping.fewest_panels * plan.skipping.most_panels)
    if gemm.rows < FEWEST_SKIPPING_ROWS or not panels or not gemm.depth:
        return 0
    cdef idx length = even_share(inputs, SKIPPING_DEPTH), found = 0, probe, k, row
    cdef uint64_t mask
    for probe in range(PROBES):
        k, row = gemm.depth * (3 * probe % PROBES) // PROBES, gemm.rows * probe // PROBES
        k -= max(k % inputs + length - inputs, 0)
        row = gemm.a_rows[row] if gemm.a_rows else row * gemm.a_row
        found += plan.skipping.find_nonzeros(&mask, inputs_at(gemm, k), &row, 1, length)
        if found == length and probe == 0:  # Most inputs that no ReLU has made end here.
            return 0

    # These are cycles for one stretch, on a core that starts two multiply-adds in each.
    cdef idx blocks = ceil_div(panels, plan.skipping.most_panels)
    cdef double dense = panels * plan.gemm.nr // plan.gemm.lanes / 2.0
    cdef double per_term = max(4.6 * blocks, dense + 1.3 * blocks) * plan.load_slowness
    return panels * (per_term * found / PROBES + 3 * dense + 16 * blocks + 20 < dense * length)


cdef bint multiply_run(
    const ChainPlan* plan, const Gemm* gemm, SkippingRoom* room, idx inputs, idx first_row,
    idx rows, idx start, idx stop,
) noexcept nogil:
    """Does the GEMM's block of depth [start, stop) for the rows that the room lists."""
    cdef idx ends[MOST_STRETCHES + 1]
    cdef idx count = 0, k, s, panel = 0, nr = plan.gemm.nr
    cdef idx panels = gemm.vectors * plan.gemm.lanes // nr
    ends[0] = start
    while ends[count] < stop:
        k = ends[count]
        ends[count + 1] = k + min(inputs - k % inputs, stop - k, SKIPPING_DEPTH)
        plan.skipping.find_nonzeros(room.masks[count], inputs_at(gemm, k), room.a_rows, rows,
                                    ends[count + 1] - k)
        count += 1

    cdef SkippingBlock block
    cdef Epilogue epilogue
    cdef bint doubtful = False
    block.rows, block.b_panel, block.partial = rows, gemm.b_panel, <real*>room.partial
    block.a_rows, block.c_rows, block.adds_c = &room.a_rows[0], &room.c_rows[0], start > 0
    block.epilogue = &epilogue if stop == gemm.depth else NULL
    while panel < panels:
        block.panels = even_share(panels - panel, plan.skipping.most_panels)
        block.c = gemm.c + panel * nr
        block.initial = gemm.initial + panel * nr if gemm.initial and not start else NULL
        epilogue = epilogue_from(gemm.epilogue, panel * nr,
                                 first_row * gemm.epilogue.residual_row + panel * nr)
        for s in range(count):
            block.masks, block.a = &room.masks[s][0], inputs_at(gemm, ends[s])
            block.is_first, block.is_last = s == 0, s == count - 1
            block.b = gemm.b + panel * gemm.b_panel + ends[s] * nr
            if not gemm.b_is_distant:
                block.next_b = NULL
            elif not block.is_last:
                block.next_b = block.b + (ends[s + 1] - ends[s]) * nr
            elif panel + block.panels < panels:
                block.next_b = gemm.b + (panel + block.panels) * gemm.b_panel + start * nr
            else:
                block.next_b = gemm.b + stop % gemm.depth * nr
            doubtful |= plan.skipping.multiply(&block)
        panel += block.panels
    return doubtful


cdef void finish_rows(const ChainPlan* plan, const Gemm* gemm, idx first, idx rows) noexcept nogil:
    """Applies the epilogue's late steps, which the kernel lacks."""
    cdef Epilogue late = late_steps_of(gemm.epilogue), steps
    cdef idx height = 1 if gemm.c_rows else rows, row = first
    while row < first + rows:
        steps = epilogue_from(late, 0, row * late.residual_row)
        plan.gemm.activate(gemm.c + (gemm.c_rows[row] if gemm.c_rows else row * gemm.c_row),
                           gemm.c_row, height, gemm.vectors * plan.gemm.lanes, &steps)
        row += height


cdef bint multiply_skipping(
    const ChainPlan* plan, const Gemm* gemm, SkippingRoom* room, idx inputs
) noexcept nogil:
    """For a GEMM of whole panels. Returns False if its results may differ from the GEMM's."""
    cdef idx kc = round_up(even_share(gemm.depth, GEMM_KC), plan.gemm.lanes)
    cdef idx first = 0, rows, block, i
    while first < gemm.rows:
        rows = even_share(gemm.rows - first, MOST_SKIPPING_ROWS)
        for i in range(rows):
            room.a_rows[i] = gemm.a_rows[first + i] if gemm.a_rows else (first + i) * gemm.a_row
            room.c_rows[i] = gemm.c_rows[first + i] if gemm.c_rows else (first + i) * gemm.c_row
        for block in range(ceil_div(gemm.depth, kc)):
            if multiply_run(plan, gemm, room, inputs, first, rows, block * kc,
                            min((block + 1) * kc, gemm.depth)):
                return False
        if has_late_steps(&gemm.epilogue):
            finish_rows(plan, gemm, first, rows)
        first += rows
    return True
