/* The first pass over a chunk builds an indirection table, which says where each point reads and
 * with what weights. Passes over further planes reuse it. A *bundle* is one vector of points. */
#include "sample/sampler_gather.h"
#include "sample/cells.h"
#include "simd/summation.h"

enum {
    BUNDLES = CHUNK_POINTS / LANES,
    AHEAD = CHUNK_POINTS / 4, /* how many points on the output is prefetched */
    PASS_PLANES = 4, /* the planes that are read in one pass over the points */
};

/* The kinds of bundle. An INSIDE one is full and has all its cells within the image, an OUTSIDE
 * one touches no pixel, and the rest are ON_EDGE. Those load two neighbouring pixels at once.
 * UNPAIRED takes the place of ON_EDGE where the image has one column or is huge, and loads
 * pixels singly. */
enum { INSIDE, OUTSIDE, ON_EDGE, UNPAIRED, KINDS };

/* Point i reads the 2 x 2 square of pixels at offset at[i], which lies within the image. */
typedef struct {
    ivec at;
    vec x, y; /* the weights of the square's right and lower pixels */
} PointBundle;

/* A cell that sticks out of the image is mirrored onto the square that holds its inner pixels.
 * The square's other pixels are masked and not just given no gradient, as they might be NaN. */
typedef struct {
    ivec keep[2][2];
    ivec mirrored[2]; /* along x and y */
} EdgeMasks;

/* The indirection table of a chunk. It lists the bundles by kind, which keeps unpredictable
 * branches out of the later passes. */
typedef struct {
    PointBundle bundle[BUNDLES];
    EdgeMasks edge[BUNDLES];
    idx unpaired_at[BUNDLES][LANES];
    uint16_t list[KINDS][BUNDLES];
    idx listed[KINDS];
    CellBox box; /* the cells that lie within the image */
    idx count;
    idx across, down; /* from a square's first pixel to its neighbours */
} GatherTable;

/* Mirrors one axis of cells that lie `beyond` cells past their squares, and returns the
 * fraction. keep[0] and keep[1] tell whether the square's first and second pixel count. */
INLINE vec mirror(ivec keep[2], ivec *mirrored, vec fraction, ivec beyond, int has_neighbour)
{
    const ivec same = beyond == 0;
    keep[0] = same | (beyond == -1);
    keep[1] = (same | (beyond == 1)) & -(ireal)has_neighbour;
    *mirrored = ~same;
    return vec_select(same, fraction, 1 - fraction);
}

INLINE void index_edge(GatherTable *table, idx b, ivec beyond_x, ivec beyond_y)
{
    PointBundle *bundle = &table->bundle[b];
    EdgeMasks *edge = &table->edge[b];
    ivec keep_x[2], keep_y[2];
    bundle->x = mirror(keep_x, &edge->mirrored[0], bundle->x, beyond_x, table->across != 0);
    bundle->y = mirror(keep_y, &edge->mirrored[1], bundle->y, beyond_y, table->down != 0);
    UNROLLED for (int i = 0; i < 4; i++) edge->keep[i / 2][i % 2] = keep_y[i / 2] & keep_x[i % 2];
}

INLINE ivec clamp(ivec cell, ivec last)
{
    return (cell & (cell > 0)) + ((last - cell) & (cell > last));
}

NOINLINE void index_huge(GatherTable *table, const real *grid)
{
    for (idx b = 0; b * LANES < table->count; b++) {
        CellCoords x, y;
        locate_huge(&x, &y, table->unpaired_at[b], grid + 2 * b * LANES,
                    MIN(LANES, table->count - b * LANES), &table->box);
        table->bundle[b] = (PointBundle){.x = x.fraction, .y = y.fraction};
        index_edge(table, b, x.cell, y.cell);
        table->list[UNPAIRED][table->listed[UNPAIRED]++] = b;
    }
}

/* Indexes a bundle as if it were INSIDE, and returns a bit for each point that is not. */
INLINE unsigned index_inside(PointBundle *bundle, const real *grid, const CellBox *box)
{
    vec along_x, along_y;
    load_points(&along_x, &along_y, grid, LANES);
    const CellCoords x = place_near(along_x, &box->x), y = place_near(along_y, &box->y);
    *bundle = (PointBundle){cell_number(x.cell, y.cell, box), x.fraction, y.fraction};
    return vec_bits(box_margin(x.cell, y.cell, box) < 0);
}

