#include "sample/sampler_table.h"
#include "sample/sampler_taps.h"

#define RARE NOINLINE __attribute__((cold)) /* compiled for size */

enum { AHEAD = 512 }; /* how many elements on the grid is prefetched */

/* Does place's work one lane at a time. Each lane counts its pixels from anchor[i], which is near
 * its point, so the numbers that matter are small and exact. */
RARE void place_huge(Place *p, AxisBounds *bounds, idx anchor[LANES], const vec *c,
                     const GridAxis *axis, int reflects)
{
    for (int i = 0, flipped; i < LANES; i++) {
        const double pixel = pixel_at((*c)[i], &flipped, axis, reflects), cell = floor(pixel);
        anchor[i] = cell > axis->first ? MIN((idx)cell, axis->last) : axis->first;
        p->cell[i] = cell - anchor[i], p->fraction[i] = pixel - cell, p->flipped[i] = -flipped;
        bounds->zero[i] = -anchor[i], bounds->end[i] = axis->size - 1 - anchor[i];
        bounds->first[i] = axis->first - anchor[i], bounds->last[i] = axis->last - anchor[i];
    }
}

/* The pixels that an image thinner than its windows lacks have no weight. */
RARE void drop_missing(WindowBundle *bundle, const Indexing *how)
{
    for (int a = 0; a < how->axes; a++)
        for (idx t = how->axis[a].size; t < how->taps; t++) {
            vec *factor = bundle->factor + a * how->taps + t;
            factor[FACTOR_WEIGHT] = factor[FACTOR_SLOPE] = (vec){0};
            bundle->moved = ALL_LANES;
        }
}

/* The fill has the weight that the image's pixels lack. Where that is none, even a NaN adds
 * nothing. */
NOINLINE void weigh_fill(WindowBundle *bundle, const ivec moved[3], const Indexing *how)
{
    const int axes = how->taps == 1 ? 1 : how->axes;
    const real fill = how->fill;
    vec inside[3] = {vec_splat(1), vec_splat(1), vec_splat(1)}, slope[3];
    for (int a = 0; a < axes; a++) {
        const vec *factor = bundle->factor + a * how->taps;
        const ivec cut = moved[a] | -(ireal)(how->axis[a].size < how->taps || how->taps == 1);
        vec weights = {0}, slopes = {0};
        for (int t = 0; t < how->taps; t++) {
            weights += factor[FACTOR_WEIGHT + t];
            if (how->slopes) slopes += factor[FACTOR_SLOPE + t];
        }
        inside[a] = vec_select(cut, weights, inside[a]), slope[a] = masked(cut, slopes);
    }
    const vec outside = 1 - inside[0] * inside[1] * inside[2];
    bundle->factor[FACTOR_FILL] = masked(outside != 0, outside * fill);
    for (int a = 0; a < axes && how->slopes; a++) {
        const vec rate = slope[a] * inside[(a + 1) % 3] * inside[(a + 2) % 3];
        bundle->factor[FACTOR_FILL_SLOPE + a] = masked(rate != 0, rate * -fill);
    }
}

RARE int defer_points(WindowBundle *bundle, idx limit)
{
    for (int i = 0; i < LANES; i++)
        if (bundle->at[i] > limit) {
            bundle->deferred |= 1u << i;
            bundle->deferred_at[i] = bundle->at[i];
            bundle->at[i] = 0;
        }
    return bundle->deferred ? SOME_DEFERRED : 0;
}

