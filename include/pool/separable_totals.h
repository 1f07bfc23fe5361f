/* The part of separable.c that reduces whole channels: correlations and global pooling. */
#include "pool/separable_rows.h"

INLINE void correlate_columns(const PoolPass *p, const real *x, const real *y, TileLoop rows, idx i,
                              const int count, const idx n)
{
    const idx back = 0;
    vec products[4] = {{0}}, sums[4] = {{0}};
    for (idx r = 0; r < rows.count; r++, x += rows.x, y += rows.y) EACH_VECTOR {
        const vec term = vec_load_some(AT(y), n);
        products[v] = vec_fma(term, vec_load_some(AT(x), n), products[v]), sums[v] += term;
    }
    EACH_VECTOR vec_add_to_totals(AT(p->products), products[v]);
    EACH_VECTOR vec_add_to_totals(AT(p->sums), sums[v]);
}

static void correlate_rows(const PoolPass *p, const real *x, const real *y, TileLoop rows, idx n)
{
    for (idx left = rows.count; left > 0; left -= rows.count) {
        rows.count = MIN(left, LONGEST_CHAIN);
        idx i = 0;
        for (; i + 4 * LANES <= n; i += 4 * LANES) correlate_columns(p, x, y, rows, i, 4, LANES);
        for (; i < n; i += LANES) correlate_columns(p, x, y, rows, i, 1, MIN(LANES, n - i));
        x += rows.count * rows.x, y += rows.count * rows.y;
    }
}

INLINE vec product_term(const real *x, const real *y, idx i, const idx n)
{
    return x ? vec_load_some(x + i, n) * vec_load_some(y + i, n) : vec_load_some(y + i, n);
}

/* Channels-last tiles have a total for each column, and planar ones for each row. */
static void correlate(PoolPass *p)
{
    const TileLoop rows = p->matrices;
    const idx width = p->columns.count, cycle = p->repeated;
    if (p->columns.z && cycle && rows.x == width && rows.y == width) {
        const idx whole = rows.count * width / cycle, done = whole * cycle;
        correlate_rows(p, p->x, p->y, (TileLoop){whole, cycle, cycle}, cycle);
        correlate_rows(p, p->x + done, p->y + done, (TileLoop){1}, rows.count * width - done);
    } else if (p->columns.z) {
        correlate_rows(p, p->x, p->y, rows, width);
    }
    for (idx r = 0; !p->columns.z && r < rows.count; r++) {
        double product, sum;
        SUM_VECTORS(product, width, 2, product_term, p->x + r * rows.x, p->y + r * rows.y);
        SUM_VECTORS(sum, width, 2, product_term, 0, p->y + r * rows.y);
        p->products[r * rows.z] += product, p->sums[r * rows.z] += sum;
    }
}

/* Reduces up to 4 * LONGEST_CHAIN vectors to one. */
INLINE vec reduce_block(const real *x, idx length, const PassOperation op)
{
    const idx whole = length / LANES * LANES;
    vec a = vec_select(LANE_NUMBERS < (ireal)(length - whole),
                       vec_load_first(x + whole, length - whole), neutral(op));
    vec b = length & LANES ? vec_load(x + whole - LANES) : neutral(op);
    idx i = length & 2 * LANES;
    if (i) a = join(a, vec_load(x), op), b = join(b, vec_load(x + LANES), op);
    for (; i + 4 * LANES <= whole; i += 4 * LANES) {
        prefetch_vectors(x + i + 2 * AHEAD, 4);
        a = join(a, join(vec_load(x + i), vec_load(x + i + LANES), op), op);
        b = join(b, join(vec_load(x + i + 2 * LANES), vec_load(x + i + 3 * LANES), op), op);
    }
    return join(a, b, op);
}

/* Each plane is reduced to a vector, and as many of those as there are lanes are then reduced
 * across their lanes together, by taking even and odd elements. */
INLINE void reduce_planes_by(const PoolPass *p, const PassOperation op)
{
    enum { BLOCK = 4 * LONGEST_CHAIN * LANES };
    const TileLoop planes = p->matrices;
    const idx length = p->axis->size;
    vec partial[LANES] = {{0}};
    for (idx done = 0; done < planes.count; done += LANES) {
        const idx n = MIN(LANES, planes.count - done);
        const real *x = p->x + done * planes.x;
        for (idx r = 0; r < n && length <= BLOCK; r++, x += planes.x)
            partial[r] = reduce_block(x, length, op);
        for (idx r = 0; r < n && length > BLOCK; r++, x += planes.x) {
            vec total = reduce_block(x, BLOCK, op), chain = {0};
            for (idx i = BLOCK; i < length; i += BLOCK) {
                const vec block = reduce_block(x + i, MIN(BLOCK, length - i), op);
                if (is_sum(op)) chain += block, vec_add_compensated(&total, &chain);
                else total = join(total, block, op);
            }
            partial[r] = total;
        }
        UNROLLED for (int count = LANES / 2; count; count /= 2) EACH_VECTOR
            partial[v] = join(vec_evens(partial[2 * v], partial[2 * v + 1]),
                              vec_odds(partial[2 * v], partial[2 * v + 1]), op);
        if (is_sum(op)) partial[0] /= (real)length;
        if (planes.y == 1) store_up_to(p->y + done, partial[0], n);
        else for (idx r = 0; r < n; r++) p->y[(done + r) * planes.y] = partial[0][r];
    }
}

static void reduce_planes(PoolPass *p)
{
    if (p->operation == PASS_SUM) reduce_planes_by(p, PASS_SUM);
    else reduce_planes_by(p, PASS_MAX);
}

static void fill_planes(PoolPass *p)
{
    const TileLoop planes = p->matrices;
    const idx length = p->axis->out;
    for (idx r = 0; r < planes.count; r++) {
        const vec share = vec_splat(p->x[r * planes.x] / length);
        real *y = p->y + r * planes.y;
        for (idx i = 0; i < length - LANES; i += LANES) {
            __builtin_prefetch(y + i + AHEAD, 1);
            vec_store(y + i, share);
        }
        store_up_to(y + MAX(length - LANES, 0), share, length);
    }
}
