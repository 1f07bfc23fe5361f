/* Matrix products whose operands are read where they lie. */
#include "kernels.h"

/* Where a vector of columns lies in a row of b, and in a row of c. It may repeat the last
 * `overlap` columns of the vector before it. */
typedef struct {
    idx b, c, overlap;
} Indirection;

/* c = start + a * b, where a is (rows, depth), b is (depth, vectors * lanes) and depth is above 0.
 * One operand finds its steps of depth in a table:
 *
 *   with a_steps   a(i, k) = a[a_rows[i] + a_steps[k]]; b is in panels, by panel, k and column
 *   with b_steps   a(i, k) = a[i * a_row + k]; vector j of row k is at b + b_steps[k] + indirection[j].b
 *
 * An element's sum does not depend on the other rows and columns of the call. */
typedef struct {
    idx rows, vectors, depth;
    const real *a, *b;
    idx a_row;
    const idx *a_rows, *a_steps, *b_steps;
    const Indirection *indirection;
    real *c;
    idx c_row;
    int accumulate;       /* start from c; otherwise from the bias, or from zero */
    const real *row_bias; /* or NULL */
    /* NULL, or with b_steps room for rows x vectors, so that a deep product writes c only once.
     * Other threads may be writing the cache lines at the ends of c's rows. */
    real *partial;
} Gemm;

/* c(i, j) += the sum over `lines` lines of `length` elements of a_i * b_j, where line l of a_i
 * starts at a + i * a_row + l * a_line, and that of b_j at b + b_rows[j] + l * b_line.
 * Nothing else is read. */
typedef struct {
    idx rows, columns, lines, length;
    const real *a, *b;
    idx a_row, a_line, b_line;
    const idx *b_rows;
    real *c;
    idx c_row;
} Dots;

/* Multiplies a negative value by its row's slope, unless `slopes` is NULL, and then clips it. */
typedef struct {
    real low, high;
    const real *slopes;
} Activation;

typedef struct {
    idx lanes, panel; /* the elements in a vector, and in the register tile's width */
    void (*multiply)(const Gemm *product);
    void (*dots)(const Dots *dots);

    /* y = activation(y + x) on `rows` rows that lie `step` apart in both. x may be NULL. */
    void (*activate)(real *y, const real *x, idx step, idx rows, idx length,
                     const Activation *activation);
} GemmKernels;

KERNEL_TABLE(GemmKernels, gemm_kernels)
