#include "local/positions.h"

#include "local/lane_transposes.h"

/* Twelve sums, three vectors of a and one of b fill 16 registers. */
enum { TILE_ROWS = 3, TILE_COLUMNS = 4 };

/* A block of transposed weights stays in L1. These bound its vectors and its filters. */
enum { BLOCK = 576, BLOCK_FILTERS = 48 };

/* The backward pass sums over the filters, so its blocks have more of them and fewer taps. They
 * hold at most BLOCK_ROWS rows of the kernel. */
enum { BACKWARD_TAPS = 24, BLOCK_ROWS = 64 };

/* Copies the columns [begin, end) of a strip to or from the ring, an element at a time. */
NOINLINE void copy_columns(Motion motion, Strip s, RingRow row, idx begin, idx end)
{
    for (idx x = begin; x < end; x++) {
        const idx column = row.column + x;
        real *held = row.data + column % row.phases * row.phase_step + column / row.phases;
        for (idx n = 0; n < s.samples; n++)
            for (idx c = 0; c < s.planes; c++) {
                real *data = s.data + n * s.sample_step + c * s.plane_step + x * s.column_step;
                if (motion == TO_VECTORS) held[c * row.plane_step + n * row.step] = *data;
                else *data = held[c * row.plane_step + n * row.step];
            }
    }
}

/* The columns go in groups of one for each phase, apart from a few at either end. */
NOINLINE void copy_strip(Motion motion, const Strip s, const RingRow row)
{
    const idx skipped = (row.column + row.phases - 1) / row.phases;
    const idx head = MIN(skipped * row.phases - row.column, s.columns);
    const idx groups = (s.columns - head) / row.phases, tail = head + groups * row.phases;
    Transpose t = {s.data + head * s.column_step, row.phases * s.column_step, groups,
                   row.phases, row.data + skipped, row.phase_step};
    Repeats rows = {s.samples, s.planes, s.plane_step, row.plane_step, s.sample_step, row.step};
    if (s.column_step == s.planes && s.plane_step == 1) {
        t.length *= s.planes, t.vector_step = row.plane_step, rows.count = 1;
    } else if (s.column_step != 1) {
        t.length = s.planes, t.vector_step = row.plane_step;
        rows.count = row.phases, rows.step = s.column_step, rows.vector_step = row.phase_step;
    }
    move_rows(motion, &t, &rows, LANES, 1, 0);
    if (head) copy_columns(motion, s, row, 0, head);
    if (tail < s.columns) copy_columns(motion, s, row, tail, s.columns);
}

static void load(const Strip *strip, const RingRow *row) { copy_strip(TO_VECTORS, *strip, *row); }

static void store(const Strip *strip, const RingRow *row)
{
    copy_strip(FROM_VECTORS, *strip, *row);
}

/* The buffer's steps between samples, and between vectors of positions. */
INLINE idx sample_step_of(const Run *r) { return (r->y.planes | 1) * LANES; }
INLINE idx block_step_of(const Run *r) { return (r->y.samples + 1) * sample_step_of(r); }

/* Moves y, or the bias, to or from the buffer. */
NOINLINE void move_strip(Motion motion, const Run *r, const Strip s, real *buffer)
{
    const int planar = s.column_step == 1;
    const Transpose t = {s.data, s.column_step, s.columns, planar ? 1 : s.planes, buffer, LANES};
    const Repeats rows = {s.samples, planar ? s.planes : 1, s.plane_step, LANES, s.sample_step,
                          sample_step_of(r)};
    move_rows(motion, &t, &rows, block_step_of(r), r->scale, 0);
}

INLINE void move_bias(Motion motion, const Run *r)
{
    const Strip bias = {r->bias, 1, r->y.planes, r->y.columns, 0, r->bias_plane, r->bias_column};
    move_strip(motion, r, bias, r->buffer + r->y.samples * sample_step_of(r));
}

/* A matrix product in each lane: c(i, j) = the sum over k of a(i, k) b(k, j), for the vectors
 *
 *     a(i, k) at a + a_rows[i] + k * a_step,
 *     b(k, j) at b[j] + b_steps[k],
 *     c(i, j) at c + c_rows[i] + j * c_column. */
typedef struct {
    idx rows, depth;
    const real *a, *b[TILE_COLUMNS];
    real *c;
    const idx *a_rows, *b_steps, *c_rows;
    idx a_step, c_column;
    const real *initial; /* NULL, or a vector for each row that its sums start from */
    int accumulate;
    Lookahead ahead;
} LaneGemm;

