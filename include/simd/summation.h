/* Long sums without drift: short chains of `real` additions that join a total in double. */
#ifndef THNN_SUMMATION_H
#define THNN_SUMMATION_H

#include "simd/partial.h"

/* A chain of more additions than this could lose more than 1e-6 of a float32 sum. */
enum { LONGEST_CHAIN = 16 };

enum { TOTAL_PARTS = sizeof(double) / sizeof(real) };
typedef double total_part __attribute__((vector_size(THNN_VECTOR_BYTES), aligned(sizeof(double))));
typedef double widened __attribute__((vector_size(THNN_VECTOR_BYTES * TOTAL_PARTS)));

/* total[i] += v[i] for every lane. */
INLINE void vec_add_to_totals(double *total, vec v)
{
    const union { widened whole; total_part part[TOTAL_PARTS]; } u = {
        __builtin_convertvector(v, widened)};
    UNROLLED for (int i = 0; i < TOTAL_PARTS; i++) ((total_part *)total)[i] += u.part[i];
}

/* total[i] += a[i] * b[i] for every lane, with the product in double too. */
INLINE void vec_add_products_to_totals(double *total, vec a, vec b)
{
    const union { widened whole; total_part part[TOTAL_PARTS]; } u = {
        __builtin_convertvector(a, widened)}, v = {__builtin_convertvector(b, widened)};
    UNROLLED for (int i = 0; i < TOTAL_PARTS; i++)
        ((total_part *)total)[i] += u.part[i] * v.part[i];
}

INLINE vec vec_from_totals(const double *total)
{
    union { widened whole; total_part part[TOTAL_PARTS]; } u;
    UNROLLED for (int i = 0; i < TOTAL_PARTS; i++) u.part[i] = ((const total_part *)total)[i];
    return __builtin_convertvector(u.whole, vec);
}

/* Sets the double `total` to the sum of the vectors term(..., i, n) that cover [0, length). Each
 * stands for the n elements from i on, and its other lanes are dropped. */
#define SUM_VECTORS(total, length, chains, term, ...)                                         \
    do {                                                                                      \
        total = 0;                                                                            \
        for (idx at = 0; at < (length);) {                                                    \
            const idx stop = MIN(length, at + LONGEST_CHAIN * (chains) * LANES);              \
            vec chain[chains] = {{0}};                                                        \
            for (; at + (chains) * LANES <= stop; at += (chains) * LANES)                     \
                UNROLLED for (int c = 0; c < (chains); c++)                                   \
                    chain[c] += term(__VA_ARGS__, at + c * LANES, LANES);                     \
            for (; at < stop; at += LANES) {                                                  \
                const idx left = MIN(LANES, stop - at);                                       \
                chain[0] += vec_keep_some(term(__VA_ARGS__, at, left), left);                 \
            }                                                                                 \
            UNROLLED for (int c = 1; c < (chains); c++) chain[0] += chain[c];                 \
            total += vec_sum(chain[0]);                                                       \
        }                                                                                     \
    } while (0)

#endif
