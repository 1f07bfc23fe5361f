/* Moves elements between an array and vectors that have one position of it in each lane. */
#ifndef THNN_LANE_TRANSPOSES_H
#define THNN_LANE_TRANSPOSES_H

#include "local/local.h"
#include "simd/squares.h"

/* Prefetches the weights that come next, a little at each step of the arithmetic. They are one
 * stretch for each lane, and the stretches lie `step` bytes apart. */
typedef struct {
    const char *at, *stop;
    idx pace, length, step;
} Lookahead;

INLINE void look_ahead(Lookahead *ahead)
{
    __builtin_prefetch(ahead->at);
    ahead->at += ahead->pace;
    if (__builtin_expect(ahead->at >= ahead->stop, 0)) {
        ahead->stop += ahead->step;
        ahead->at = ahead->stop - ahead->length;
    }
}

/* The prefetches for the QUAD vectors of one transpose. */
enum { LINES_PER_QUAD = (QUAD * sizeof(vec) + 63) / 64 };

typedef enum { TO_VECTORS, FROM_VECTORS, ADD_VECTORS } Motion;

/* `length` neighbouring elements at each of `count` positions, which lie `step` apart. They
 * correspond to the lanes of `length` vectors. The lanes from `count` on are read as zeros. */
typedef struct {
    real *data;
    idx step, count, length;
    real *vectors;
    idx vector_step;
} Transpose;

/* Moves the elements LANES at a time, while more than half as many are left. Returns how many. */
INLINE idx transpose_squares(const Motion motion, const Transpose t, real scale, Lookahead *ahead)
{
    idx k = 0;
    for (; 2 * (t.length - k) > LANES; k += LANES) {
        const idx n = MIN(t.length - k, LANES);
        real *data = t.data + k, *vectors = t.vectors + k * t.vector_step;
        vec v[LANES];
        for (idx i = 0; ahead->pace && i < n; i += QUAD)
            UNROLLED for (int line = 0; line < LINES_PER_QUAD; line++) look_ahead(ahead);
        UNROLLED for (int i = 0; i < LANES; i++) {
            v[i] = (vec){0};
            if (motion == TO_VECTORS && i < t.count) v[i] = vec_load_first(data, n), data += t.step;
            if (motion != TO_VECTORS && (2 * i <= LANES || i < n))
                v[i] = vec_held(vec_load(vectors)), vectors += t.vector_step;
            OPAQUE(data);
            OPAQUE(vectors);
        }
        vec_transpose(v);
        UNROLLED for (int i = 0; i < LANES; i++) {
            if (motion == TO_VECTORS ? 2 * i > LANES && i >= n : i >= t.count) break;
            if (motion == ADD_VECTORS) v[i] = v[i] * scale + vec_load_first(data, n);
            if (motion == TO_VECTORS) vec_store(vectors, v[i]), vectors += t.vector_step;
            else vec_store_first(data, v[i], n), data += t.step;
            OPAQUE(data);
            OPAQUE(vectors);
        }
    }
    return k;
}

/* The last QUAD elements overlap those before them. There it adds -0, which changes no number. */
INLINE void transpose_quads(const Motion motion, const Transpose t, real scale, Lookahead *ahead)
{
    const idx done = SQUARES_PAY ? transpose_squares(motion, t, scale, ahead) : 0;
    if (done >= t.length) return;
    const int whole = t.count == LANES;
    const ivec valid = LANE_NUMBERS < (ireal)t.count;
    idx at[LANES];
    for (idx i = 0; motion == TO_VECTORS && !whole && i < LANES; i++)
        at[i] = MIN(i, t.count - 1) * t.step;
    for (idx next = done; next < t.length; next += QUAD) {
        const idx k = MIN(next, t.length - QUAD);
        real *data = t.data + k, *vectors = t.vectors + k * t.vector_step;
        vec v[QUAD];
        if (ahead->pace) UNROLLED for (int i = 0; i < LINES_PER_QUAD; i++) look_ahead(ahead);
        if (motion == TO_VECTORS) {
            if (whole)
                UNROLLED for (int i = 0; i < QUAD; i++)
                    v[i] = vec_load_quads(data + i * t.step, QUAD * t.step);
            else
                UNROLLED for (int i = 0; i < QUAD; i++) v[i] = vec_gather_quads(data, at + i);
            vec_transpose_quads(v);
            UNROLLED for (int i = 0; i < QUAD; i++)
                vec_store(vectors + i * t.vector_step, (vec)((ivec)v[i] & valid));
            continue;
        }
        UNROLLED for (int i = 0; i < QUAD; i++) {
            v[i] = vec_load(vectors + i * t.vector_step);
            if (motion == ADD_VECTORS) v[i] *= scale;
        }
        if (motion == ADD_VECTORS && k < next)
            UNROLLED for (int i = 0; i < QUAD - 1; i++) v[i] = k + i < next ? -(vec){0} : v[i];
        vec_transpose_quads(v);
        if (whole) {
            UNROLLED for (int i = 0; i < QUAD; i++) {
                if (motion == ADD_VECTORS)
                    v[i] += vec_load_quads(data + i * t.step, QUAD * t.step);
                vec_store_quads(data + i * t.step, QUAD * t.step, v[i]);
            }
            continue;
        }
        quad quads[LANES];
        UNROLLED for (int i = 0; i < QUAD; i++)
            vec_store_quads((real *)(quads + i), QUAD * QUAD, v[i]);
        for (idx p = 0; p < t.count; p++) {
            unaligned_quad *to = (unaligned_quad *)(data + p * t.step);
            *to = motion == ADD_VECTORS ? *to + quads[p] : quads[p];
        }
    }
}