INLINE void multiply_tile(const int rows, const int columns, LaneGemm *g, idx row)
{
    const real *a[TILE_ROWS], *b[TILE_COLUMNS];
    vec sum[TILE_ROWS][TILE_COLUMNS];
    UNROLLED for (int j = 0; j < columns; j++) b[j] = g->b[j];
    UNROLLED for (int i = 0; i < rows; i++) {
        const vec initial = g->initial ? vec_load(g->initial + (row + i) * LANES) : (vec){0};
        UNROLLED for (int j = 0; j < columns; j++) sum[i][j] = initial;
        a[i] = g->a + g->a_rows[row + i];
    }
    Lookahead ahead = g->ahead;
    const idx *b_at = g->b_steps, *end = b_at + g->depth, a_step = g->a_step;
    idx a_at = 0;
    do {
        vec x[TILE_ROWS];
        look_ahead(&ahead);
        UNROLLED for (int i = 0; i < rows; i++) x[i] = vec_load(a[i] + a_at);
        UNROLLED for (int j = 0; j < columns; j++) {
            const vec y = vec_load(b[j] + *b_at);
            UNROLLED for (int i = 0; i < rows; i++)
                sum[i][j] = vec_fma_in_place(x[i], y, sum[i][j]);
        }
        a_at += a_step;
    } while (++b_at < end);
    g->ahead.at = ahead.at, g->ahead.stop = ahead.stop;

    const idx c_column = g->c_column;
    real *c[TILE_ROWS];
    UNROLLED for (int i = 0; i < rows; i++) c[i] = g->c + g->c_rows[row + i];
    if (g->accumulate)
        UNROLLED for (int i = 0; i < rows; i++)
            UNROLLED for (int j = 0; j < columns; j++) sum[i][j] += vec_load(c[i] + j * c_column);
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < columns; j++) vec_store(c[i] + j * c_column, sum[i][j]);
}

/* Four last rows are better cut in halves. */
INLINE void multiply_columns(const int columns, LaneGemm *g)
{
    idx row = 0;
    for (; g->rows - row >= 3 && g->rows - row != 4; row += 3) multiply_tile(3, columns, g, row);
    for (; g->rows - row >= 2; row += 2) multiply_tile(2, columns, g, row);
    if (row < g->rows) multiply_tile(1, columns, g, row);
}

NOINLINE void multiply_1(LaneGemm *g) { multiply_columns(1, g); }
NOINLINE void multiply_2(LaneGemm *g) { multiply_columns(2, g); }
NOINLINE void multiply_3(LaneGemm *g) { multiply_columns(3, g); }
NOINLINE void multiply_4(LaneGemm *g) { multiply_columns(4, g); }

/* Multiplies the next few of `left` columns, and returns how many. */
INLINE idx multiply(LaneGemm *g, idx left)
{
    const idx columns = left == 5 || left == 6 ? 3 : MIN(left, TILE_COLUMNS);
    if (columns == 4) multiply_4(g);
    else if (columns == 3) multiply_3(g);
    else if (columns == 2) multiply_2(g);
    else multiply_1(g);
    return columns;
}

/* A block of a run's weights. The blocks are taken in the order of memory. */
typedef struct {
    real *vectors;     /* (filters, taps) */
    idx filters, taps; /* of a whole block */
    idx pace;          /* of the prefetches */
    idx position, filter, tap; /* where this block starts */
    idx count, rows, length;   /* its positions, filters and taps */
} FilterBlock;

/* The length of the fewest equal parts of at most `most`, in multiples of `unit`. */
INLINE idx part_length(idx length, idx most, idx unit)
{
    if (length <= most) return length;
    const idx units = (length + unit - 1) / unit, fit = MAX(most / unit, 1);
    const idx parts = (units + fit - 1) / fit;
    return (units + parts - 1) / parts * unit;
}

/* Filters that follow one another in memory count as one. */
NOINLINE void move_weights(Motion motion, const Run *r, const FilterBlock *w, Lookahead *ahead)
{
    real *first = r->weight + w->position * r->position_step + w->filter * r->filter_step + w->tap;
    Transpose t = {first, r->position_step, w->count, w->length, w->vectors, LANES};
    Repeats filters = {1, w->rows, r->filter_step, w->taps * LANES, 0, 0};
    if (w->length == r->filter_step) t.length *= w->rows, filters.count = 1;
    move_rows(motion, &t, &filters, 0, r->scale, ahead);
}

