// The gradient of the grid sampler's input.
//
// The points are filed by cell, once for all planes. Each pixel then gathers from its four cells,
// taking a cell's points in the grid's order. A cell with more than SLOTS points is crowded: one
// thread would be slow to go through them, so they add themselves to their pixels' Sums instead.

// Rows [top, top + rows) of some samples. Its cells start one pixel above and left of them.
struct Band {
    Divisor rows;
    idx first_sample, samples, top, cells, bits;
};

// `counts` has a count of points for each cell, then a flag: whether any cell is crowded.
// `slots` has a first point for each cell, then a second for each, and so on.
#define BAND_KERNEL(name, ...) \
    KERNEL name(const Sampling g, const Band b, const real *__restrict__ grid, __VA_ARGS__)

// Samples and rows count from the band's first.
__device__ inline idx cell_number(const Sampling &g, const Band &b, idx n, idx row, idx column)
{
    return (n * (b.rows + 1) + row + 1) * (g.width + 1) + column + 1;
}

// -1 if the point's cell holds no pixel of the band.
__device__ inline idx cell_of(const Sampling &g, const Band &b, idx n, const Point &point)
{
    const idx row = point.y.cell - b.top, column = point.x.cell;
    const bool touches = within(row + 1, b.rows + 1) && within(column + 1, g.width + 1);
    return touches ? cell_number(g, b, n, row, column) : -1;
}

__device__ inline idx sum_number(const Sampling &g, const Band &b, idx n, idx plane, idx row,
                                 idx column)
{
    return ((n * g.planes + plane) * b.rows + row) * g.width + column;
}

BAND_KERNEL(sample_file, unsigned *counts, idx *__restrict__ slots)
{
    FOR_EACH(i, b.samples * g.points) {
        idx n = i;
        const idx j = take_digit(n, g.points);
        const idx cell = cell_of(g, b, n, Point(g, grid, b.first_sample + n, j));
        // A count stops soon after SLOTS, so it cannot wrap round. A stale one is only too low.
        if (cell < 0 || counts[cell] > SLOTS) continue;
        const unsigned slot = atomicAdd(&counts[cell], 1u);
        if (slot < SLOTS)
            slots[(long long)slot * b.cells + cell] = j;
        else
            counts[b.cells] = 1;
    }
}

BAND_KERNEL(sample_scatter, const idx phase, const real *__restrict__ grad_output,
            const unsigned *__restrict__ counts, Sum *sums)
{
    if (!counts[b.cells]) return;
    FOR_EACH(i, b.samples * g.groups * g.points) {
        idx n = i;
        const idx j = take_digit(n, g.points), first = take_digit(n, g.groups) * GROUP;
        const Point point(g, grid, b.first_sample + n, j);
        const idx cell = cell_of(g, b, n, point);
        if (cell < 0 || counts[cell] <= SLOTS) continue;
        for (idx plane = first; plane < least(first + GROUP, g.planes); plane++) {
            const idx from = ((b.first_sample + n) * g.planes + plane) * g.points + j;
            const accreal gradient = widen(grad_output[from]);
            UNROLLED for (int corner = 0; corner < 4; corner++) {
                const idx row = point.y.cell - b.top + corner / 2;
                const idx column = point.x.cell + corner % 2;
                if (within(row, b.rows) && within(column, g.width))
                    contribute(sums[sum_number(g, b, n, plane, row, column)],
                               gradient * point.share(corner), phase, b.bits);
            }
        }
    }
}

// The first of a cell's points that comes after `previous`. The slots themselves are in no order.
__device__ inline idx next_point(const idx *slot, idx cells, unsigned count, idx previous, idx next)
{
    ROLLED for (unsigned k = 0; k < count; k++) {
        const idx point = slot[(long long)k * cells];
        if (point > previous) next = least(next, point);
    }
    return next;
}

BAND_KERNEL(sample_gather, const real *__restrict__ grad_output,
            const unsigned *__restrict__ counts, const idx *__restrict__ slots,
            const Sum *__restrict__ sums, real *__restrict__ grad_input)
{
    FOR_EACH(i, b.samples * g.groups * b.rows * g.width) {
        idx n = i;
        const idx column = take_digit(n, g.width), row = take_digit(n, b.rows);
        const idx first = take_digit(n, g.groups) * GROUP, count = g.planes - first;
        const idx plane = (b.first_sample + n) * g.planes + first;
        accreal sum[GROUP] = {};
        bool crowded = false;
        UNROLLED for (int corner = 0; corner < 4; corner++) {
            const idx cell = cell_number(g, b, n, row - corner / 2, column - corner % 2);
            const unsigned filed = counts[cell];
            crowded |= filed > SLOTS;
            idx j = -1;
            ROLLED for (unsigned k = 0; k < filed && filed <= SLOTS; k++) {
                j = next_point(slots + cell, b.cells, filed, j, g.points - 1);
                real gradient[GROUP] = {};
                FOR_GROUP(p, count) gradient[p] = grad_output[(plane + p) * g.points + j];
                const accreal share = Point(g, grid, b.first_sample + n, j).share(corner);
                FOR_GROUP(p, GROUP) sum[p] += share * widen(gradient[p]);
            }
        }
        FOR_GROUP(p, count) {
            const Sum &rest = sums[sum_number(g, b, n, first + p, row, column)];
            if (crowded) sum[p] += (accreal)total_of(rest, b.bits);
            store(grad_input[((plane + p) * g.height + b.top + row) * g.width + column], sum[p]);
        }
    }
}
