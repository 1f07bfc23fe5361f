#include "sample/cells.h"
#include "sample/sampler_planar.h"

enum { AHEAD = 512 }; /* how many elements on the grid is prefetched */

/* Pixel numbers along an axis: the image's ends, and the range in which a window may start. */
typedef struct {
    vec zero, end, first, last;
} AxisBounds;

/* The windows of a vector of points along one axis. */
typedef struct {
    vec start;
    ivec moved;
    vec weight[4], slope[4];
} AxisWindow;

/* Stops the points at the given pixels, and returns a mask of those that lie on or past them. */
INLINE ivec stop_at(Place *p, vec low, vec high)
{
    const ivec before = (p->cell < low) | ((p->cell == low) & (p->fraction <= 0));
    const ivec stopped = before | (p->cell >= high);
    p->cell = clipped(p->cell, low, high);
    p->fraction = masked(~stopped, p->fraction);
    return stopped;
}

/* Halfway between two pixels the even one is taken. `odd` is set where pixel 0 is really odd. */
INLINE void nearest_window(AxisWindow *w, Place p, const AxisBounds *bounds, ivec odd)
{
    const ivec is_odd = (((ivec)(p.cell + ROUNDER) ^ odd) & 1) != 0;
    const ivec up = (p.fraction > (real)0.5) | ((p.fraction == (real)0.5) & is_odd);
    const vec pixel = p.cell + masked(up, vec_splat(1));
    w->start = confined(pixel, bounds->first, bounds->last);
    w->moved = w->start != pixel;
    w->weight[0] = masked(~w->moved, vec_splat(1)) + p.fraction * 0;
}

/* On a pixel, the slope is that of the cell which starts there. */
INLINE void linear_window(AxisWindow *w, Place p, const AxisBounds *bounds, const int slopes)
{
    w->start = confined(p.cell, bounds->first, bounds->last);
    const vec beyond = p.cell - w->start, way = beyond + p.fraction, one = vec_splat(1);
    w->moved = beyond != 0;
    w->weight[0] = vec_max((vec){0}, 1 - vec_abs(way));
    w->weight[1] = vec_max((vec){0}, vec_min(2 - way, way));
    if (!slopes) return;
    w->slope[0] = masked(beyond == -1, one) - masked(~w->moved, one);
    w->slope[1] = masked(~w->moved, one) - masked(beyond == 1, one);
}

/* Pads each of the four taps from `first` on, and gives its factors to the pixel that it reads. */
NOINLINE void fold_taps(AxisWindow *w, const vec *first, const AxisBounds *bounds,
                        const Indexing *how)
{
    const AxisWindow was = *w;
    const real gap = !how->align_corners;
    UNROLLED for (int j = 0; j < 4; j++) w->weight[j] = w->slope[j] = was.weight[0] * 0;
    for (int t = 0; t < 4; t++) {
        vec pixel = *first + (real)t;
        if (how->padding == OUTSIDE_REFLECTION) {
            pixel = vec_select(pixel > bounds->end, 2 * bounds->end + gap - pixel, pixel);
            pixel = vec_select(pixel < bounds->zero, 2 * bounds->zero - gap - pixel, pixel);
        }
        if (how->padding != OUTSIDE_ZEROS) pixel = clipped(pixel, bounds->zero, bounds->end);
        UNROLLED for (int j = 0; j < 4; j++) {
            const ivec here = pixel - was.start == (real)j;
            w->weight[j] += masked(here, was.weight[t]);
            w->slope[j] += masked(here, was.slope[t]);
        }
    }
}

/* The kernel of Keys, "Cubic convolution interpolation for digital image processing", 1981, with
 * a = -0.75 as in PyTorch and OpenCV. */
INLINE void cubic_window(AxisWindow *w, Place p, const AxisBounds *bounds, const Indexing *how)
{
    const real a = -0.75;
    const vec first = p.cell - 1, way[2] = {p.fraction, 1 - p.fraction};
    w->start = confined(first, bounds->first, bounds->last);
    w->moved = w->start != first;
    UNROLLED for (int side = 0; side < 2; side++) {
        const vec near = way[side], far = way[1 - side];
        const real sign = side ? -1 : 1;
        w->weight[3 * side] = a * near * far * far;
        w->weight[1 + side] = ((a + 2) * near - (a + 3)) * near * near + 1;
        w->slope[3 * side] = sign * a * far * (far - 2 * near);
        w->slope[1 + side] = (sign * 3 * (a + 2) * near - sign * 2 * (a + 3)) * near;
    }
    if (vec_any(w->moved | (first < bounds->zero) | (first + 3 > bounds->end)))
        fold_taps(w, &first, bounds, how);
}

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
            bundle->moved = (1u << LANES) - 1;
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