/* Returns a mask of the lanes whose cell is in the box or next to it. */
INLINE ivec touches_image(ivec column, ivec row, const CellBox *box)
{
    return (axis_margin(column, -1, box->x.lasts + 1)
            | axis_margin(row, -1, box->y.lasts + 1)) >= 0;
}

/* Indexes the first `count` bundles in the list of `kind`, and moves out those that are OUTSIDE. */
NOINLINE void index_others(GatherTable *restrict table, int kind, idx count, const real *grid)
{
    const CellBox *const box = &table->box;
    uint16_t *const list = table->list[kind];
    idx edges = 0;
    for (idx k = 0; k < count; k++) {
        const idx b = list[k];
        CellCoords x, y;
        locate(&x, &y, grid + 2 * b * LANES, MIN(LANES, table->count - b * LANES), box);
        if (!vec_any(touches_image(x.cell, y.cell, box))) {
            table->bundle[b].x = x.fraction, table->bundle[b].y = y.fraction;
            table->list[OUTSIDE][k - edges] = b;
            continue;
        }
        const ivec column = clamp(x.cell, box->x.lasts), row = clamp(y.cell, box->y.lasts);
        table->bundle[b] = (PointBundle){cell_number(column, row, box), x.fraction, y.fraction};
        if (kind == UNPAIRED)
            UNROLLED for (int i = 0; i < LANES; i++) table->unpaired_at[b][i] = row[i];
        list[edges++] = b;
        index_edge(table, b, x.cell - column, y.cell - row);
    }
    table->listed[kind] = edges;
    table->listed[OUTSIDE] = count - edges;
}

/* Loads pixel[row][column] of each point's square. */
INLINE void load_squares(vec pixel[2][2], const real *plane, idx *at, idx across, idx down,
                         const EdgeMasks *edge, const int kind)
{
#define LOAD_SINGLE(i) row[at[i] + c * across]
    UNROLLED for (int r = 0; r < 2; r++) {
        const real *row = plane + r * down;
        if (kind == INSIDE || kind == ON_EDGE) {
            /* Keeps the compiler from working out addresses that the loads get for free. */
            __asm__("" : "+r"(row));
            UNROLLED for (int i = 0; i < LANES && LANES <= 8; i++) __asm__("" : "+r"(at[i]));
            vec_gather_neighbours(pixel[r], row, at);
        }
        UNROLLED for (int c = 0; c < 2; c++) {
            if (kind == OUTSIDE) pixel[r][c] = (vec){0};
            if (kind == UNPAIRED) pixel[r][c] = (vec){EACH_LANE(LOAD_SINGLE)};
            if (kind >= ON_EDGE) pixel[r][c] = (vec)((ivec)pixel[r][c] & edge->keep[r][c]);
        }
    }
}

/* Returns (1 - weight) * a + weight * b. The form a + weight * (b - a) would turn an infinite a
 * into NaN. */
INLINE vec lerp(vec a, vec b, vec weight) { return vec_fma(b, weight, a * (1 - weight)); }

/* One pass over a chunk's points, through up to PASS_PLANES planes. */
typedef struct {
    const real *input;
    const real *grid; /* NULL once the table is made */
    real *output; /* or the grid's gradient */
    const real *grad_output;
    vec (*slope)[2]; /* each bundle's sums for the grid's gradient, which the first pass starts */
    idx planes, area, points, down;
    idx lead;
} GatherPass;