/* Indexes axis a of a bundle, and returns a mask of the windows that it moved. */
INLINE ivec index_axis(WindowBundle *bundle, ivec *offset, vec c, const LaneAxis *axis,
                       const Indexing *how, const int a, const int taps, const int huge)
{
    const SamplerPadding padding = how->padding;
    const int slopes = how->slopes;
    AxisBounds bounds = {{0}, vec_splat(axis->end), vec_splat(axis->first), vec_splat(axis->last)};
    Place p;
    AxisWindow w; /* Clearing it can cost as much as filling it. */
    idx anchor[LANES];
    ivec stopped = {0}, odd = {0};
    if (huge) {
        place_huge(&p, &bounds, anchor, &c, &how->axis[a], padding == OUTSIDE_REFLECTION);
        for (int i = 0; i < LANES; i++) odd[i] = anchor[i] & 1;
    } else {
        p = place(c, axis, padding == OUTSIDE_REFLECTION);
    }
    /* A cubic window pads its taps one by one, and they all read the border a pixel further out. */
    const real margin = taps == 4;
    if (padding != OUTSIDE_ZEROS) stopped = stop_at(&p, bounds.zero - margin, bounds.end + margin);

    vec *factor = bundle->factor;
    if (taps == 1) {
        nearest_window(&w, p, &bounds, odd);
        factor[FACTOR_WEIGHT] = a ? factor[FACTOR_WEIGHT] * w.weight[0] : w.weight[0];
    } else {
        if (taps == 2) linear_window(&w, p, &bounds, slopes);
        else cubic_window(&w, p, &bounds, how);
        for (int t = 0; t < taps; t++) factor[FACTOR_WEIGHT + a * taps + t] = w.weight[t];
        if (slopes) {
            const vec pace = vec_select(p.flipped, -axis->scales, axis->scales);
            for (int t = 0; t < taps; t++) factor[FACTOR_SLOPE + a * taps + t] = w.slope[t];
            factor[FACTOR_FILL_SLOPE + a] = (vec){0};
            factor[FACTOR_PACE + a] = masked(~stopped, pace);
        }
    }

    if (huge) {
        for (int i = 0; i < LANES; i++)
            bundle->at[i] += (anchor[i] + (idx)w.start[i] - how->axis[a].first) * how->axis[a].step;
    } else {
        const uvec pixels = (uvec)(w.start + (ROUNDER - axis->first)) - (uvec)vec_splat(ROUNDER);
        *offset += (ivec)axis_offset(pixels, axis);
    }
    return w.moved;
}

INLINE int is_thin(const Indexing *how)
{
    int thin = 0;
    for (int a = 0; a < how->axes; a++) thin |= how->axis[a].size < how->taps;
    return thin && !how->overhangs;
}

/* Up to RUN_BUNDLES bundles of points, and what is known about them. */
typedef struct {
    WindowBundle *table;
    const real *grid;
    idx count;
    LaneAxis axis[3];
    uint64_t listed; /* a bit for each bundle that is still to be indexed */
    int found;       /* SOME_ flags */
} IndexRun;

INLINE int flags_of(unsigned moved)
{
    return (moved ? SOME_MOVED : 0) | (moved != ALL_LANES ? SOME_UNMOVED : 0);
}

/* Indexes the listed bundles. The copy for huge images serves every window, slowly. */
INLINE void index_listed(IndexRun *restrict run, const Indexing *restrict how, const int axes,
                         const int taps, const int huge)
{
    const int thin = is_thin(how), fills = how->fill != 0;
    const ireal limit = MIN(how->limit, INT32_MAX);
    real last[3 * LANES + 1];
    for (uint64_t listed = run->listed; listed; listed &= listed - 1) {
        const idx b = __builtin_ctzll(listed), left = run->count - b * LANES;
        WindowBundle *const bundle = run->table + b;
        const real *grid = run->grid + b * LANES * axes;
        vec c[3];
        ivec offset = {0}, moved[3];
        moved[0] = moved[1] = moved[2] = offset;
        __builtin_prefetch(grid + AHEAD);
        if (__builtin_expect(left < LANES + (axes == 3), 0))
            grid = padded_points(last, grid, left, axes);
        load_points(c, grid, axes);
        if (huge) memset(bundle->at, 0, sizeof bundle->at);
        if (__builtin_constant_p(axes) && axes == 2 && taps <= 2)
            UNROLLED for (int a = 0; a < axes; a++)
                moved[a] = index_axis(bundle, &offset, c[a], &run->axis[a], how, a, taps, huge);
        else
            _Pragma("GCC unroll 1") for (int a = 0; a < axes; a++)
                moved[a] = index_axis(bundle, &offset, c[a], &run->axis[a], how, a, taps, huge);
        if (!huge) store_indices(bundle->at, offset, LANES);
        bundle->factor[FACTOR_FILL] = (vec){0};
        bundle->moved = vec_bits(moved[0] | moved[1] | moved[2]), bundle->deferred = 0;
        if (thin) drop_missing(bundle, how);
        run->found |= flags_of(bundle->moved);
        if (fills && bundle->moved) weigh_fill(bundle, (ivec[]){moved[0], moved[1], moved[2]}, how);
        if (huge || vec_any(offset > limit)) run->found |= defer_points(bundle, how->limit);
    }
}