/* Aims the prefetches at the filters that follow the block's. */
INLINE void aim(Lookahead *ahead, const Run *r, const FilterBlock *w)
{
    const real *next = r->weight + w->position * r->position_step;
    const idx filter = w->filter + w->rows < r->y.planes ? w->filter + w->rows : 0;
    const idx rows = MIN(w->filters, r->y.planes - filter);
    idx length = rows * r->filter_step, step = r->position_step;
    if (length == step) {
        next += MAX(w->count * step, LEAD);
        length = step = LANES * step;
    } else {
        next += filter ? filter * r->filter_step : w->count * step;
    }
    ahead->pace = rows == w->rows ? w->pace : MIN(w->pace * rows / w->rows + 1, 64);
    ahead->length = length * (idx)sizeof(real), ahead->step = step * (idx)sizeof(real);
    ahead->at = (const char *)next, ahead->stop = ahead->at + ahead->length;
}

/* Moves on to the next block, or from a length of 0 to the first. Returns whether there is one. */
NOINLINE int next_block(const Run *r, FilterBlock *w, Lookahead *ahead)
{
    w->tap += w->length;
    if (w->tap == r->length) w->tap = 0, w->filter += w->rows;
    if (w->filter == r->y.planes) w->filter = 0, w->position += LANES;
    w->count = MIN(LANES, r->y.columns - w->position);
    w->rows = MIN(w->filters, r->y.planes - w->filter);
    w->length = MIN(w->taps, r->length - w->tap);
    if (!w->tap) aim(ahead, r, w);
    return w->count > 0;
}

/* The bytes by which each prefetch must move on, to cover as many weights as are transposed and
 * multiplied meanwhile. A tile's worth of them takes about one step for each sample. */
INLINE idx pace_for(idx samples)
{
    const idx tile = TILE_ROWS * TILE_COLUMNS, prefetches = tile / QUAD * LINES_PER_QUAD + samples;
    return (tile * (idx)sizeof(vec) + prefetches - 1) / prefetches;
}

/* Cuts the weights into blocks of up to POSITIONS_KC taps. */
INLINE FilterBlock wide_blocks(const Run *r, real *vectors)
{
    const idx taps = part_length(r->length, POSITIONS_KC, TILE_COLUMNS);
    const idx filters = part_length(r->y.planes, MIN(BLOCK / taps, BLOCK_FILTERS), 1);
    return (FilterBlock){vectors, filters, taps, .pace = pace_for(r->y.samples)};
}

/* Cuts them into blocks of whole rows of the kernel. The filters of a block do not depend on which
 * input planes the run has, since they decide the order of a sum. */
INLINE FilterBlock tall_blocks(const Run *r, real *vectors)
{
    const idx width = r->kernel_width, least = MAX(MIN(r->filter_step, BACKWARD_TAPS), width);
    const idx filters = part_length(r->y.planes, MIN(BLOCK / least, BLOCK_FILTERS), 1);
    const idx most = MIN(BLOCK / filters, BLOCK_ROWS * width);
    const idx unit = most < TILE_ROWS * width ? width : TILE_ROWS * width;
    const idx taps = part_length(r->length, most, unit);
    return (FilterBlock){vectors, filters, taps, .pace = pace_for(r->y.samples)};
}

INLINE void fill_steps(idx *table, idx count, idx step)
{
    for (idx i = 0; i < count; i++) table[i] = i * step;
}

/* The buffer's vector for the block's first filter and the first sample. */
INLINE real *buffer_of(const Run *r, const FilterBlock *w)
{
    return r->buffer + w->position / LANES * block_step_of(r) + w->filter * LANES;
}

/* y (filters, samples) = bias + weights (filters, taps) * window (taps, samples) */
static void forward(const Run *r)
{
    _Alignas(64) real vectors[BLOCK * LANES];
    idx a_rows[BLOCK_FILTERS], c_rows[BLOCK_FILTERS];
    FilterBlock w = wide_blocks(r, vectors);
    fill_steps(a_rows, w.filters, w.taps * LANES);
    fill_steps(c_rows, w.filters, LANES);
    LaneGemm g = {.a = vectors, .a_rows = a_rows, .a_step = LANES, .c_rows = c_rows,
                  .c_column = sample_step_of(r)};
    const real *ring = r->ring + r->first / r->stride;
    move_bias(TO_VECTORS, r);
    while (next_block(r, &w, &g.ahead)) {
        move_weights(TO_VECTORS, r, &w, &g.ahead);
        g.rows = w.rows, g.depth = w.length, g.b_steps = r->offsets + w.tap;
        g.accumulate = w.tap > 0;
        g.initial = w.tap ? 0 : buffer_of(r, &w) + r->y.samples * g.c_column;
        for (idx n = 0; n < r->y.samples; n += multiply(&g, r->y.samples - n)) {
            UNROLLED for (int j = 0; j < TILE_COLUMNS; j++)
                g.b[j] = ring + w.position + (n + j) * r->step;
            g.c = buffer_of(r, &w) + n * g.c_column;
        }
    }
    move_strip(FROM_VECTORS, r, r->y, r->buffer);
}