/* The same for fewer elements than a quad has. */
INLINE void transpose_elements(const Motion motion, const Transpose t, real scale)
{
    for (idx k = 0; k < t.length; k++) {
        real *data = t.data + k, *lanes = t.vectors + k * t.vector_step;
        if (motion == TO_VECTORS) vec_store(lanes, (vec){0});
        for (idx p = 0; p < t.count; p++) {
            if (motion == TO_VECTORS) lanes[p] = data[p * t.step];
            else if (motion == FROM_VECTORS) data[p * t.step] = lanes[p];
            else data[p * t.step] += scale * lanes[p];
        }
    }
}

/* The same for two elements with no gaps between the positions. */
INLINE void transpose_pairs(const Motion motion, const Transpose t)
{
    const idx first = MIN(2 * t.count, LANES), second = 2 * t.count - first;
    if (motion == TO_VECTORS) {
        const vec a = vec_load_first(t.data, first), b = vec_load_first(t.data + first, second);
        vec_store(t.vectors, vec_evens(a, b));
        vec_store(t.vectors + t.vector_step, vec_odds(a, b));
    } else {
        const vec a = vec_load(t.vectors), b = vec_load(t.vectors + t.vector_step);
        vec_store_first(t.data, vec_zip_low(a, b), first);
        vec_store_first(t.data + first, vec_zip_high(a, b), second);
    }
}

INLINE void prefetch_elements(const real *first, idx count)
{
    for (idx i = 0; i < count; i += LINE) __builtin_prefetch(first + i);
}

/* The same for any number of positions. Each LANES of them have vectors that lie `onward` from the
 * ones before. Positions that are neighbours are merely copied. Unless `ahead` has a pace, it
 * prefetches `lead` elements further on. */
INLINE void move_with(const Motion motion, Transpose t, idx onward, idx lead, real scale,
                      Lookahead *ahead)
{
    idx left = t.count;
    if (t.step == 1 && t.length == 1) {
        for (; left > 0; left -= LANES, t.data += LANES, t.vectors += onward) {
            const idx count = MIN(left, LANES);
            vec v = {0};
            __builtin_prefetch(t.data + lead + count - 1);
            if (motion != FROM_VECTORS)
                v = count == LANES ? vec_load(t.data) : vec_load_first(t.data, count);
            if (motion == TO_VECTORS) vec_store(t.vectors, v);
            else if (motion == FROM_VECTORS) vec_store_first(t.data, vec_load(t.vectors), count);
            else vec_store_first(t.data, v + scale * vec_load(t.vectors), count);
        }
    } else if (t.step == 2 && t.length == 2 && motion != ADD_VECTORS) {
        for (; left > 0; left -= LANES, t.data += 2 * LANES, t.vectors += onward) {
            prefetch_elements(t.data + lead, 2 * LANES);
            t.count = MIN(left, LANES);
            transpose_pairs(motion, t);
        }
    } else {
        for (; left > 0; left -= LANES, t.data += LANES * t.step, t.vectors += onward) {
            t.count = MIN(left, LANES);
            if (!ahead->pace && t.step < t.length + LINE)
                prefetch_elements(t.data + lead, t.count * t.step);
            if (t.length < QUAD) transpose_elements(motion, t, scale);
            else transpose_quads(motion, t, scale, ahead);
        }
    }
}

/* A transpose is repeated for each sample, and within that `count` times. Each repeat has a step
 * in the array and one among the vectors. */
typedef struct {
    idx samples, count, step, vector_step, sample_step, vector_sample_step;
} Repeats;

INLINE void move_rows_with(const Motion motion, const Transpose first, const Repeats rows,
                           idx onward, real scale, Lookahead *ahead)
{
    /* Rows are too short and too far apart for the CPU to foresee them. */
    const idx lead = rows.count > 8 ? 8 * rows.step : rows.samples > 1 ? rows.sample_step : LEAD;
    for (idx n = 0; n < rows.samples; n++)
        for (idx i = 0; i < rows.count; i++) {
            Transpose t = first;
            t.data += n * rows.sample_step + i * rows.step;
            t.vectors += n * rows.vector_sample_step + i * rows.vector_step;
            move_with(motion, t, onward, lead, scale, ahead);
        }
}

/* `given` may be NULL. */
NOINLINE void move_rows(Motion motion, const Transpose *first, const Repeats *rows, idx onward,
                        real scale, Lookahead *given)
{
    Lookahead ahead = given ? *given : (Lookahead){0};
#define MOVE(motion) move_rows_with(motion, *first, *rows, onward, scale, &ahead)
    if (motion == TO_VECTORS) MOVE(TO_VECTORS);
    else if (motion == FROM_VECTORS) MOVE(FROM_VECTORS);
    else MOVE(ADD_VECTORS);
    if (given) *given = ahead;
}

#endif