INLINE void gather_bundle(const GatherPass *pass, const GatherTable *table, idx b,
                          const int backward, const int kind, const idx planes)
{
    const idx count = kind == INSIDE ? LANES : MIN(LANES, table->count - b * LANES);
    const PointBundle *bundle = &table->bundle[b];
    const vec x = bundle->x, y = bundle->y;
    const real *plane = pass->input, *const stop = plane + planes * pass->area;
    idx at[LANES], point = b * LANES;
    vec along_x = {0}, along_y = {0};
    /* Scalar loads, which `volatile` insists on, are faster than taking a vector apart. */
    UNROLLED for (int i = 0; i < LANES; i++)
        at[i] = kind == OUTSIDE   ? 0
                : kind == UNPAIRED ? table->unpaired_at[b][i]
                                  : ((const volatile ireal *)&bundle->at)[i];
    if (backward) {
        if (!pass->grid) along_x = pass->slope[b][0], along_y = pass->slope[b][1];
        __builtin_prefetch(pass->output + 2 * point);
    }
    do {
        vec p[2][2];
        if (kind != OUTSIDE) __builtin_prefetch(plane + pass->lead + at[0], 0, 2);
        __builtin_prefetch((backward ? pass->grad_output : pass->output) + point + AHEAD);
        load_squares(p, plane, at, table->across, pass->down, &table->edge[b], kind);
        if (backward) {
            /* Differences come first: a smooth image's pixels are much larger than they are. */
            const vec gradient = load_up_to(pass->grad_output + point, count);
            along_x = vec_fma(lerp(p[0][1] - p[0][0], p[1][1] - p[1][0], y), gradient, along_x);
            along_y = vec_fma(lerp(p[1][0] - p[0][0], p[1][1] - p[0][1], x), gradient, along_y);
        } else {
            const vec nothing = (x + y) * 0 + 0; /* but NaN for a NaN coordinate */
            const vec value = lerp(lerp(p[0][0], p[0][1], x), lerp(p[1][0], p[1][1], x), y);
            store_up_to(pass->output + point, kind == OUTSIDE ? nothing : value, count);
        }
        plane += pass->area;
        point += pass->points;
    } while (planes > 1 && plane != stop);
    if (backward) pass->slope[b][0] = along_x, pass->slope[b][1] = along_y;
}

INLINE void gather_kind(const GatherPass *pass, const GatherTable *table, const int backward,
                        const int kind, const idx planes)
{
    const uint16_t *next = table->list[kind], *const end = next + table->listed[kind];
    for (; next < end; next++) gather_bundle(pass, table, *next, backward, kind, planes);
}

/* Builds the table, and gathers its INSIDE bundles on the way. Indexing keeps the arithmetic
 * units busy and gathering the load units, so the two overlap if indexing runs LAG bundles
 * ahead. */
INLINE void index_and_gather(const GatherPass *pass, GatherTable *restrict table,
                             const int backward, const idx planes)
{
    enum { LAG = 3 };
    const real *const grid = pass->grid;
    const CellBox box = table->box;
    const int kind = table->across ? ON_EDGE : UNPAIRED;
    const idx whole = table->across && pass->down ? table->count / LANES : 0;
    uint16_t *inside = table->list[INSIDE], *other = table->list[kind];
    unsigned sticks_out[BUNDLES];
    if (box.huge) {
        index_huge(table, grid);
        return;
    }
    for (idx b = -LAG; b < whole; b++) {
        if (__builtin_expect(b + LAG < whole, 1)) {
            const real *points = grid + 2 * (b + LAG) * LANES;
            __builtin_prefetch(points + CHUNK_POINTS / 2);
            sticks_out[b + LAG] = index_inside(&table->bundle[b + LAG], points, &box);
        }
        if (__builtin_expect(b < 0, 0)) continue;
        if (__builtin_expect(sticks_out[b], 0)) {
            *other++ = b;
        } else {
            if (planes > 1) *inside++ = b; /* A lone plane has no second pass. */
            gather_bundle(pass, table, b, backward, INSIDE, planes);
        }
    }
    for (idx b = whole; b * LANES < table->count; b++) *other++ = b;
    table->listed[INSIDE] = inside - table->list[INSIDE];
    index_others(table, kind, other - table->list[kind], grid);
}

INLINE void gather_planes(GatherPass pass, GatherTable *table, const int backward, const idx planes)
{
    if (pass.grid)
        index_and_gather(&pass, table, backward, planes);
    else
        gather_kind(&pass, table, backward, INSIDE, planes);
    gather_kind(&pass, table, backward, ON_EDGE, planes);
    gather_kind(&pass, table, backward, OUTSIDE, planes);
}

INLINE void gather_pass(const GatherPass *pass, GatherTable *table, const int backward)
{
    if (pass->planes == 1)
        gather_planes(*pass, table, backward, 1);
    else
        gather_planes(*pass, table, backward, pass->planes);
    gather_kind(pass, table, backward, UNPAIRED, pass->planes);
}