/* Widens a vector of offsets, which are not negative. */
INLINE void store_offsets(idx *at, ivec offset)
{
    if (sizeof(ireal) == sizeof(idx) || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__) {
        UNROLLED for (int i = 0; i < LANES; i++) at[i] = offset[i];
        return;
    }
    const vec low = vec_zip_low((vec)offset, (vec){0}), high = vec_zip_high((vec)offset, (vec){0});
    memcpy(at, &low, sizeof low);
    memcpy(at + LANES / 2, &high, sizeof high);
}

/* Offsets fit the low half of a 64-bit lane, which every instruction set can multiply. */
typedef uint32_t wrapping __attribute__((vector_size(THNN_VECTOR_BYTES)));

INLINE uvec axis_offset(uvec pixels, const LaneAxis *axis)
{
    return (uvec)((wrapping)pixels * (wrapping)axis->steps);
}

/* Indexes axis a of a bundle, and returns a mask of the windows that it moved. */
INLINE ivec index_axis(WindowBundle *bundle, ivec *offset, vec c, const LaneAxis *axis,
                       const Indexing *how, const int a, const int taps, const int huge)
{
    const SamplerPadding padding = how->padding;
    const int slopes = how->slopes;
    AxisBounds bounds = {{0}, vec_splat(axis->end), vec_splat(axis->first), vec_splat(axis->last)};
    Place p;
    AxisWindow w = {0};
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

/* Copies the last n <= LANES points, and repeats the first of them in the other lanes. */
NOINLINE const real *padded_points(real to[3 * LANES + 1], const real *grid, idx n, int axes)
{
    memcpy(to, grid, n * axes * sizeof(real));
    for (idx i = n * axes; i <= LANES * axes; i++) to[i] = to[i - n * axes];
    return to;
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
    return (moved ? SOME_MOVED : 0) | (moved != (1u << LANES) - 1 ? SOME_UNMOVED : 0);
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
        ivec offset = {0}, moved[3] = {{0}};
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
        if (!huge) store_offsets(bundle->at, offset);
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
    unsigned all_moved = (1u << LANES) - 1;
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
        store_offsets(bundle->at, (ivec)offset);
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
        store_offsets(bundle->at, (ivec)offset);
        bundle->factor[FACTOR_FILL] = (vec){0}, bundle->factor[FACTOR_WEIGHT] = vec_splat(1);
        bundle->moved = bundle->deferred = 0;
        done |= bit & -(uint64_t)!vec_any(margin < 0);
    }
    run->listed &= ~done;
    run->found |= done ? SOME_UNMOVED : 0;
}

/* Gathers from a planar image at the bundles whose windows are all inner ones, and lists the
 * others. The indexing runs LAG bundles ahead. */
INLINE void gather_inner(IndexRun *restrict run, const PlanarPass *pass, real *grad_grid,
                         const idx planes, const int task, const int taps)
{
    enum { LAG = 3 };
    const LaneAxis *const axis = run->axis;
    const idx bundles = run->count / LANES;
    PlanarPass inner = *pass;
    struct { uvec at; vec x, y; } placed[RUN_BUNDLES];
    inner.image += axis[0].inner_offset[0] + axis[1].inner_offset[0];
    run->listed = 0;
    for (idx b = -LAG; b < bundles; b++) {
        if (__builtin_expect(b + LAG < bundles, 1)) {
            const real *grid = run->grid + 2 * (b + LAG) * LANES;
            vec c[3];
            uvec column, row;
            ivec margin = {0};
            __builtin_prefetch(grid + AHEAD);
            load_points(c, grid, 2);
            if (taps == 1) {
                column = place_nearest(&margin, c[0], &axis[0]);
                row = place_nearest(&margin, c[1], &axis[1]);
            } else {
                placed[b + LAG].x = place_inner(&column, &margin, c[0], &axis[0]);
                placed[b + LAG].y = place_inner(&row, &margin, c[1], &axis[1]);
            }
            placed[b + LAG].at = column + axis_offset(row, &axis[1]);
            run->table[b + LAG].moved = vec_bits(margin < 0), run->table[b + LAG].deferred = 0;
        }
        if (__builtin_expect(b < 0, 0)) continue;
        if (__builtin_expect(run->table[b].moved, 0)) {
            run->listed |= (uint64_t)1 << b;
            continue;
        }
        const vec x = taps == 1 ? (vec){0} : placed[b].x, y = taps == 1 ? x : placed[b].y;
        const vec weight[4] = {1 - x, x, 1 - y, y};
        vec slope[3] = {{0}};
        idx at[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) at[i] = ((volatile ireal *)&placed[b].at)[i];
        sample_planes(slope, &inner, at, weight, (vec){0}, 0, b * LANES, planes, task, taps, taps);
        if (task != VALUES)
            store_pairs(grad_grid + 2 * b * LANES, slope[0] * axis[0].scales,
                        slope[1] * axis[1].scales);
    }
}