/* window (taps, samples) += weights' (taps, filters) * y (filters, samples)
 *
 * The vectors of neighbouring taps overlap in the ring, and a load that overlaps a recent store
 * must wait for it. So a product takes one tap from each row of the kernel. */
static void backward(const Run *r)
{
    _Alignas(64) real vectors[BLOCK * LANES];
    idx a_rows[BLOCK_ROWS], c_rows[BLOCK_ROWS], b_steps[BLOCK_FILTERS];
    const idx width = r->kernel_width;
    FilterBlock w = tall_blocks(r, vectors);
    fill_steps(b_steps, w.filters, LANES);
    LaneGemm g = {.a_rows = a_rows, .a_step = w.taps * LANES, .b_steps = b_steps, .c_rows = c_rows,
                  .c_column = r->step, .accumulate = 1};
    real *ring = r->ring + r->first / r->stride;
    if (!r->entries) return;
    move_strip(TO_VECTORS, r, r->y, r->buffer);
    idx e = 0;
    while (next_block(r, &w, &g.ahead)) {
        if (!w.tap) e = 0;
        for (g.rows = 0; e < r->entries && r->taps[e] < w.tap + w.length; e += width, g.rows++)
            a_rows[g.rows] = (r->taps[e] - w.tap) * LANES, c_rows[g.rows] = r->offsets[e];
        move_weights(TO_VECTORS, r, &w, &g.ahead);
        g.depth = w.rows;
        for (idx n = 0, done = 0; n < r->y.samples; n += done) {
            UNROLLED for (int j = 0; j < TILE_COLUMNS; j++)
                g.b[j] = buffer_of(r, &w) + (n + j) * sample_step_of(r);
            for (idx x = 0; x < width; x++) {
                g.a = vectors + x * LANES;
                g.c = ring + w.position + n * r->step + r->offsets[x] - r->offsets[0];
                done = multiply(&g, r->y.samples - n);
            }
        }
    }
}

/* Sums y over the samples, into the buffer's room for the bias. */
INLINE void sum_samples(const Run *r)
{
    const idx step = sample_step_of(r);
    real *block = r->buffer;
    for (idx p = 0; p < r->y.columns; p += LANES, block += block_step_of(r))
        for (idx o = 0; o < r->y.planes; o++) {
            vec sum = {0};
            real *y = block + o * LANES;
            for (idx n = 0; n < r->y.samples; n++, y += step) sum += vec_load(y);
            vec_store(y, sum);
        }
}

/* weights (filters, taps) += scale * y (filters, samples) * window' (samples, taps) */
static void accumulate(const Run *r)
{
    _Alignas(64) real vectors[BLOCK * LANES];
    idx a_rows[BLOCK_FILTERS], c_rows[BLOCK_FILTERS], b_steps[LOCAL_SAMPLES];
    FilterBlock w = wide_blocks(r, vectors);
    fill_steps(a_rows, w.filters, LANES);
    fill_steps(c_rows, w.filters, w.taps * LANES);
    fill_steps(b_steps, r->y.samples, r->step);
    LaneGemm g = {.depth = r->y.samples, .a_rows = a_rows, .a_step = sample_step_of(r),
                  .b_steps = b_steps, .c_rows = c_rows, .c_column = LANES};
    const real *ring = r->ring + r->first / r->stride;
    move_strip(TO_VECTORS, r, r->y, r->buffer);
    if (r->bias) sum_samples(r), move_bias(ADD_VECTORS, r);
    while (next_block(r, &w, &g.ahead)) {
        g.rows = w.rows, g.a = buffer_of(r, &w);
        for (idx k = 0; k < w.length; k += multiply(&g, w.length - k)) {
            UNROLLED for (int j = 0; j < TILE_COLUMNS; j++)
                g.b[j] = ring + w.position + r->offsets[w.tap + k + j];
            g.c = vectors + k * LANES;
        }
        move_weights(ADD_VECTORS, r, &w, &g.ahead);
    }
}

KERNELS(LocalKernels, local_positions_kernels) = {
    LANES, load, store, forward, backward, accumulate};