/* Indexes whole bundles of linear windows as if none had to be moved, which is most of them and
 * takes half the time. Only those that need a second look stay listed. */
INLINE void index_inner(IndexRun *restrict run, const Indexing *restrict how, const int axes)
{
    const idx bundles = MIN((run->count - (axes == 3)) / LANES, RUN_BUNDLES);
    const int slopes = how->slopes, all_slopes = how->all_slopes;
    WindowBundle *bundle = run->table;
    const real *grid = run->grid;
    uint64_t done = 0;
    unsigned all_moved = ALL_LANES;
    uvec origin = {0};
    UNROLLED for (int a = 0; a < axes; a++) origin += (uvec)run->axis[a].inner_offset;
    uint64_t bit = 1;
    for (idx b = 0; b < bundles; b++, bit += bit, bundle++, grid += axes * LANES) {
        vec c[3], *const factor = bundle->factor;
        uvec offset = origin, cell;
        ivec margin = {0};
        __builtin_prefetch(grid + AHEAD);
        if (axes == 3) __builtin_prefetch(grid + AHEAD + LANES * 3 / 2);
        load_points(c, grid, axes);
        UNROLLED for (int a = 0; a < axes; a++) {
            const vec fraction = place_inner(&cell, &margin, c[a], &run->axis[a]);
            offset += axis_offset(cell, &run->axis[a]);
            factor[FACTOR_WEIGHT + 2 * a] = 1 - fraction;
            factor[FACTOR_WEIGHT + 2 * a + 1] = fraction;
        }
        store_indices(bundle->at, (ivec)offset, LANES);
        factor[FACTOR_FILL] = (vec){0};
        const unsigned moved = vec_bits(margin < 0);
        bundle->moved = moved, bundle->deferred = 0;
        all_moved &= moved;
        done |= bit & -(uint64_t)!moved;
        if (!slopes) continue;
        UNROLLED for (int a = 0; a < axes; a++) factor[FACTOR_PACE + a] = run->axis[a].scales;
        if (!all_slopes) continue;
        UNROLLED for (int a = 0; a < axes; a++) {
            factor[FACTOR_SLOPE + 2 * a] = vec_splat(-1);
            factor[FACTOR_SLOPE + 2 * a + 1] = vec_splat(1);
            factor[FACTOR_FILL_SLOPE + a] = (vec){0};
        }
    }
    /* Where windows may overhang and nothing is padded, all that matter are inner ones. */
    if (how->overhangs && how->padding == OUTSIDE_ZEROS && bundles)
        done = UINT64_MAX >> (RUN_BUNDLES - bundles);
    run->listed &= ~done;
    run->found |= flags_of(all_moved) & SOME_UNMOVED;
}

/* index_inner for the nearest pixel. */
INLINE void index_inner_nearest(IndexRun *restrict run, const int axes)
{
    const idx bundles = MIN((run->count - (axes == 3)) / LANES, RUN_BUNDLES);
    WindowBundle *bundle = run->table;
    const real *grid = run->grid;
    uint64_t done = 0, bit = 1;
    for (idx b = 0; b < bundles; b++, bit += bit, bundle++, grid += axes * LANES) {
        vec c[3];
        uvec offset = {0};
        ivec margin = {0};
        __builtin_prefetch(grid + AHEAD);
        load_points(c, grid, axes);
        UNROLLED for (int a = 0; a < axes; a++)
            offset += axis_offset(place_nearest(&margin, c[a], &run->axis[a]), &run->axis[a]);
        store_indices(bundle->at, (ivec)offset, LANES);
        bundle->factor[FACTOR_FILL] = (vec){0}, bundle->factor[FACTOR_WEIGHT] = vec_splat(1);
        bundle->moved = bundle->deferred = 0;
        done |= bit & -(uint64_t)!vec_any(margin < 0);
    }
    run->listed &= ~done;
    run->found |= done ? SOME_UNMOVED : 0;
}

