#include "sampler_gather.h"
#include "cells.h"

enum {
    GROUPS = TILE_POINTS / LANES,
    TOGETHER = 4, /* planes that are read in one pass over the points */
};

/* The kinds of group. An INSIDE one is full, and has all its cells within the image. AWKWARD stands
 * for ON_EDGE where the image is huge, or has one column and so no pairs to load. */
enum { INSIDE, OUTSIDE, ON_EDGE, AWKWARD, KINDS };

/* A vector of points. Each reads the square of pixels at at[i], which lies within the image. */
typedef struct {
    ivec at;
    vec x, y; /* the shares of the square's right and lower pixels */
} Group;

/* A cell that sticks out of the image is mirrored onto the square that holds its inner pixels.
 * The square's other pixels are masked and not just given no weight, as they might be NaN. */
typedef struct {
    ivec keep[2][2];
    ivec mirrored[2]; /* along x and y */
} Edge;

/* What all planes share about a tile's points. Listing the groups by kind keeps unpredictable
 * branches out of the loops. */
typedef struct {
    Group group[GROUPS];
    Edge edge[GROUPS];
    idx awkward_at[GROUPS][LANES];
    uint16_t list[KINDS][GROUPS];
    idx listed[KINDS];
    idx count;
    idx across, down; /* from a square's first pixel to its neighbours */
} Plan;

/* `beyond` is how many cells the points lie past their squares. */
INLINE vec mirror(ivec keep[2], ivec *mirrored, vec fraction, ivec beyond, int has_neighbour)
{
    const ivec within = beyond == 0;
    keep[0] = within | (beyond == -1);
    keep[1] = (within | (beyond == 1)) & -(ireal)has_neighbour;
    *mirrored = ~within;
    return vec_select(within, fraction, 1 - fraction);
}

/* Returns whether any pixel is kept. */
INLINE int plan_edge(Plan *plan, idx g, ivec beyond_x, ivec beyond_y)
{
    Group *group = &plan->group[g];
    Edge *edge = &plan->edge[g];
    ivec keep_x[2], keep_y[2];
    group->x = mirror(keep_x, &edge->mirrored[0], group->x, beyond_x, plan->across != 0);
    group->y = mirror(keep_y, &edge->mirrored[1], group->y, beyond_y, plan->down != 0);
    UNROLLED for (int i = 0; i < 4; i++) edge->keep[i / 2][i % 2] = keep_y[i / 2] & keep_x[i % 2];
    return vec_any((keep_x[0] | keep_x[1]) & (keep_y[0] | keep_y[1]));
}

INLINE ivec clamp(ivec cell, ivec last)
{
    return (cell & (cell > 0)) + ((last - cell) & (cell > last));
}

NOINLINE void plan_huge(Plan *plan, const real *grid, const Box *box)
{
    for (idx g = 0; g * LANES < plan->count; g++) {
        Places x, y;
        locate_huge(&x, &y, plan->awkward_at[g], grid + 2 * g * LANES,
                    MIN(LANES, plan->count - g * LANES), box);
        plan->group[g] = (Group){.x = x.fraction, .y = y.fraction};
        plan_edge(plan, g, x.cell, y.cell);
        plan->list[AWKWARD][plan->listed[AWKWARD]++] = g;
    }
}

/* Plans a group as if it were INSIDE, and returns whether it lies within the box. Its cells wait
 * in the place of its masks. */
INLINE int plan_inside(Plan *plan, idx g, const real *grid, idx n, const Box *box)
{
    Places x, y;
    locate(&x, &y, grid + 2 * g * LANES, n, box);
    plan->group[g] = (Group){number_of(x.cell, y.cell, box), x.fraction, y.fraction};
    plan->edge[g].keep[0][0] = x.cell;
    plan->edge[g].keep[0][1] = y.cell;
    return !vec_any(margin(x.cell, y.cell, box) < 0);
}

