#include "conv/row_pairs.h"

#include "gemm/epilogue.h"

/* Both transform, in place, the four vectors that lie `step` apart. */

INLINE void input_line(vec *v, const int step)
{
    const vec d0 = v[0], d1 = v[step], d2 = v[2 * step], d3 = v[3 * step];
    v[0] = d0 - d2, v[step] = d1 + d2, v[2 * step] = d2 - d1, v[3 * step] = d1 - d3;
}

INLINE void output_line(vec *v, const int step)
{
    v[0] += v[step] + v[2 * step];
    v[step] = v[step] - v[2 * step] - v[3 * step];
}

INLINE void input_vector(const int depth, const idx n, real *to, idx point_step,
                         const real *const *rows, idx x)
{
    vec v[16];
    UNROLLED for (int t = 0; t < depth; t++) {
        UNROLLED for (int y = 0; y < 4; y++) v[4 * t + y] = vec_load_some(rows[4 * t + y] + x, n);
        input_line(v + 4 * t, 1);
    }
    UNROLLED for (int y = 0; y < 4; y++, to += point_step) {
        if (depth > 1) input_line(v + y, 4);
        OPAQUE(to);
        UNROLLED for (int t = 0; t < depth; t++) vec_store(to + 4 * t * point_step, v[4 * t + y]);
    }
}

INLINE void input_rows(const int depth, real *to, idx point_step, const real *const *rows,
                       idx length)
{
    idx x = 0;
    for (; x + LANES <= length; x += LANES) input_vector(depth, LANES, to + x, point_step, rows, x);
    if (x < length) input_vector(depth, length - x, to + x, point_step, rows, x);
}

static void transform_input(real *to, idx point_step, const real *const *rows, int frames,
                            idx length)
{
    if (frames) input_rows(4, to, point_step, rows, length);
    else input_rows(1, to, point_step, rows, length);
}

/* Returns the sum of the results without their bias. */
INLINE vec output_vector(const int depth, const idx n, real *const *rows, const real *from,
                         idx point_step, idx x, real bias)
{
    vec v[16], total = {0};
    UNROLLED for (int t = 0; t < depth; t++, from += 4 * point_step) {
        OPAQUE(from);
        UNROLLED for (int y = 0; y < 4; y++) v[4 * t + y] = vec_load(from + y * point_step);
        output_line(v + 4 * t, 1);
    }
    UNROLLED for (int y = 0; y < 2; y++) {
        if (depth > 1) output_line(v + y, 4);
        UNROLLED for (int t = 0; t < MIN(depth, 2); t++) {
            total = y || t ? total + v[4 * t + y] : v[0];
            vec_store_some(rows[2 * t + y] + x, v[4 * t + y] + bias, n);
        }
    }
    return total;
}

INLINE int output_rows(const int depth, real *const *rows, const real *from, idx point_step,
                       idx length, real bias)
{
    vec zero = {0}; /* It turns NaN at anything that is not finite. */
    idx x = 0;
    for (; x + LANES <= length; x += LANES)
        zero += 0 * output_vector(depth, LANES, rows, from + x, point_step, x, bias);
    if (x < length)
        zero += 0 * output_vector(depth, length - x, rows, from + x, point_step, x, bias);
    return !vec_any((ivec)(zero != 0));
}

static int transform_output(real *const *rows, const real *from, idx point_step, int frames,
                            idx length, real bias)
{
    return frames ? output_rows(4, rows, from, point_step, length, bias)
                  : output_rows(1, rows, from, point_step, length, bias);
}

KERNELS(RowPairKernels, row_pair_kernels) = {transform_input, transform_output};
