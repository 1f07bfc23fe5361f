/* The matrix product (GEMM) under dense convolutions, Linear and the locally connected layers.
 *
 * The words are those of BLIS (Van Zee and van de Geijn, 2015). The micro-kernel keeps a tile of MR
 * rows by NR columns of the result in registers, and adds up at most KC steps of depth at a time.
 * Unlike BLIS, this GEMM has no packing pass. As in XNNPACK's indirect convolution (Dukhan, 2019),
 * the caller says where the operands lie, by strides or by indirection tables.
 *
 * All strides and offsets count elements. */
#ifndef THNN_GEMM_H
#define THNN_GEMM_H

#include "kernels.h"

typedef enum {
    ACTIVATION_NONE, ACTIVATION_HARD_SWISH, ACTIVATION_SIGMOID, ACTIVATION_SILU, ACTIVATION_GELU,
    ACTIVATION_GELU_TANH, ACTIVATION_TANH, ACTIVATION_MISH
} Activation;

/* What becomes of each finished sum y(i, j), in the order of the fields. Its channel is its row i,
 * or its column j if `by_column` is set. A NULL array is left out, so all zeros mean no change.
 * NaN stays NaN. No array may overlap the result. */
typedef struct {
    int by_column;

    /* The early steps, which are cheap enough to act on sums in registers. */
    const real *scale;    /* y *= scale[channel] */
    const real *bias;     /* y += bias[channel] */
    const real *residual; /* y += residual(i, j), whose columns lie as the result's do */
    idx residual_row;
    const real *slopes; /* y *= slopes[channel] if y is negative */
    int clips;          /* y = min(max(y, low), high) */
    real low, high;
    Activation activation; /* Hard swish is an early step, and the others are late ones. */

    /* The late steps, which act on results that have just been stored. */
    const real *output_scale; /* y *= output_scale[channel] */
    const real *output_bias;  /* y += output_bias[channel] */
    int residual_after;       /* whether the residual is added here instead */
} Epilogue;

static inline int has_early_steps(const Epilogue *e)
{
    return e->scale || e->bias || (e->residual && !e->residual_after) || e->slopes || e->clips
           || e->activation == ACTIVATION_HARD_SWISH;
}

static inline int has_late_activation(const Epilogue *e)
{
    return e->activation > ACTIVATION_HARD_SWISH;
}

static inline int has_output_steps(const Epilogue *e)
{
    return e->output_scale || e->output_bias || (e->residual && e->residual_after);
}

static inline int has_late_steps(const Epilogue *e)
{
    return has_late_activation(e) || has_output_steps(e);
}

static inline int has_steps(const Epilogue *e) { return has_early_steps(e) || has_late_steps(e); }

/* What is left to do once the early steps are done. */
static inline Epilogue late_steps_of(Epilogue e)
{
    e.scale = e.bias = e.slopes = 0, e.clips = 0;
    if (!e.residual_after) e.residual = 0;
    if (!has_late_activation(&e)) e.activation = ACTIVATION_NONE;
    return e;
}

/* An entry of the indirection table of the columns: where one vector of them starts in a row of b
 * and in a row of c. Its first `overlap` columns repeat the last ones of the vector before it. */
typedef struct {
    idx b, c, overlap;
} Indirection;

/* Memory to prefetch, which the caller will soon need. The micro-kernel prefetches one address at
 * each step of depth, because a burst of prefetches between tiles would stall the multipliers. The
 * address moves on by `per_step` bytes after each step, and by `per_tile` more after each tile.
 * In a batch, `start` moves on as a does. A GEMM in which a alone has a table of steps ignores
 * this. */
typedef struct {
    const char *start; /* or NULL */
    idx per_step, per_tile;
} PrefetchWalk;

/* A matrix that the caller will read next. The kernels for a b in packed panels prefetch it, a
 * cache line for every few steps of depth, which is about as fast as main memory delivers. */
typedef struct {
    const real *start; /* or NULL */
    idx rows, columns, row_step;
} Upcoming;

/* c = epilogue(a b), or with `accumulate`, c = epilogue(c + scale a b).
 *
 * a is (rows, depth), b is (depth, columns) and c is (rows, columns). The columns come in vectors
 * of neighbouring elements, so columns = vectors * lanes - missing. Lane l of vector v is at:
 *
 *     a(i, k)    = a[a_rows[i] + a_steps[k]]
 *     b(k, v, l) = b[b_steps[k] + indirection[v].b + l]
 *     c(i, v, l) = c[c_rows[i] + indirection[v].c + l]
 *
 * Any table may be NULL, and the strides beside it then take its place. a_step must be above 0, and
 * must be 1 if b alone has a table of steps. Nothing else is read or written. The bits of a sum
 * depend on `depth` and `kc`, but not on the other rows and columns. */
