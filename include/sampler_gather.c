#include "sampler_gather.h"
#include "cells.h"

enum { INSIDE, ON_EDGE, OUTSIDE };

/* A vector of points. Each reads the square of pixels at at[i], which lies within the image. */
typedef struct {
    idx at[LANES];
    vec x, y; /* the shares of the square's right and lower pixels */
} Group;

/* A cell that sticks out of the image is mirrored onto the square that holds its inner pixels.
 * The square's other pixels are masked and not just given no weight, as they might be NaN. */
typedef struct {
    ivec keep[2][2];
    ivec mirrored[2]; /* along x and y */
} Edge;

/* What all planes share about a tile's points. */
typedef struct {
    Group group[TILE_POINTS / LANES];
    Edge edge[TILE_POINTS / LANES]; /* of the groups ON_EDGE */
    struct {
        idx first;
        int count, kind;
    } run[TILE_POINTS / LANES];
    idx groups;
    idx down; /* from a square's upper row to its lower one */
} Plan;

INLINE vec mirror(ivec keep[2], ivec *mirrored, Places places, idx size)
{
    const ivec within = places.beyond == 0;
    keep[0] = within | (places.beyond == -1);
    keep[1] = (within | (places.beyond == 1)) & -(ireal)(size > 1);
    *mirrored = ~within;
    return vec_select(within, places.fraction, 1 - places.fraction);
}

static void make_plan(Plan *restrict plan, const real *grid, const Sampling *sampling,
                      const Tile *tile)
{
    const idx height = sampling->height, width = sampling->width, columns = tile->columns;
    const Box box = box_of(sampling, 0, MAX(width - 2, 0), 0, MAX(height - 2, 0), width);
    const int thin = height == 1 || width == 1;
    idx g = 0;
    for (idx row = 0; row < tile->rows; row++)
        for (idx column = 0; column < columns; column += LANES, g++) {
            const idx first = row * tile->pitch + column, count = MIN(LANES, columns - column);
            Group *group = &plan->group[g];
            Places x, y;
            int kind = INSIDE;
            locate(&x, &y, group->at, grid + 2 * first, count, &box);
            if (vec_any((x.beyond != 0) | (y.beyond != 0)) || thin) {
                Edge *edge = &plan->edge[g];
                ivec keep_x[2], keep_y[2];
                x.fraction = mirror(keep_x, &edge->mirrored[0], x, width);
                y.fraction = mirror(keep_y, &edge->mirrored[1], y, height);
                UNROLLED for (int i = 0; i < 4; i++)
                    edge->keep[i / 2][i % 2] = keep_y[i / 2] & keep_x[i % 2];
                kind = vec_any((keep_x[0] | keep_x[1]) & (keep_y[0] | keep_y[1])) ? ON_EDGE : OUTSIDE;
            }
            group->x = x.fraction;
            group->y = y.fraction;
            plan->run[g].first = first;
            plan->run[g].count = count;
            plan->run[g].kind = kind;
        }
    plan->groups = g;
    plan->down = height > 1 ? width : 0;
}

/* pixel[row][column] of each point's square. An image of one column has no pairs to load. */
INLINE void load_squares(vec pixel[2][2], const real *plane, const idx *at, idx down,
                         const Edge *edge, const int kind, const int one_column)
{
#define LOAD_SINGLE(i) row[at[i]]
    UNROLLED for (int r = 0; r < 2; r++) {
        const real *row = plane + r * down;
        __asm__("" : "+r"(row)); /* Keeps the compiler from making a pointer for each lane. */
        if (kind == OUTSIDE)
            pixel[r][0] = pixel[r][1] = (vec){0};
        else if (one_column)
            pixel[r][0] = pixel[r][1] = (vec){EACH_LANE(LOAD_SINGLE)};
        else
            vec_gather_neighbours(pixel[r], row, at);
        if (kind == ON_EDGE)
            UNROLLED for (int c = 0; c < 2; c++)
                pixel[r][c] = (vec)((ivec)pixel[r][c] & edge->keep[r][c]);
    }
}

/* (1 - share) * a + share * b, which unlike a + share * (b - a) keeps an infinite a. */
INLINE vec mix(vec a, vec b, vec share) { return vec_fma(b, share, a * (1 - share)); }

/* One pass over a plan's points, through `planes` planes. */
typedef struct {
    const real *input;
    real *output;
    const real *grad_output;
    vec (*slope)[2]; /* each group's sums for the grid's gradient */
    idx planes, area, points;
} Pass;