static void make_plan(Plan *restrict plan, const real *grid, const Sampling *sampling, idx count)
{
    const idx height = sampling->height, width = sampling->width;
    const int thick = height > 1 && width > 1, edge_kind = width > 1 ? ON_EDGE : AWKWARD;
    Box box;
    set_box(&box, sampling, 0, MAX(width - 2, 0), 0, MAX(height - 2, 0), width);
    memset(plan->listed, 0, sizeof plan->listed);
    plan->count = count;
    plan->across = width > 1;
    plan->down = height > 1 ? width : 0;
    if (box.huge) {
        plan_huge(plan, grid, &box);
        return;
    }

    uint16_t *const rest = plan->list[edge_kind];
    idx g, inside = 0, others = 0, edges = 0;
    for (g = 0; g < count / LANES; g++) {
        const int fits = plan_inside(plan, g, grid, LANES, &box) & thick;
        plan->list[INSIDE][inside] = rest[g - inside] = g;
        inside += fits;
    }
    others = g - inside;
    if (count % LANES) {
        plan_inside(plan, g, grid, count % LANES, &box);
        rest[others++] = g;
    }
    for (idx k = 0; k < others; k++) {
        g = rest[k];
        const ivec x = plan->edge[g].keep[0][0], y = plan->edge[g].keep[0][1];
        const ivec column = clamp(x, box.x.lasts), row = clamp(y, box.y.lasts);
        plan->group[g].at = number_of(column, row, &box);
        if (edge_kind == AWKWARD)
            UNROLLED for (int i = 0; i < LANES; i++) plan->awkward_at[g][i] = row[i];
        rest[edges] = plan->list[OUTSIDE][k - edges] = g;
        edges += plan_edge(plan, g, x - column, y - row);
    }
    plan->listed[INSIDE] = inside;
    plan->listed[edge_kind] = edges;
    plan->listed[OUTSIDE] = others - edges;
}

/* pixel[row][column] of each point's square. */
INLINE void load_squares(vec pixel[2][2], const real *plane, idx *at, idx across, idx down,
                         const Edge *edge, const int kind)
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
            if (kind == AWKWARD) pixel[r][c] = (vec){EACH_LANE(LOAD_SINGLE)};
            if (kind >= ON_EDGE) pixel[r][c] = (vec)((ivec)pixel[r][c] & edge->keep[r][c]);
        }
    }
}

/* (1 - share) * a + share * b, which unlike a + share * (b - a) keeps an infinite a. */
INLINE vec mix(vec a, vec b, vec share) { return vec_fma(b, share, a * (1 - share)); }

/* One pass over a plan's points, through `planes` planes. */
typedef struct {
    const real *input, *grid;
    real *output; /* or the grid's gradient */
    const real *grad_output;
    vec (*slope)[2]; /* each group's sums for the grid's gradient */
    idx planes, area, points;
    idx lead;
} Pass;

INLINE void sweep_kind(const Pass pass, const Plan *plan, const int backward, const int kind,
                       const idx planes)
{
    const idx across = plan->across, down = plan->down;
    const uint16_t *next = plan->list[kind], *const end = next + plan->listed[kind];
    for (; next < end; next++) {
        const idx g = *next, count = kind == INSIDE ? LANES : MIN(LANES, plan->count - g * LANES);
        const Group *group = &plan->group[g];
        const vec x = group->x, y = group->y;
        const real *plane = pass.input, *const stop = plane + planes * pass.area;
        idx at[LANES], point = g * LANES;
        vec along_x = {0}, along_y = {0};
        UNROLLED for (int i = 0; i < LANES; i++)
            at[i] = kind == AWKWARD ? plan->awkward_at[g][i] : ((const volatile ireal *)&group->at)[i];
        if (backward) along_x = pass.slope[g][0], along_y = pass.slope[g][1];
        const idx ahead = at[0] + pass.lead;
        __builtin_prefetch(pass.grid + 2 * (point + TILE_POINTS));
        if (backward) __builtin_prefetch(pass.output + 2 * point);
        do {
            if (kind != OUTSIDE) __builtin_prefetch(plane + ahead, 0, 2);
            __builtin_prefetch((backward ? pass.grad_output : pass.output) + point + TILE_POINTS / 4);
            vec p[2][2];
            load_squares(p, plane, at, across, down, &plan->edge[g], kind);
            if (backward) {
                /* Differences come first: a smooth image's pixels are much larger than they are. */
                const real *from = pass.grad_output + point;
                const vec weight = count == LANES ? vec_load(from) : vec_load_first(from, count);
                along_x = vec_fma(mix(p[0][1] - p[0][0], p[1][1] - p[1][0], y), weight, along_x);
                along_y = vec_fma(mix(p[1][0] - p[0][0], p[1][1] - p[0][1], x), weight, along_y);
            } else {
                const vec value = mix(mix(p[0][0], p[0][1], x), mix(p[1][0], p[1][1], x), y);
                if (count == LANES)
                    vec_store(pass.output + point, value);
                else
                    vec_store_first(pass.output + point, value, count);
            }
            plane += pass.area;
            point += pass.points;
        } while (planes > 1 && plane != stop);
        if (backward) pass.slope[g][0] = along_x, pass.slope[g][1] = along_y;
    }
}

