/* Matrix products whose operands are read where they lie. */
#include "kernels.h"

/* c = start + a * b, where a is (rows, depth), b is (depth, columns) and depth is above 0.
 *
 * a(i, k) is a[i * a_row + k * a_step], or a[a_rows[i] + a_steps[k]] if those are not NULL.
 * b(k, j) is b[k * b_step + j / panel * b_panel + j % panel], with b_steps[k] in place of
 * k * b_step if it is not NULL; b_panel is then `panel`. Only one of a and b has tables.
 * b is read in whole vectors, so its rows must be readable up to the next multiple of `lanes`.
 *
 * An element's sum does not depend on the other rows and columns of the call. */
typedef struct {
    idx rows, columns, depth;
    const real *a, *b;
    idx a_row, a_step, b_step, b_panel;
    const idx *a_rows, *a_steps, *b_steps;
    real *c;
    idx c_row;
    int accumulate;          /* start from c; otherwise from the bias, or from zero */
    const real *row_bias;    /* or NULL */
} Product;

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

typedef struct {
    idx lanes, panel; /* the elements in a vector, and in the register tile's width */
    void (*multiply)(const Product *product);
    void (*dots)(const Dots *dots);
} ProductKernels;

KERNEL_TABLE(ProductKernels, product_kernels)
