#include "reorder/reorder.h"
#include "simd/partial.h"

/* from[0], from[step], ...: one vector, reading nothing past the last of them. */
INLINE vec load_every(const real *from, const idx step)
{
#define PICK_SECOND(i) (PICK_QUAD_EVEN(i) + ((i) % QUAD >= QUAD / 2))
#define LOAD_STRIDED(i) from[(i) * step]
    if (step == 1) return vec_load(from);
    if (step == 2)
        return SHUFFLE(vec_load_quads(from, 2 * QUAD), vec_load_quads(from + QUAD - 1, 2 * QUAD),
                       PICK_SECOND);
    return (vec){EACH_LANE(LOAD_STRIDED)};
}

/* For n >= LANES. The last vector overlaps the one before it. */
INLINE void copy_vectors(real *to, const real *from, const idx step, idx n)
{
    for (idx j = 0; j < n - LANES; j += LANES) vec_store(to + j, load_every(from + j * step, step));
    vec_store(to + n - LANES, load_every(from + (n - LANES) * step, step));
}

INLINE void copy_row(real *to, const real *from, idx n)
{
    if (n >= LANES)
        copy_vectors(to, from, 1, n);
    else
        vec_store_first(to, vec_load_first(from, n), n);
}

/* Rows with a vector or more inside the image. A margin that is narrower than a vector is
 * cleared with a whole one, before the inside overwrites the rest. */
INLINE void gather_wide(const idx step, real *block, idx block_step, idx pitch, const real *image,
                        idx image_step, idx count, const View view)
{
    const idx left = view.x_begin, inside = view.x_end - left, right = view.columns - view.x_end;
    for (idx i = 0; i < count; i++) {
        real *to = block + i * block_step + view.y_begin * pitch;
        const real *from = image + i * image_step + view.first;
        /* An image's rows are too few for the CPU to see a stream in them. */
        const idx ahead = MIN(4, count - 1 - i) * image_step;
        if (view.columns == LANES && inside == LANES) {
            for (idx y = view.y_begin; y < view.y_end; y++, to += pitch, from += view.row_step) {
                __builtin_prefetch(from + ahead);
                vec_store(to, load_every(from, step));
            }
            continue;
        }
        for (idx y = view.y_begin; y < view.y_end; y++, to += pitch, from += view.row_step) {
            __builtin_prefetch(from + ahead);
            if (left) zero_row(to, MAX(left, LANES));
            if (right) zero_row(to + view.columns - MAX(right, LANES), MAX(right, LANES));
            copy_vectors(to + left, from, step, inside);
        }
    }
}

/* Narrower rows, with the images in the inner loop. */
INLINE void gather_narrow(real *block, idx block_step, idx pitch, const real *image, idx image_step,
                          idx count, const View view)
{
    const idx inside = view.x_end - view.x_begin;
    for (idx y = view.y_begin; y < view.y_end; y++) {
        real *to = block + y * pitch;
        const real *from = image + view.first + (y - view.y_begin) * view.row_step;
        if (inside < view.columns)
            for (idx i = 0; i < count; i++) zero_row(to + i * block_step, view.columns);
        to += view.x_begin;
        if (view.x_step == 1 && inside > 2)
            for (idx i = 0; i < count; i++)
                copy_row(to + i * block_step, from + i * image_step, inside);
        else
            for (idx x = 0; x < inside; x++)
                for (idx i = 0; i < count; i++)
                    to[i * block_step + x] = from[i * image_step + x * view.x_step];
    }
}

static void zero_outer_rows(real *block, idx block_step, idx pitch, idx count, const View *view,
                            idx columns)
{
    for (idx y = 0; y < view->rows; y++) {
        if (y == view->y_begin && (y = view->y_end) == view->rows) break;
        for (idx i = 0; i < count; i++) zero_row(block + i * block_step + y * pitch, columns);
    }
}

static void gather(real *block, idx block_step, idx pitch, const real *image, idx image_step,
                   idx count, const View *given)
{
    const View view = *given;
    zero_outer_rows(block, block_step, pitch, count, given, view.columns);
    enum { RUN = 32 }; /* images, whose cache lines L1 holds from one narrow row to the next */
    if (view.x_end - view.x_begin < LANES)
        for (idx i = 0; i < count; i += RUN)
            gather_narrow(block + i * block_step, block_step, pitch, image + i * image_step,
                          image_step, MIN(RUN, count - i), view);
    else if (view.x_step == 1)
        gather_wide(1, block, block_step, pitch, image, image_step, count, view);
    else if (view.x_step == 2)
        gather_wide(2, block, block_step, pitch, image, image_step, count, view);
    else
        gather_wide(view.x_step, block, block_step, pitch, image, image_step, count, view);
}