INLINE void sweep(const Pass pass, const Plan *plan, const int backward)
{
    if (pass.planes == 1) {
        sweep_kind(pass, plan, backward, INSIDE, 1);
        sweep_kind(pass, plan, backward, ON_EDGE, 1);
    } else {
        sweep_kind(pass, plan, backward, INSIDE, pass.planes);
        sweep_kind(pass, plan, backward, ON_EDGE, pass.planes);
    }
    sweep_kind(pass, plan, backward, OUTSIDE, pass.planes);
    sweep_kind(pass, plan, backward, AWKWARD, pass.planes);
}

NOINLINE void sweep_forward(const Pass *pass, const Plan *plan) { sweep(*pass, plan, 0); }
NOINLINE void sweep_backward(const Pass *pass, const Plan *plan) { sweep(*pass, plan, 1); }

static void blend(real *output, const real *input, const real *grid, const Sampling *sampling,
                  const Tile *tile)
{
    const idx area = sampling->height * sampling->width, points = sampling->points;
    Plan plan;
    make_plan(&plan, grid, sampling, tile->count);
    for (idx c = 0; c < tile->planes; c += TOGETHER) {
        const Pass pass = {.input = input + c * area, .grid = grid, .output = output + c * points,
                           .area = area, .points = points, .lead = tile->lead,
                           .planes = MIN(TOGETHER, tile->planes - c)};
        sweep_forward(&pass, &plan);
    }
}

/* Moves what `total` can hold of `sum` into it. What rounding drops stays in `sum`. */
INLINE void carry(vec *total, vec *sum)
{
    const vec both = *total + *sum, dropped = *sum - (both - *total);
    *total = both;
    *sum = (vec)((ivec)dropped & (dropped - dropped == 0));
}

static void slopes(real *grad_grid, const real *input, const real *grid, const real *grad_output,
                   const Sampling *sampling, const Tile *tile)
{
    enum { RUN = 64 }; /* planes whose sum needs no compensation */
    const idx area = sampling->height * sampling->width, points = sampling->points;
    const idx groups = (tile->count + LANES - 1) / LANES;
    const real scale[2] = {scale_of(sampling->width), scale_of(sampling->height)};
    const int carries = tile->planes > RUN;
    Plan plan;
    vec slope[GROUPS][2], total[GROUPS][2], (*const sum)[2] = carries ? total : slope;
    make_plan(&plan, grid, sampling, tile->count);
    memset(slope, 0, groups * sizeof slope[0]);
    if (carries) memset(total, 0, groups * sizeof total[0]);
    for (idx start = 0; start < tile->planes; start += RUN) {
        const idx stop = MIN(start + RUN, tile->planes);
        for (idx c = start; c < stop; c += TOGETHER) {
            const Pass pass = {.input = input + c * area, .grid = grid, .output = grad_grid,
                               .grad_output = grad_output + c * points, .slope = slope,
                               .area = area, .points = points, .lead = tile->lead,
                               .planes = MIN(TOGETHER, stop - c)};
            sweep_backward(&pass, &plan);
        }
        for (idx i = 0; carries && i < 2 * groups; i++)
            carry(&total[i / 2][i % 2], &slope[i / 2][i % 2]);
    }
    for (int kind = ON_EDGE; kind < KINDS; kind++)
        for (idx k = 0; k < plan.listed[kind]; k++) {
            const idx g = plan.list[kind][k];
            UNROLLED for (int axis = 0; axis < 2; axis++)
                sum[g][axis] = vec_select(plan.edge[g].mirrored[axis], 0 - sum[g][axis], sum[g][axis]);
        }
    for (idx g = 0; g < groups; g++) {
        const idx count = 2 * MIN(LANES, tile->count - g * LANES);
        const vec x = sum[g][0] * scale[0], y = sum[g][1] * scale[1];
        real *to = grad_grid + 2 * g * LANES;
        vec_store_first(to, vec_zip_low(x, y), MIN(count, LANES));
        if (count > LANES) vec_store_first(to + LANES, vec_zip_high(x, y), count - LANES);
    }
}

KERNELS(GatherKernels, gather_kernels) = {blend, slopes};
