#include "sample/sampler_gather.h"
#include "sample/cells.h"
#include "simd/partial.h"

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
 * branches out of the later passes. */
typedef struct {
    Group group[GROUPS];
    Edge edge[GROUPS];
    idx awkward_at[GROUPS][LANES];
    uint16_t list[KINDS][GROUPS];
    idx listed[KINDS];
    Box box; /* the cells that lie within the image */
    idx count;
    idx across, down; /* from a square's first pixel to its neighbours */
} Plan;

/* `beyond` is how many cells the points lie past their squares. */
INLINE vec mirror(ivec keep[2], ivec *mirrored, vec fraction, ivec beyond, int has_neighbour)
{
    const ivec same = beyond == 0;
    keep[0] = same | (beyond == -1);
    keep[1] = (same | (beyond == 1)) & -(ireal)has_neighbour;
    *mirrored = ~same;
    return vec_select(same, fraction, 1 - fraction);
}

INLINE void plan_edge(Plan *plan, idx g, ivec beyond_x, ivec beyond_y)
{
    Group *group = &plan->group[g];
    Edge *edge = &plan->edge[g];
    ivec keep_x[2], keep_y[2];
    group->x = mirror(keep_x, &edge->mirrored[0], group->x, beyond_x, plan->across != 0);
    group->y = mirror(keep_y, &edge->mirrored[1], group->y, beyond_y, plan->down != 0);
    UNROLLED for (int i = 0; i < 4; i++) edge->keep[i / 2][i % 2] = keep_y[i / 2] & keep_x[i % 2];
}

INLINE ivec clamp(ivec cell, ivec last)
{
    return (cell & (cell > 0)) + ((last - cell) & (cell > last));
}

NOINLINE void plan_huge(Plan *plan, const real *grid)
{
    for (idx g = 0; g * LANES < plan->count; g++) {
        Places x, y;
        locate_huge(&x, &y, plan->awkward_at[g], grid + 2 * g * LANES,
                    MIN(LANES, plan->count - g * LANES), &plan->box);
        plan->group[g] = (Group){.x = x.fraction, .y = y.fraction};
        plan_edge(plan, g, x.cell, y.cell);
        plan->list[AWKWARD][plan->listed[AWKWARD]++] = g;
    }
}

/* Plans a group as if it were INSIDE, and returns a bit for each point that belies it. */
INLINE unsigned plan_inside(Group *group, const real *grid, const Box *box)
{
    vec along_x, along_y;
    load_points(&along_x, &along_y, grid, LANES);
    const Places x = place_near(along_x, &box->x), y = place_near(along_y, &box->y);
    *group = (Group){number_of(x.cell, y.cell, box), x.fraction, y.fraction};
    return vec_bits(margin(x.cell, y.cell, box) < 0);
}

/* Set in the lanes whose cell is in the box or next to it. */
INLINE ivec touches_image(ivec column, ivec row, const Box *box)
{
    return (within(column, -1, box->x.lasts + 1) | within(row, -1, box->y.lasts + 1)) >= 0;
}

/* Plans the first `count` groups in the list of `kind`, and moves out those that are OUTSIDE. */
NOINLINE void plan_others(Plan *restrict plan, int kind, idx count, const real *grid)
{
    const Box *const box = &plan->box;
    uint16_t *const list = plan->list[kind];
    idx edges = 0;
    for (idx k = 0; k < count; k++) {
        const idx g = list[k];
        Places x, y;
        locate(&x, &y, grid + 2 * g * LANES, MIN(LANES, plan->count - g * LANES), box);
        if (!vec_any(touches_image(x.cell, y.cell, box))) {
            plan->group[g].x = x.fraction, plan->group[g].y = y.fraction;
            plan->list[OUTSIDE][k - edges] = g;
            continue;
        }
        const ivec column = clamp(x.cell, box->x.lasts), row = clamp(y.cell, box->y.lasts);
        plan->group[g] = (Group){number_of(column, row, box), x.fraction, y.fraction};
        if (kind == AWKWARD)
            UNROLLED for (int i = 0; i < LANES; i++) plan->awkward_at[g][i] = row[i];
        list[edges++] = g;
        plan_edge(plan, g, x.cell - column, y.cell - row);
    }
    plan->listed[kind] = edges;
    plan->listed[OUTSIDE] = count - edges;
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
    const real *input;
    const real *grid; /* NULL once the plan is made */
    real *output; /* or the grid's gradient */
    const real *grad_output;
    vec (*slope)[2]; /* each group's sums for the grid's gradient, which the first pass starts */
    idx planes, area, points, down;
    idx lead;
} Pass;

