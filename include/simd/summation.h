/* How every engine adds a long sum: in two levels, which is called blocked summation.
 *
 * Terms are added in `real` to a *chain* of bounded length, and each full chain joins a *total*
 * that is more precise. Let u be 2^-24 for float and 2^-53 for double, and S the sum of the terms'
 * magnitudes. A chain of k additions errs by at most k u S, and m chains lose at most m 2^-53 S in
 * a double total. The error of a float32 sum therefore does not grow with its length:
 *
 *   Chain                       Additions            Bound for float32
 *   in a register (here)        LONGEST_CHAIN = 16   1e-6 S, or 2e-6 S with the sum across lanes
 *   in memory (summation.pxd)   CARRY_PERIOD = 128   8e-6 S, of which equal terms reach a quarter
 *
 * A total is an array of doubles. Where that would take too many registers, or where a float64
 * sum has many thousands of chains, it is a `real` with compensation: see vec_add_compensated. */
#ifndef THNN_SUMMATION_H
#define THNN_SUMMATION_H

#include "simd/partial.h"

enum { LONGEST_CHAIN = 16 };

/* The totals of one vector's lanes fill TOTAL_PARTS vectors of doubles. */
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

/* The LANES totals from `total` on, rounded to `real`. */
INLINE vec vec_from_totals(const double *total)
{
    union { widened whole; total_part part[TOTAL_PARTS]; } u;
    UNROLLED for (int i = 0; i < TOTAL_PARTS; i++) u.part[i] = ((const total_part *)total)[i];
    return __builtin_convertvector(u.whole, vec);
}

/* Kahan's compensated summation. Adds the chain to the total, and leaves in the chain what that
 * addition rounded away, for the next terms to be added to. The total then errs by about 2 u S
 * however many chains join it. An infinite total leaves nothing in the chain. */
INLINE void vec_add_compensated(vec *total, vec *chain)
{
    const vec sum = *total + *chain, lost = *chain - (sum - *total);
    *total = sum;
    *chain = (vec)((ivec)lost & (lost - lost == 0));
}

/* Sets the double `total` to the sum of `length` terms. term(..., i, n) returns a vector whose
 * first n lanes are the terms from i on. `chains` is 1, 2 or 4: so many chains are added side by
 * side, to hide the latency of an addition. */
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
            UNROLLED for (int c = 1; c < (chains); c += 2) chain[c - 1] += chain[c];          \
            if ((chains) == 4) chain[0] += chain[(chains) / 2];                               \
            total += vec_sum(chain[0]);                                                       \
        }                                                                                     \
    } while (0)

#endif