static void scatter(const real *block, idx block_step, idx pitch, real *image, idx image_step,
                    idx count, const View *given, int add)
{
    const View view = *given;
    const idx n = view.x_end - view.x_begin, step = view.x_step;
    for (idx i = 0; i < count; i++)
        for (idx y = view.y_begin; y < view.y_end; y++) {
            const real *from = block + i * block_step + y * pitch + view.x_begin;
            real *to = image + i * image_step + view.first + (y - view.y_begin) * view.row_step;
            idx j = 0;
            if (add) {
                for (; step == 1 && j + LANES <= n; j += LANES)
                    vec_store(to + j, vec_load(to + j) + vec_load(from + j));
                if (step == 1 && n - j > 1) {
                    const vec sum = vec_load_first(to + j, n - j) + vec_load_first(from + j, n - j);
                    vec_store_first(to + j, sum, n - j);
                } else {
                    for (; j < n; j++) to[j * step] += from[j];
                }
            } else if (step == 1) {
                copy_row(to, from, n);
            } else {
                for (; j + 4 <= n; j += 4)
                    UNROLLED for (int u = 0; u < 4; u++) to[(j + u) * step] = from[j + u];
                for (; j < n; j++) to[j * step] = from[j];
            }
        }
}

INLINE void move_pair(const int loading, real *even, real *odd, real *pixels)
{
    if (loading) {
        const vec a = vec_load_quads(pixels, 2 * QUAD), b = vec_load_quads(pixels + QUAD, 2 * QUAD);
        vec_store(even, SHUFFLE(a, b, PICK_QUAD_EVEN));
        vec_store(odd, SHUFFLE(a, b, PICK_QUAD_ODD));
    } else {
        const vec a = vec_load(even), b = vec_load(odd);
        vec_store(pixels, vec_zip_low(a, b));
        vec_store(pixels + LANES, vec_zip_high(a, b));
    }
}

INLINE void move_pairs(const int loading, real *evens, real *odds, idx block_step, idx pitch,
                       real *image, idx image_step, idx count, const View view)
{
    /* Both columns of the pairs [left, stop) lie inside the image. */
    const idx left = (view.x_begin + 1) / 2, stop = view.x_end / 2, columns = view.columns / 2;
    const idx right = stop < columns ? MAX(columns - stop, LANES) : 0;
    for (idx i = 0; i < count; i++) {
        real *row = image + i * image_step + view.first - view.x_begin;
        const idx ahead = MIN(4, count - 1 - i) * image_step;
        for (idx y = view.y_begin; y < view.y_end; y++, row += view.row_step) {
            real *even = evens + i * block_step + y * pitch, *odd = even + (odds - evens);
            if (loading) {
                if (left) zero_row(even, MAX(left, LANES)), zero_row(odd, MAX(left, LANES));
                if (right)
                    zero_row(even + columns - right, right), zero_row(odd + columns - right, right);
                if (view.x_begin % 2) odd[left - 1] = row[view.x_begin];
                if (view.x_end % 2) even[stop] = row[2 * stop];
            } else {
                if (view.x_begin % 2) row[view.x_begin] = odd[left - 1];
                if (view.x_end % 2) row[2 * stop] = even[stop];
            }
            for (idx x = left; x < stop - LANES; x += LANES) {
                __builtin_prefetch(row + ahead + 2 * x);
                move_pair(loading, even + x, odd + x, row + 2 * x);
            }
            __builtin_prefetch(row + ahead + 2 * stop - 1);
            move_pair(loading, even + stop - LANES, odd + stop - LANES, row + 2 * (stop - LANES));
        }
    }
}

static void unzip(real *evens, real *odds, idx block_step, idx pitch, const real *image,
                  idx image_step, idx count, const View *view)
{
    zero_outer_rows(evens, block_step, pitch, count, view, view->columns / 2);
    zero_outer_rows(odds, block_step, pitch, count, view, view->columns / 2);
    move_pairs(1, evens, odds, block_step, pitch, (real *)image, image_step, count, *view);
}

static void zip(const real *evens, const real *odds, idx block_step, idx pitch, real *image,
                idx image_step, idx count, const View *view)
{
    move_pairs(0, (real *)evens, (real *)odds, block_step, pitch, image, image_step, count, *view);
}

INLINE void transpose_with(real *to, idx to_row, const real *from, idx from_row, idx rows,
                           idx columns, const real *bias)
{
    if (rows < LANES || columns < QUAD) {
        for (idx j = 0; j < columns; j++)
            for (idx i = 0; i < rows; i++)
                to[j * to_row + i] =
                    bias ? from[i * from_row + j] + bias[j] : from[i * from_row + j];
        return;
    }
    /* Square patches keep the cache lines of both sides in L1. The last block of each axis
     * overlaps the one before it. */
    enum { PATCH = 64 };
    for (idx i0 = 0; i0 < rows; i0 += PATCH)
        for (idx j0 = 0; j0 < columns; j0 += PATCH)
            for (idx i1 = i0; i1 < MIN(i0 + PATCH, rows); i1 += LANES)
                for (idx j1 = j0; j1 < MIN(j0 + PATCH, columns); j1 += QUAD) {
                    const idx i = MIN(i1, rows - LANES), j = MIN(j1, columns - QUAD);
                    vec column[QUAD];
                    vec_load_columns(column, from + i * from_row + j, from_row);
                    UNROLLED for (int q = 0; q < QUAD; q++)
                        vec_store(to + (j + q) * to_row + i,
                                  bias ? column[q] + bias[j + q] : column[q]);
                }
}

static void transpose(real *to, idx to_row, const real *from, idx from_row, idx rows, idx columns,
                      const real *bias)
{
    if (bias)
        transpose_with(to, to_row, from, from_row, rows, columns, bias);
    else
        transpose_with(to, to_row, from, from_row, rows, columns, 0);
}

KERNELS(ReorderKernels, reorder_kernels) = {gather, scatter, unzip, zip, transpose};