INLINE void sweep_group(const Pass *pass, const Plan *plan, idx g, const int backward,
                        const int kind, const idx planes)
{
    const idx count = kind == INSIDE ? LANES : MIN(LANES, plan->count - g * LANES);
    const Group *group = &plan->group[g];
    const vec x = group->x, y = group->y;
    const real *plane = pass->input, *const stop = plane + planes * pass->area;
    idx at[LANES], point = g * LANES;
    vec along_x = {0}, along_y = {0};
    /* Scalar loads, which `volatile` insists on, are faster than taking a vector apart. */
    UNROLLED for (int i = 0; i < LANES; i++)
        at[i] = kind == OUTSIDE   ? 0
                : kind == AWKWARD ? plan->awkward_at[g][i]
                                  : ((const volatile ireal *)&group->at)[i];
    if (backward) {
        if (!pass->grid) along_x = pass->slope[g][0], along_y = pass->slope[g][1];
        __builtin_prefetch(pass->output + 2 * point);
    }
    do {
        vec p[2][2];
        if (kind != OUTSIDE) __builtin_prefetch(plane + pass->lead + at[0], 0, 2);
        __builtin_prefetch((backward ? pass->grad_output : pass->output) + point + TILE_POINTS / 4);
        load_squares(p, plane, at, plan->across, pass->down, &plan->edge[g], kind);
        if (backward) {
            /* Differences come first: a smooth image's pixels are much larger than they are. */
            const vec weight = load_up_to(pass->grad_output + point, count);
            along_x = vec_fma(mix(p[0][1] - p[0][0], p[1][1] - p[1][0], y), weight, along_x);
            along_y = vec_fma(mix(p[1][0] - p[0][0], p[1][1] - p[0][1], x), weight, along_y);
        } else {
            const vec nothing = (x + y) * 0 + 0; /* but NaN for a NaN coordinate */
            const vec value = mix(mix(p[0][0], p[0][1], x), mix(p[1][0], p[1][1], x), y);
            store_up_to(pass->output + point, kind == OUTSIDE ? nothing : value, count);
        }
        plane += pass->area;
        point += pass->points;
    } while (planes > 1 && plane != stop);
    if (backward) pass->slope[g][0] = along_x, pass->slope[g][1] = along_y;
}

INLINE void sweep_kind(const Pass *pass, const Plan *plan, const int backward, const int kind,
                       const idx planes)
{
    const uint16_t *next = plan->list[kind], *const end = next + plan->listed[kind];
    for (; next < end; next++) sweep_group(pass, plan, *next, backward, kind, planes);
}

/* Makes the plan, and sweeps its INSIDE groups on the way. Placing points keeps the arithmetic
 * units busy and sweeping them the load units, so the two overlap if one runs a little ahead. */
INLINE void plan_and_sweep(const Pass *pass, Plan *restrict plan, const int backward,
                           const idx planes)
{
    enum { LAG = 3 };
    const real *const grid = pass->grid;
    const Box box = plan->box;
    const int kind = plan->across ? ON_EDGE : AWKWARD;
    const idx whole = plan->across && pass->down ? plan->count / LANES : 0;
    uint16_t *inside = plan->list[INSIDE], *other = plan->list[kind];
    unsigned sticks_out[GROUPS];
    if (box.huge) {
        plan_huge(plan, grid);
        return;
    }
    for (idx g = -LAG; g < whole; g++) {
        if (__builtin_expect(g + LAG < whole, 1)) {
            const real *points = grid + 2 * (g + LAG) * LANES;
            __builtin_prefetch(points + TILE_POINTS / 2);
            sticks_out[g + LAG] = plan_inside(&plan->group[g + LAG], points, &box);
        }
        if (__builtin_expect(g < 0, 0)) continue;
        if (__builtin_expect(sticks_out[g], 0)) {
            *other++ = g;
        } else {
            if (planes > 1) *inside++ = g; /* A lone plane has no second pass. */
            sweep_group(pass, plan, g, backward, INSIDE, planes);
        }
    }
    for (idx g = whole; g * LANES < plan->count; g++) *other++ = g;
    plan->listed[INSIDE] = inside - plan->list[INSIDE];
    plan_others(plan, kind, other - plan->list[kind], grid);
}