#define INDEXER(name, axes, taps, huge)                                                    \
    NOINLINE void name(IndexRun *restrict run, const Indexing *restrict how)              \
    {                                                                                      \
        index_listed(run, how, axes, taps, huge);                                          \
    }
INDEXER(index_bilinear, 2, 2, 0)
INDEXER(index_trilinear, 3, 2, 0)
INDEXER(index_bicubic, 2, 4, 0)
INDEXER(index_nearest, how->axes, 1, 0)
__attribute__((cold)) INDEXER(index_huge, how->axes, how->taps, 1)

INLINE void start_run(IndexRun *run, void *table, const real *grid, idx count, const Indexing *how)
{
    run->table = table, run->grid = grid, run->count = count, run->found = 0;
    for (int a = 0; a < how->axes; a++) set_lane_axis(&run->axis[a], how, a);
}

static int index_points(void *table, const real *grid, idx count, const Indexing *how)
{
    IndexRun run;
    start_run(&run, table, grid, count, how);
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
             : how->axes == 3 ? index_trilinear
                              : index_bilinear)(&run, how);
        run.table += RUN_BUNDLES, run.grid += RUN_BUNDLES * LANES * how->axes;
    }
    return run.found;
}

static int index_and_gather(real *values, idx points, real *grad_grid, const Gather *gather,
                            const WindowSum *sum, const real *grid, const Indexing *how)
{
    const PlanarPass pass = planar_pass(values, points, gather, sum, 2, 2);
    const idx planes = gather->planes;
    vec check = {0};
    IndexRun run;
    start_run(&run, (void *)gather->table, grid, gather->count, how);
    if (how->taps == 1) gather_inner(&run, &pass, 0, planes, VALUES, 1);
    else if (grad_grid) gather_inner(&run, &pass, grad_grid, planes, UNMOVED_SLOPES, 2);
    else if (planes == 1) gather_inner(&run, &pass, 0, 1, VALUES, 2);
    else gather_inner(&run, &pass, 0, planes, VALUES, 2);
    if (run.listed) (how->taps == 1 ? index_nearest : index_bilinear)(&run, how);
    for (uint64_t listed = run.listed; listed; listed &= listed - 1) {
        const idx b = __builtin_ctzll(listed);
        const WindowBundle *bundle = run.table + b;
        const vec *pace = bundle->factor + FACTOR_PACE;
        vec slope[3] = {{0}};
        if (!grad_grid) {
            check += how->taps == 1
                         ? planar_bundle(slope, &pass, bundle, b * LANES, planes, VALUES, 1, 1)
                         : planar_bundle(slope, &pass, bundle, b * LANES, planes, VALUES, 2, 2);
            continue;
        }
        planar_bundle(slope, &pass, bundle, b * LANES, planes, SLOPES, 2, 2);
        watch(&check, slope[0]), watch(&check, slope[1]);
        store_pairs(grad_grid + 2 * b * LANES, slope[0] * pace[0], slope[1] * pace[1]);
    }
    return run.found | (stayed_finite(check) ? 0 : SOME_NOT_FINITE);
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

KERNELS(IndexKernels, index_kernels) = {index_points, index_and_gather, next_moved, pixel_range};
