// The grid sampler's output and the gradient of its grid.
//
// A point's cell is the square of four pixels around it, and is named by its top left pixel.

enum Padding { ZEROS, BORDER, REFLECTION };

struct Sampling {
    Divisor width, points, groups;
    idx height, area, batch, planes, align_corners, padding;
};

// A point lies `fraction` of the way through `cell`, and moves `pace` pixels for one unit of its
// coordinate. A NaN coordinate has a NaN fraction, and a cell outside the image.
struct Place {
    idx cell;
    accreal fraction, pace;
};

// In double precision for every type, and with no fused step, to find the cell that the CPU finds.
__device__ inline Place place(double c, idx size, const Sampling &g)
{
    const double scale = (size - g.align_corners) * 0.5;
    double pace = scale;
    if (g.padding == REFLECTION) {
        c -= 4 * rint(c * 0.25);
        if (fabs(c) > 1) c = (c > 0 ? 2 : -2) - c, pace = -scale;
    }
    if (c != c) return {-2, (accreal)c, (accreal)pace};
    // Beyond 4, a cell holds no pixel even of an axis of two.
    double pixel = __dmul_rn(fmin(fmax(c, -4.0), 4.0) + 1, scale) - (g.align_corners ? 0 : 0.5);
    if (g.padding != ZEROS && (pixel <= 0 || pixel >= size - 1))
        pixel = pixel <= 0 ? 0 : size - 1, pace = 0;
    const double cell = floor(pixel);
    return {(idx)fmin(fmax(cell, -2.0), (double)size), (accreal)(pixel - cell), (accreal)pace};
}

__device__ inline bool within(idx i, idx size) { return i >= 0 && i < size; }

// The corners of a cell count from 0 to 3, row by row.
struct Point {
    Place x, y;

    __device__ Point(const Sampling &g, const real *grid, idx sample, idx point)
    {
        const idx at = 2 * (sample * g.points + point);
        const real along_x = grid[at], along_y = grid[at + 1];
        x = place(widen(along_x), g.width, g), y = place(widen(along_y), g.height, g);
    }

    __device__ accreal share(int corner) const
    {
        return (corner / 2 ? y.fraction : 1 - y.fraction) *
               (corner % 2 ? x.fraction : 1 - x.fraction);
    }

    // The cell's pixels in `count` planes from `plane` on. Those outside the image count as zero.
    __device__ void load(accreal pixel[GROUP][4], const Sampling &g, const real *input, idx plane,
                         idx count) const
    {
        real loaded[GROUP][4] = {};
        UNROLLED for (int corner = 0; corner < 4; corner++) {
            const idx row = y.cell + corner / 2, column = x.cell + corner % 2;
            const bool inside = within(row, g.height) && within(column, g.width);
            const idx at = inside ? (plane * g.height + row) * g.width + column : 0;
            FOR_GROUP(p, inside ? count : 0) loaded[p][corner] = input[at + p * g.area];
        }
        UNROLLED for (int corner = 0; corner < 4; corner++)
            FOR_GROUP(p, GROUP) pixel[p][corner] = widen(loaded[p][corner]);
    }
};

// Unlike a + share * (b - a), this keeps an infinite a.
__device__ inline accreal mix(accreal a, accreal b, accreal share)
{
    return a * (1 - share) + b * share;
}

KERNEL sample(const Sampling g, const real *__restrict__ input, const real *__restrict__ grid,
              real *__restrict__ output)
{
    FOR_EACH(i, g.batch * g.groups * g.points) {
        idx n = i;
        const idx j = take_digit(n, g.points), first = take_digit(n, g.groups) * GROUP;
        const idx plane = n * g.planes + first, count = g.planes - first;
        const Point point(g, grid, n, j);
        const accreal x = point.x.fraction, y = point.y.fraction;
        accreal v[GROUP][4];
        point.load(v, g, input, plane, count);
        FOR_GROUP(p, count)
            store(output[(plane + p) * g.points + j],
                  mix(mix(v[p][0], v[p][1], x), mix(v[p][2], v[p][3], x), y));
    }
}

KERNEL sample_slopes(const Sampling g, const real *__restrict__ input,
                     const real *__restrict__ grid, const real *__restrict__ grad_output,
                     real *__restrict__ grad_grid)
{
    FOR_EACH(i, g.batch * g.points) {
        idx n = i;
        const idx j = take_digit(n, g.points);
        const Point point(g, grid, n, j);
        double total_x = 0, total_y = 0;
        for (idx first = 0; first < g.planes; first += GROUP) {
            const idx plane = n * g.planes + first, count = g.planes - first;
            real gradient[GROUP] = {};
            accreal v[GROUP][4], along_x = 0, along_y = 0;
            FOR_GROUP(p, count) gradient[p] = grad_output[(plane + p) * g.points + j];
            point.load(v, g, input, plane, count);
            // Differences come first: a smooth image's pixels are much larger than they are.
            FOR_GROUP(p, GROUP) {
                const accreal weight = widen(gradient[p]);
                along_x += weight * mix(v[p][1] - v[p][0], v[p][3] - v[p][2], point.y.fraction);
                along_y += weight * mix(v[p][2] - v[p][0], v[p][3] - v[p][1], point.x.fraction);
            }
            total_x += along_x, total_y += along_y;
        }
        store(grad_grid[2 * i], (accreal)(total_x * point.x.pace));
        store(grad_grid[2 * i + 1], (accreal)(total_y * point.y.pace));
    }
}