INLINE void sweep_planes(const Pass pass, Plan *plan, const int backward, const idx planes)
{
    if (pass.grid)
        plan_and_sweep(&pass, plan, backward, planes);
    else
        sweep_kind(&pass, plan, backward, INSIDE, planes);
    sweep_kind(&pass, plan, backward, ON_EDGE, planes);
    sweep_kind(&pass, plan, backward, OUTSIDE, planes);
}

INLINE void sweep(const Pass *pass, Plan *plan, const int backward)
{
    if (pass->planes == 1)
        sweep_planes(*pass, plan, backward, 1);
    else
        sweep_planes(*pass, plan, backward, pass->planes);
    sweep_kind(pass, plan, backward, AWKWARD, pass->planes);
}

NOINLINE void sweep_forward(const Pass *restrict pass, Plan *plan) { sweep(pass, plan, 0); }
NOINLINE void sweep_backward(const Pass *restrict pass, Plan *plan) { sweep(pass, plan, 1); }

/* Starts a plan, and returns the pass that completes it. */
INLINE Pass first_pass(Plan *plan, const real *input, const real *grid, const Sampling *sampling,
                       const Tile *tile)
{
    const idx height = sampling->height, width = sampling->width;
    set_box(&plan->box, sampling, 0, MAX(width - 2, 0), 0, MAX(height - 2, 0), width);
    memset(plan->listed, 0, sizeof plan->listed);
    plan->count = tile->count;
    plan->across = width > 1;
    plan->down = height > 1 ? width : 0;
    return (Pass){.input = input, .grid = grid, .area = height * width, .points = sampling->points,
                  .down = plan->down, .lead = tile->lead};
}

static void blend(real *output, const real *input, const real *grid, const Sampling *sampling,
                  const Tile *tile)
{
    Plan plan;
    Pass pass = first_pass(&plan, input, grid, sampling, tile);
    for (idx c = 0; c < tile->planes; c += TOGETHER, pass.grid = 0) {
        pass.input = input + c * pass.area;
        pass.output = output + c * pass.points;
        pass.planes = MIN(TOGETHER, tile->planes - c);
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

/* Turns the slopes of group g's n points from pixels into the grid's units. */
INLINE void store_slopes(real *grad_grid, const real *grid, const vec slope[2], idx g, const idx n,
                         const Box *box)
{
    vec x = box->x.scales, y = box->y.scales;
    if (box->padding != ZEROS) {
        load_points(&x, &y, grid + 2 * g * LANES, n);
        x = padded_pace(x, &box->x, box->padding), y = padded_pace(y, &box->y, box->padding);
    }
    store_points(grad_grid + 2 * g * LANES, slope[0] * x, slope[1] * y, n);
}

static void slopes(real *grad_grid, const real *input, const real *grid, const real *grad_output,
                   const Sampling *sampling, const Tile *tile)
{
    enum { RUN = 64 }; /* planes whose sum needs no compensation */
    const idx groups = (tile->count + LANES - 1) / LANES;
    const int carries = tile->planes > RUN;
    Plan plan;
    vec slope[GROUPS][2], total[GROUPS][2], (*const sum)[2] = carries ? total : slope;
    Pass pass = first_pass(&plan, input, grid, sampling, tile);
    pass.output = grad_grid, pass.slope = slope;
    if (carries) memset(total, 0, groups * sizeof total[0]);
    for (idx start = 0; start < tile->planes; start += RUN) {
        const idx stop = MIN(start + RUN, tile->planes);
        for (idx c = start; c < stop; c += TOGETHER, pass.grid = 0) {
            pass.input = input + c * pass.area;
            pass.grad_output = grad_output + c * pass.points;
            pass.planes = MIN(TOGETHER, stop - c);
            sweep_backward(&pass, &plan);
        }
        for (idx i = 0; carries && i < 2 * groups; i++)
            carry(&total[i / 2][i % 2], &slope[i / 2][i % 2]);
    }
    for (int kind = ON_EDGE; kind < KINDS; kind++)
        for (idx k = 0; k < plan.listed[kind]; k++) {
            const idx g = plan.list[kind][k];
            UNROLLED for (int a = 0; a < 2; a++)
                sum[g][a] = vec_select(plan.edge[g].mirrored[a], 0 - sum[g][a], sum[g][a]);
        }
    const idx whole = tile->count / LANES, rest = tile->count % LANES;
    for (idx g = 0; g < whole; g++) store_slopes(grad_grid, grid, sum[g], g, LANES, &plan.box);
    if (rest) store_slopes(grad_grid, grid, sum[whole], whole, rest, &plan.box);
}

KERNELS(GatherKernels, gather_kernels) = {blend, slopes};
