/* The largest and least magnitudes that Winograd's guards compare. */
#ifndef THNN_WINOGRAD_MAX_ABS_H
#define THNN_WINOGRAD_MAX_ABS_H

#include "conv/winograd.h"
#include "simd/partial.h"

/* Each lane becomes the largest of those that are a multiple of 1 or 2 lanes away. */
INLINE vec largest_at_distance(const int distance, vec v)
{
#define PICK_ACROSS(distance, i) (((i) ^ (distance)) % LANES)
#define PICK_ACROSS_8(i) PICK_ACROSS(8, i)
#define PICK_ACROSS_4(i) PICK_ACROSS(4, i)
#define PICK_ACROSS_2(i) PICK_ACROSS(2, i)
#define PICK_ACROSS_1(i) PICK_ACROSS(1, i)
    if (LANES > 8) v = vec_max(v, SHUFFLE(v, v, PICK_ACROSS_8));
    if (LANES > 4) v = vec_max(v, SHUFFLE(v, v, PICK_ACROSS_4));
    if (LANES > 2) v = vec_max(v, SHUFFLE(v, v, PICK_ACROSS_2));
    return distance == 1 ? vec_max(v, SHUFFLE(v, v, PICK_ACROSS_1)) : v;
}

INLINE real largest_lane(vec v) { return largest_at_distance(1, v)[0]; }

/* Raises QUAD elements of max_abs to the largest magnitude at their place in any quad of `rows`. */
INLINE void raise_quad(real *max_abs, const vec rows[QUAD])
{
    vec largest = vec_abs(rows[0]);
    UNROLLED for (int i = 1; i < QUAD; i++) largest = vec_max(largest, vec_abs(rows[i]));
#define PICK_OTHER_HALF(i) ((i) ^ LANES / 2)
#define PICK_OTHER_QUAD(i) (((i) ^ QUAD) % LANES)
    if (LANES > 2 * QUAD) largest = vec_max(largest, SHUFFLE(largest, largest, PICK_OTHER_HALF));
    if (LANES > QUAD) largest = vec_max(largest, SHUFFLE(largest, largest, PICK_OTHER_QUAD));
    largest = vec_max(largest, vec_load_quads(max_abs, 0));
    memcpy(max_abs, &largest, sizeof(quad));
}

static void raise_max_abs(real *max_abs, const real *row, const idx *columns, idx count,
                          idx channels)
{
    const idx whole = channels / LANES * LANES;
    for (idx x = 0; x < count; x += QUAD) {
        const real *pixel[QUAD];
        vec largest[QUAD] = {0};
        UNROLLED for (int i = 0; i < QUAD; i++) pixel[i] = row + columns[MIN(x + i, count - 1)];
        for (idx c = 0; c < whole; c += LANES)
            UNROLLED for (int i = 0; i < QUAD; i++)
                largest[i] = vec_max(vec_abs(vec_load(pixel[i] + c)), largest[i]);
        if (whole < channels)
            UNROLLED for (int i = 0; i < QUAD; i++)
                largest[i] = vec_max(vec_abs(vec_load_first(pixel[i] + whole, channels - whole)),
                                     largest[i]);
        if (x + QUAD > count)
            UNROLLED for (int i = 1; i < QUAD; i++)
                if (x + i >= count) largest[i] = (vec){0};
        vec_transpose_quads(largest);
        raise_quad(max_abs + x, largest);
    }
}

/* The largest element of a rectangle if `sign` is 1, and the least if it is -1. */
INLINE real extreme(const real sign, const real *x, idx pitch, idx rows, idx columns)
{
    const idx whole = columns / LANES * LANES;
    const ivec rest = LANE_NUMBERS < (ireal)(columns - whole);
    vec level = vec_splat(sign * x[0]);
    for (idx y = 0; y < rows; y++, x += pitch) {
        vec row = vec_select(rest, vec_load_first(x + whole, columns - whole) * sign, level);
        for (idx j = 0; j < whole; j += LANES) row = vec_max(row, vec_load(x + j) * sign);
        level = vec_max(level, row);
    }
    return sign * largest_lane(level);
}

static real max_of_rectangle(const real *max_abs, idx pitch, idx rows, idx columns)
{
    return extreme(1, max_abs, pitch, rows, columns);
}

static real min_of_rectangle(const real *max_abs, idx pitch, idx rows, idx columns)
{
    return extreme(-1, max_abs, pitch, rows, columns);
}

INLINE void max_abs_of_vectors(const int vectors, real *max_abs, const real *x, idx step, idx count)
{
    vec largest[4] = {0}, zero[4] = {0};
    for (idx i = 0; i < count; i++, x += step)
        UNROLLED for (int j = 0; j < vectors; j++) {
            const vec v = vec_load(x + j * LANES);
            largest[j] = vec_max(largest[j], vec_abs(v));
            zero[j] += v * 0;
        }
    UNROLLED for (int j = 0; j < vectors; j++) vec_store(max_abs + j * LANES, largest[j] + zero[j]);
}

static void max_abs_of_columns(real *max_abs, const real *x, idx step, idx count, idx length)
{
    idx j = 0;
    for (; j + 4 * LANES <= length; j += 4 * LANES)
        max_abs_of_vectors(4, max_abs + j, x + j, step, count);
    for (; j < length; j += LANES) max_abs_of_vectors(1, max_abs + j, x + j, step, count);
}

static void least_slices(real *least, const real *taps, const idx *kernel, idx length)
{
    const idx count = kernel[0] * kernel[1] * kernel[2];
    for (idx j = 0; j < length; j += LANES) {
        vec smallest = vec_splat(INFINITY);
        for (idx axis = 0, period = count; axis < 3; axis++) {
            const idx run = period / kernel[axis];
            for (idx first = 0; first < period; first += run) {
                vec largest = {0};
                for (idx start = first; start < count; start += period)
                    for (idx tap = start; tap < start + run; tap++)
                        largest = vec_max(largest, vec_load(taps + tap * length + j));
                smallest = vec_min(smallest, largest);
            }
            period = run;
        }
        vec_store(least + j, smallest);
    }
}

#endif