INLINE void visit(const Pass *pass, const Plan *plan, idx g, const int backward, const int kind,
                  const int one_column, const idx count)
{
    const Group *group = &plan->group[g];
    const vec x = group->x, y = group->y;
    const idx down = plan->down;
    const real *plane = pass->input;
    idx at[LANES], point = plan->run[g].first, planes = pass->planes;
    vec along_x = {0}, along_y = {0};
    UNROLLED for (int i = 0; i < LANES; i++) at[i] = group->at[i];
    if (backward) along_x = pass->slope[g][0], along_y = pass->slope[g][1];
    do {
        vec p[2][2];
        load_squares(p, plane, at, down, &plan->edge[g], kind, one_column);
        if (backward) {
            /* Differences come first: a smooth image's pixels are much larger than they are. */
            const real *from = pass->grad_output + point;
            const vec weight = count == LANES ? vec_load(from) : vec_load_first(from, count);
            along_x = vec_fma(mix(p[0][1] - p[0][0], p[1][1] - p[1][0], y), weight, along_x);
            along_y = vec_fma(mix(p[1][0] - p[0][0], p[1][1] - p[0][1], x), weight, along_y);
        } else {
            const vec value = mix(mix(p[0][0], p[0][1], x), mix(p[1][0], p[1][1], x), y);
            if (count == LANES)
                vec_store(pass->output + point, value);
            else
                vec_store_first(pass->output + point, value, count);
        }
        plane += pass->area;
        point += pass->points;
    } while (--planes);
    if (backward) pass->slope[g][0] = along_x, pass->slope[g][1] = along_y;
}

INLINE void sweep(const Pass pass, const Plan *plan, const int backward, int one_column)
{
    for (idx g = 0; g < plan->groups; g++) {
        const int kind = plan->run[g].kind, count = plan->run[g].count;
        if (kind == INSIDE && count == LANES)
            visit(&pass, plan, g, backward, INSIDE, 0, LANES);
        else if (kind == INSIDE)
            visit(&pass, plan, g, backward, INSIDE, 0, count);
        else if (kind == OUTSIDE)
            visit(&pass, plan, g, backward, OUTSIDE, 0, count);
        else if (one_column)
            visit(&pass, plan, g, backward, ON_EDGE, 1, count);
        else
            visit(&pass, plan, g, backward, ON_EDGE, 0, count);
    }
}

static void blend(real *output, const real *input, const real *grid, const Sampling *sampling,
                  const Tile *tile)
{
    const idx area = sampling->height * sampling->width, points = sampling->points;
    Plan plan;
    make_plan(&plan, grid, sampling, tile);
    for (idx c = 0; c < tile->planes; c += tile->together) {
        const Pass pass = {.input = input + c * area, .output = output + c * points, .area = area,
                           .points = points, .planes = MIN(tile->together, tile->planes - c)};
        sweep(pass, &plan, 0, sampling->width == 1);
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
    const real scale[2] = {scale_of(sampling->width), scale_of(sampling->height)};
    const int carries = tile->planes > RUN;
    Plan plan;
    vec slope[TILE_POINTS / LANES][2], total[TILE_POINTS / LANES][2];
    make_plan(&plan, grid, sampling, tile);
    memset(slope, 0, plan.groups * sizeof slope[0]);
    if (carries) memset(total, 0, plan.groups * sizeof total[0]);
    for (idx start = 0; start < tile->planes; start += RUN) {
        const idx stop = MIN(start + RUN, tile->planes);
        for (idx c = start; c < stop; c += tile->together) {
            const Pass pass = {.input = input + c * area, .grad_output = grad_output + c * points,
                               .slope = slope, .area = area, .points = points,
                               .planes = MIN(tile->together, stop - c)};
            sweep(pass, &plan, 1, sampling->width == 1);
        }
        for (idx i = 0; carries && i < 2 * plan.groups; i++)
            carry(&total[i / 2][i % 2], &slope[i / 2][i % 2]);
    }
    for (idx g = 0; g < plan.groups; g++) {
        const idx count = 2 * plan.run[g].count;
        real *to = grad_grid + 2 * plan.run[g].first;
        vec sum[2];
        UNROLLED for (int axis = 0; axis < 2; axis++) {
            sum[axis] = (carries ? total : slope)[g][axis] * scale[axis];
            if (plan.run[g].kind == ON_EDGE)
                sum[axis] = vec_select(plan.edge[g].mirrored[axis], 0 - sum[axis], sum[axis]);
        }
        vec_store_first(to, vec_zip_low(sum[0], sum[1]), MIN(count, LANES));
        if (count > LANES) vec_store_first(to + LANES, vec_zip_high(sum[0], sum[1]), count - LANES);
    }
}

KERNELS(GatherKernels, gather_kernels) = {blend, slopes};