#define INDEXER(name, axes, taps, huge)                                                    \
    NOINLINE void name(IndexRun *restrict run, const Indexing *restrict how)              \
    {                                                                                      \
        index_listed(run, how, axes, taps, huge);                                          \
    }
INDEXER(index_bilinear, 2, 2, 0)
INDEXER(index_linear, how->axes, 2, 0)
INDEXER(index_bicubic, 2, 4, 0)
INDEXER(index_nearest, how->axes, 1, 0)
__attribute__((cold)) INDEXER(index_huge, how->axes, how->taps, 1)

static int index_points(void *table, const real *grid, idx count, const Indexing *how)
{
    /* Long vectors often meet an image's edge, which repays a copy of the code for two axes. */
    const int is_common = LANES >= 8 && QUAD == 4 && how->axes == 2;
    IndexRun run;
    run.table = table, run.grid = grid, run.count = count, run.found = 0;
    for (int a = 0; a < how->axes; a++) set_lane_axis(&run.axis[a], how, a);
    for (; run.count > 0; run.count -= RUN_BUNDLES * LANES) {
        const idx bundles = MIN((run.count + LANES - 1) / LANES, RUN_BUNDLES);
        run.listed = UINT64_MAX >> (RUN_BUNDLES - bundles);
        if (how->taps == 2 && !how->huge) {
            if (how->axes == 3) index_inner(&run, how, 3);
            else index_inner(&run, how, 2);
        } else if (how->taps == 1 && !how->huge) {
            if (how->axes == 3) index_inner_nearest(&run, 3);
            else index_inner_nearest(&run, 2);
        }
        if (run.listed)
            (how->huge        ? index_huge
             : how->taps == 1 ? index_nearest
             : how->taps == 4 ? index_bicubic
             : is_common      ? index_bilinear
                              : index_linear)(&run, how);
        run.table += RUN_BUNDLES, run.grid += RUN_BUNDLES * LANES * how->axes;
    }
    return run.found;
}

static idx next_moved(PointWindow *window, const void *table, idx i, idx count, const Indexing *how)
{
    for (; i < count; i++) {
        const WindowBundle *bundle = (const WindowBundle *)table + i / LANES;
        const int lane = i % LANES;
        if (!((bundle->moved | bundle->deferred) >> lane & 1)) continue;
        window->deferred = bundle->deferred >> lane & 1;
        window->at = window->deferred ? bundle->deferred_at[lane] : bundle->at[lane];
        for (int f = 0; f < (how->slopes ? FACTORS : FACTOR_SLOPE); f++)
            window->factor[f] = bundle->factor[f][lane];
        return i;
    }
    return count;
}

static PixelRange pixel_range(const real *grid, idx count, const Indexing *how)
{
    const int axes = how->axes, reflects = how->padding == OUTSIDE_REFLECTION;
    const GridAxis *axis = &how->axis[axes - 1];
    if (how->huge && reflects) return (PixelRange){0, axis->size};
    vec low = vec_splat(INFINITY), high = -low, c[3];
    real last[3 * LANES + 1], lowest = INFINITY, highest = -INFINITY;
    LaneAxis lanes;
    ivec flipped;
    if (reflects) set_lane_axis(&lanes, how, axes - 1);
    for (; count > 0; count -= LANES, grid += axes * LANES) {
        if (count < LANES + (axes == 3)) grid = padded_points(last, grid, count, axes);
        load_points(c, grid, axes);
        vec along = axes == 2 ? c[1] : c[2];
        if (reflects) along = reflect(along, &flipped, &lanes);
        low = vec_min(along, low), high = vec_max(along, high);
    }
    UNROLLED for (int i = 0; i < LANES; i++)
        lowest = MIN(low[i], lowest), highest = MAX(high[i], highest);
    int unused;
    return (PixelRange){pixel_at(lowest, &unused, axis, 0), pixel_at(highest, &unused, axis, 0)};
}

KERNELS(IndexKernels, index_kernels) = {index_points, next_moved, pixel_range};