typedef struct {
    idx rows, vectors, missing, depth;
    const real *a, *b;
    real *c;

    const idx *a_rows, *a_steps, *b_steps, *c_rows;
    idx a_row, a_step, b_step, c_row;

    /* Without the table, vector v starts at v * c_vector in c. In b the vectors are b_vector apart
     * within a panel of NR columns, and the panels are b_panel apart. */
    const Indirection *indirection;
    idx b_vector, b_panel, c_vector;

    /* `batch` products that differ in nothing but a, b and c, which lie so far apart. */
    idx batch, a_batch, b_batch, c_batch;

    int accumulate;
    real scale;
    Epilogue epilogue;
    /* NULL, or what each column's sums start from. A bias is free here, but in the epilogue it
     * costs a product of depth 64 a fiftieth of its time. */
    const real *initial;

    /* Whether to take the steps of depth two at a time, which gives other bits. See pairs.h. It
     * needs `has_pairs`, an even depth, and `a_steps` in which each odd step is one past the step
     * before it. b must be one whole vector of a packed panel, and the epilogue by column. It
     * excludes `partial` and a `scale` other than 1. */
    int a_in_pairs;

    /* The rest is tuning. */
    idx kc, nc; /* nc columns, which are whole vectors, are finished before the next are begun */
    idx c_lead; /* unless this is 0, a store to c prefetches the element so far ahead */
    PrefetchWalk prefetch;
    /* Whether b is packed panels that lie beyond L2. Each block of them then prefetches the next,
     * and the last prefetches the panels at `next_b`, unless that is NULL. */
    int b_is_distant;
    const real *next_b;
    Upcoming upcoming[2]; /* These are prefetched in turn, in place of the next block. */
    /* NULL, or room for kc x nc of b in whole panels. The first row of tiles then packs each block
     * of b there as it multiplies, and the other rows read the copy and prefetch the next block.
     * This needs `indirection` and no other table, an a_step of 1 and any epilogue by row. It
     * excludes `missing`, `initial`, a scale and a batch. */
    real *b_copy;
    /* NULL, or room for rows x vectors in which the sums wait between blocks of depth. c is then
     * written only once, which pays if other threads write the cache lines at its rows' ends. */
    real *partial;
} Gemm;

/* The usual KC. A tile's rows of a stay in L1 while a block of b streams past them from L2, which
 * is BLIS's order with a and b exchanged. Each block of depth is summed from zero and then added to
 * the others, which also keeps long sums accurate. */
enum { GEMM_KC = 256 };

/* c += a transpose(b), as dot products: both operands are contiguous along the depth.
 * c(i, j) gains the sum over `lines` lines of `length` elements of a_i * b_j, where line l of a_i
 * starts at a + i * a_row + l * a_line, and that of b_j at b + b_rows[j] + l * b_line. */
typedef struct {
    idx rows, columns, lines, length;
    const real *a, *b;
    idx a_row, a_line, b_line;
    const idx *b_rows;
    real *c;
    idx c_row;
} Dots;

typedef struct {
    idx lanes, mr, nr; /* the elements of a vector, and the rows and columns of a whole tile */
    int has_pairs;
    void (*multiply)(const Gemm *gemm);
    void (*dots)(const Dots *dots);

    /* Applies an epilogue in place, for results that no GEMM stores where they belong. */
    void (*activate)(real *y, idx y_row, idx rows, idx columns, const Epilogue *epilogue);
} GemmKernels;

/* A GEMM that stores the product of row-major matrices. The caller fills in their addresses,
 * a_row, b_step and c_row. */
static inline Gemm plain_gemm(const GemmKernels *kernels, idx rows, idx vectors, idx depth)
{
    return (Gemm){.rows = rows, .vectors = vectors, .depth = depth, .a_step = 1, .scale = 1,
                  .b_vector = kernels->lanes, .b_panel = kernels->nr, .c_vector = kernels->lanes,
                  .batch = 1, .kc = GEMM_KC, .nc = INT64_MAX, .c_lead = 3 * kernels->nr - 1};
}

KERNEL_TABLE(GemmKernels, gemm_kernels)

#endif