NOINLINE void forward_pass(const GatherPass *restrict p, GatherTable *t) { gather_pass(p, t, 0); }
NOINLINE void backward_pass(const GatherPass *restrict p, GatherTable *t) { gather_pass(p, t, 1); }

/* Starts the table, and returns the pass that completes it. */
INLINE GatherPass first_pass(GatherTable *table, const real *input, const real *grid,
                             const Sampling *sampling, const GatherChunk *chunk)
{
    const idx height = sampling->height, width = sampling->width;
    set_box(&table->box, sampling, 0, MAX(width - 2, 0), 0, MAX(height - 2, 0), width);
    memset(table->listed, 0, sizeof table->listed);
    table->count = chunk->count;
    table->across = width > 1;
    table->down = height > 1 ? width : 0;
    return (GatherPass){.input = input, .grid = grid, .area = height * width,
                        .points = sampling->points, .down = table->down, .lead = chunk->lead};
}

static void interpolate(real *output, const real *input, const real *grid, const Sampling *sampling,
                        const GatherChunk *chunk)
{
    GatherTable table;
    GatherPass pass = first_pass(&table, input, grid, sampling, chunk);
    for (idx c = 0; c < chunk->planes; c += PASS_PLANES, pass.grid = 0) {
        pass.input = input + c * pass.area;
        pass.output = output + c * pass.points;
        pass.planes = MIN(PASS_PLANES, chunk->planes - c);
        forward_pass(&pass, &table);
    }
}

/* Stores the gradient of bundle b's n points, converted from pixels to the grid's units. */
INLINE void store_slopes(real *grad_grid, const real *grid, const vec slope[2], idx b, const idx n,
                         const CellBox *box)
{
    vec x = box->x.scales, y = box->y.scales;
    if (box->padding != OUTSIDE_ZEROS) {
        load_points(&x, &y, grid + 2 * b * LANES, n);
        x = padded_derivative(x, &box->x, box->padding);
        y = padded_derivative(y, &box->y, box->padding);
    }
    store_points(grad_grid + 2 * b * LANES, slope[0] * x, slope[1] * y, n);
}

static void grid_gradient(real *grad_grid, const real *input, const real *grid,
                          const real *grad_output, const Sampling *sampling,
                          const GatherChunk *chunk)
{
    enum { CHAIN_PLANES = 64 }; /* so many planes are summed between compensated additions */
    const idx bundles = (chunk->count + LANES - 1) / LANES;
    const int carries = chunk->planes > CHAIN_PLANES;
    GatherTable table;
    vec slope[BUNDLES][2], total[BUNDLES][2], (*const sum)[2] = carries ? total : slope;
    GatherPass pass = first_pass(&table, input, grid, sampling, chunk);
    pass.output = grad_grid, pass.slope = slope;
    if (carries) memset(total, 0, bundles * sizeof total[0]);
    for (idx start = 0; start < chunk->planes; start += CHAIN_PLANES) {
        const idx stop = MIN(start + CHAIN_PLANES, chunk->planes);
        for (idx c = start; c < stop; c += PASS_PLANES, pass.grid = 0) {
            pass.input = input + c * pass.area;
            pass.grad_output = grad_output + c * pass.points;
            pass.planes = MIN(PASS_PLANES, stop - c);
            backward_pass(&pass, &table);
        }
        for (idx i = 0; carries && i < 2 * bundles; i++)
            vec_add_compensated(&total[i / 2][i % 2], &slope[i / 2][i % 2]);
    }
    for (int kind = ON_EDGE; kind < KINDS; kind++)
        for (idx k = 0; k < table.listed[kind]; k++) {
            const idx b = table.list[kind][k];
            UNROLLED for (int a = 0; a < 2; a++)
                sum[b][a] = vec_select(table.edge[b].mirrored[a], 0 - sum[b][a], sum[b][a]);
        }
    const idx whole = chunk->count / LANES, rest = chunk->count % LANES;
    for (idx b = 0; b < whole; b++) store_slopes(grad_grid, grid, sum[b], b, LANES, &table.box);
    if (rest) store_slopes(grad_grid, grid, sum[whole], whole, rest, &table.box);
}

KERNELS(GatherKernels, gather_kernels) = {interpolate, grid_gradient};
