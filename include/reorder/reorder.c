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

/* For rows of QUAD to LANES elements at a step of 1 or 2. The last quad overlaps the one before. */
INLINE void copy_quads(real *to, const real *from, const idx step, idx n)
{
    UNROLLED for (idx next = 0; next < LANES; next += QUAD) {
        const idx j = MIN(next, n - QUAD);
        const quad a = *(const unaligned_quad *)(from + j * step);
        const quad b = *(const unaligned_quad *)(from + j * step + (step - 1) * (QUAD - 1));
        quad picked;
        UNROLLED for (int q = 0; q < QUAD; q++)
            picked[q] = q * step < QUAD ? a[q * step % QUAD] : b[(q * step + 1) % QUAD];
        *(unaligned_quad *)(to + j) = picked;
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
        if (view.x_step == 1 && inside >= QUAD)
            for (idx i = 0; i < count; i++)
                copy_quads(to + i * block_step, from + i * image_step, 1, inside);
        else if (view.x_step == 2 && inside >= QUAD)
            for (idx i = 0; i < count; i++)
                copy_quads(to + i * block_step, from + i * image_step, 2, inside);
        else if (view.x_step == 1 && inside > 2)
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

/* In three vectors of interleaved triples, the elements of each plane take up every lane once. So
 * a plane needs one permutation, and the rest is blends. 11 is the inverse of 3 modulo LANES. */
#define PICK_TRIPLE(c, i) ((3 * (i) + (c)) % LANES)
#define PICK_PLANE(c, i) (11 * ((i) + LANES - (c)) % LANES)
#define PICK_TRIPLE_0(i) PICK_TRIPLE(0, i)
#define PICK_TRIPLE_1(i) PICK_TRIPLE(1, i)
#define PICK_TRIPLE_2(i) PICK_TRIPLE(2, i)
#define PICK_PLANE_0(i) PICK_PLANE(0, i)
#define PICK_PLANE_1(i) PICK_PLANE(1, i)
#define PICK_PLANE_2(i) PICK_PLANE(2, i)

/* The lanes of the vector j of triples that belong to plane c. */
INLINE ivec lanes_of_plane(const int j, const int c) { return (LANE_NUMBERS + j * LANES) % 3 == c; }

INLINE void move_triple(const int loading, real *plane, idx pitch, real *pixels)
{
    vec v[3];
    if (loading) {
        UNROLLED for (int c = 0; c < 3; c++) {
            v[c] = vec_load(pixels);
            UNROLLED for (int j = 1; j < 3; j++)
                v[c] = vec_select(lanes_of_plane(j, c), vec_load(pixels + j * LANES), v[c]);
        }
        vec_store(plane, SHUFFLE(v[0], v[0], PICK_TRIPLE_0));
        vec_store(plane + pitch, SHUFFLE(v[1], v[1], PICK_TRIPLE_1));
        vec_store(plane + 2 * pitch, SHUFFLE(v[2], v[2], PICK_TRIPLE_2));
        return;
    }
    UNROLLED for (int c = 0; c < 3; c++) v[c] = vec_load(plane + c * pitch);
    v[0] = SHUFFLE(v[0], v[0], PICK_PLANE_0);
    v[1] = SHUFFLE(v[1], v[1], PICK_PLANE_1);
    v[2] = SHUFFLE(v[2], v[2], PICK_PLANE_2);
    UNROLLED for (int j = 0; j < 3; j++)
        vec_store(pixels + j * LANES, vec_select(lanes_of_plane(j, 2), v[2],
                                                 vec_select(lanes_of_plane(j, 1), v[1], v[0])));
}

/* Moves n >= LANES pixels without gaps to or from two or three planes that lie `pitch` apart. */
INLINE void move_pixels(const int loading, real *plane, idx pitch, real *pixels, idx planes, idx n)
{
    for (idx next = 0; next < n; next += LANES) {
        const idx i = MIN(next, n - LANES);
        if (planes == 2)
            move_pair(loading, plane + i, plane + pitch + i, pixels + 2 * i);
        else
            move_triple(loading, plane + i, pitch, pixels + 3 * i);
    }
}

/* Transposes the block of LANES rows and QUAD columns at (i, j). */
INLINE void transpose_block(real *to, idx to_row, const real *from, idx from_row, idx i, idx j,
                            const real *bias)
{
    vec column[QUAD];
    vec_load_columns(column, from + i * from_row + j, from_row);
    UNROLLED for (int q = 0; q < QUAD; q++)
        vec_store(to + (j + q) * to_row + i, bias ? column[q] + bias[j + q] : column[q]);
}

/* Square patches keep the cache lines of both sides in L1. The inner loop runs along the rows that
 * lie further apart, since those may share a cache set. The last block of each axis overlaps the
 * one before it. */
INLINE void transpose_blocks(real *to, idx to_row, const real *from, idx from_row, idx rows,
                             idx columns, const real *bias)
{
    enum { PATCH = 64 };
    for (idx i0 = 0; i0 < rows; i0 += PATCH)
        for (idx j0 = 0; j0 < columns; j0 += PATCH) {
            const idx bottom = MIN(i0 + PATCH, rows), right = MIN(j0 + PATCH, columns);
            if (!bias && to_row > from_row)
                for (idx j = j0; j < right; j += QUAD)
                    for (idx i = i0; i < bottom; i += LANES)
                        transpose_block(to, to_row, from, from_row, MIN(i, rows - LANES),
                                        MIN(j, columns - QUAD), 0);
            else
                for (idx i = i0; i < bottom; i += LANES)
                    for (idx j = j0; j < right; j += QUAD)
                        transpose_block(to, to_row, from, from_row, MIN(i, rows - LANES),
                                        MIN(j, columns - QUAD), bias);
        }
}

/* For a source of QUAD to LANES rows, and LANES columns or more. */
INLINE void transpose_few_rows(real *to, idx to_row, const real *from, idx from_row, idx rows,
                               idx columns)
{
    for (idx j1 = 0; j1 < columns; j1 += LANES)
        for (idx i1 = 0; i1 < rows; i1 += QUAD) {
            const idx i = MIN(i1, rows - QUAD), j = MIN(j1, columns - LANES);
            vec row[QUAD];
            UNROLLED for (int q = 0; q < QUAD; q++)
                row[q] = vec_load(from + (i + q) * from_row + j);
            vec_store_columns(to + j * to_row + i, to_row, row);
        }
}

/* For a source of QUAD to LANES rows and columns. The lanes past the last row repeat it. */
INLINE void transpose_small(real *to, idx to_row, const real *from, idx from_row, idx rows,
                            idx columns)
{
    idx at[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) at[i] = MIN(i, rows - 1) * from_row;
    for (idx next = 0; next < columns; next += QUAD) {
        const idx j = MIN(next, columns - QUAD);
        vec column[QUAD];
        UNROLLED for (int q = 0; q < QUAD; q++) column[q] = vec_gather_quads(from + j, at + q);
        vec_transpose_quads(column);
        UNROLLED for (int q = 0; q < QUAD; q++)
            vec_store_first(to + (j + q) * to_row, column[q], rows);
    }
}

/* Returns 0, having done nothing, for a matrix that no vector kernel suits. */
NOINLINE int transpose_by_vectors(real *to, idx to_row, const real *from, idx from_row, idx rows,
                                  idx columns)
{
    if (rows >= LANES && columns >= QUAD)
        transpose_blocks(to, to_row, from, from_row, rows, columns, 0);
    else if (rows >= QUAD && columns >= LANES)
        transpose_few_rows(to, to_row, from, from_row, rows, columns);
    else if (LANES > 2 * QUAD && rows >= QUAD && columns >= QUAD)
        transpose_small(to, to_row, from, from_row, rows, columns);
    else if (rows >= LANES && (columns == 2 || columns == 3) && from_row == columns)
        move_pixels(1, to, to_row, (real *)from, columns, rows);
    else if (columns >= LANES && (rows == 2 || rows == 3) && to_row == rows)
        move_pixels(0, (real *)from, from_row, to, rows, columns);
    else
        return 0;
    return 1;
}

static void transpose(real *to, idx to_row, const real *from, idx from_row, idx rows, idx columns,
                      const real *bias)
{
    if (bias && rows >= LANES && columns >= QUAD)
        transpose_blocks(to, to_row, from, from_row, rows, columns, bias);
    else if (bias || !transpose_by_vectors(to, to_row, from, from_row, rows, columns))
        for (idx j = 0; j < columns; j++)
            for (idx i = 0; i < rows; i++)
                to[j * to_row + i] =
                    bias ? from[i * from_row + j] + bias[j] : from[i * from_row + j];
}

/* A loop over a box's rows, and where the present one starts in `to` or `from`. */
#define EACH_BOX_ROW(b)                     \
    for (idx k = 0; k < b.size[2]; k++)     \
        for (idx i = 0; i < b.size[1]; i++)
#define BOX_ROW(side) (side + k * b.side[2] + i * b.side[1])

INLINE void copy_wide_rows(real *to, const real *from, const BoxCopy b, const idx step)
{
    EACH_BOX_ROW(b) copy_vectors(BOX_ROW(to), BOX_ROW(from), step, b.size[0]);
}

/* For rows of QUAD to LANES elements, and a step of 0 or 1. */
INLINE void copy_narrow_rows(real *to, const real *from, const BoxCopy b, const idx step)
{
    EACH_BOX_ROW(b) UNROLLED for (idx next = 0; next < LANES; next += QUAD) {
        const idx j = MIN(next, b.size[0] - QUAD);
        quad part;
        if (step)
            part = *(const unaligned_quad *)(BOX_ROW(from) + j);
        else
            UNROLLED for (int q = 0; q < QUAD; q++) part[q] = *BOX_ROW(from);
        *(unaligned_quad *)(BOX_ROW(to) + j) = part;
    }
}

/* One element at a time, with the longest axis in the inner loop. */
INLINE void copy_elements(real *to, const real *from, const BoxCopy *box)
{
    int a = box->size[1] > box->size[0];
    if (box->size[2] > box->size[a]) a = 2;
    const int b = a == 0, c = a == 2 ? 1 : 2;
    const idx n = box->size[a], to_step = box->to[a], step = box->from[a];
    for (idx k = 0; k < box->size[c]; k++)
        for (idx i = 0; i < box->size[b]; i++) {
            real *row = to + k * box->to[c] + i * box->to[b];
            const real *source = from + k * box->from[c] + i * box->from[b];
            _Pragma("GCC unroll 4") for (idx j = 0; j < n; j++)
                memcpy(row + j * to_step, source + j * step, sizeof(real));
        }
}

static void copy_box(real *to, const real *from, const BoxCopy *box)
{
    const BoxCopy b = *box;
    const idx n = b.to[0] == 1 ? b.size[0] : 0, step = b.from[0];
    if (n && b.from[1] == 1 && step != 0 && step != 1) {
        idx k = 0;
        while (k < b.size[2] && transpose_by_vectors(to + k * b.to[2], b.to[1],
                                                     from + k * b.from[2], step, n, b.size[1]))
            k++;
        if (k) return;
    }
    if (n >= LANES && step == 1)
        copy_wide_rows(to, from, b, 1);
    else if (n >= LANES && step == 0)
        copy_wide_rows(to, from, b, 0);
    else if (n >= LANES && step == 2)
        copy_wide_rows(to, from, b, 2);
    else if (n >= LANES)
        copy_wide_rows(to, from, b, step);
    else if (n >= QUAD && step == 1)
        copy_narrow_rows(to, from, b, 1);
    else if (n >= QUAD && step == 0)
        copy_narrow_rows(to, from, b, 0);
    else
        copy_elements(to, from, box);
}

KERNELS(ReorderKernels, reorder_kernels) = {gather, scatter, unzip, zip, transpose, copy_box};
