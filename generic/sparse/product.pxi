"""A sparse matrix times a dense one: result[key] += scale * factor * source[row] for each entry.

The entries are taken a block at a time and grouped by key. So a row of the result is written by one
thread, once a block, with a sum that does not drift however often its key occurs.
"""

cdef extern from "sparse.h" nogil:
    ctypedef struct Terms:
        const real* x
        idx row_step, column_step, width
        const idx* rows
        const real* factors
        idx count, known

    ctypedef struct SparseKernels:
        void add_terms(real* y, const real* start, real scale, const Terms* terms) nogil
        double dot(const real* a, const real* b, idx length) nogil
        double magnitude(const real* a, idx length) nogil
        void blend(real* y, real keep, real rate, const real* x, idx length) nogil
        void multiply(real* y, real factor, const real* x, idx length) nogil

    const SparseKernels* sparse_kernels(int isa)


cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address)


cdef enum:
    BLOCK = 1 << 16
    STRIDED_STRIP = 16  # few enough of a transposed matrix's rows to stay in cache
    PIECE_CYCLES = 16384


cdef struct Matrix:
    real* data
    idx row_step, column_step


cdef struct Entry:
    idx row
    real factor
    int slot


cdef struct Product:
    const SparseKernels* kernels
    Matrix source, result
    idx width
    double scale
    const idx* divisors  # of the scale, by key; may be NULL
    # The block so far.
    Entry* entries
    idx count, capacity
    # With few possible keys, each has its slot, which counts its entries, and the groups come out
    # in order. Otherwise this is a hash table of 1 + a key's group, or 0.
    int* slots
    idx slot_count
    int hash_bits  # 0 if each key has its slot
    idx groups
    idx* keys  # by group
    int* starts  # group g's entries are starts[g] to starts[g + 1] of `rows` and `factors`
    idx* rows
    real* factors
    idx strip, runs


cdef void clear_block(Product* p) noexcept nogil:
    p.count = p.groups = 0
    memset(p.slots, 0, p.slot_count * sizeof(int))


cdef void begin_product(
    State* state, Product* p, Matrix result, Matrix source, idx keys, idx width, idx entries,
    double scale,
) noexcept nogil:
    p.kernels, p.divisors = sparse_kernels(state.isa), NULL
    p.result, p.source, p.width, p.scale = result, source, width, scale
    p.capacity, p.slot_count, p.hash_bits = max(1, min(entries, <idx>BLOCK)), keys, 0
    if keys > 8 * p.capacity:
        while 1 << p.hash_bits < 4 * p.capacity:
            p.hash_bits += 1
        p.slot_count = 1 << p.hash_bits
    p.entries = <Entry*>scratch(state, p.capacity, sizeof(Entry))
    p.slots = <int*>scratch(state, p.slot_count, sizeof(int))
    p.keys = <idx*>scratch(state, p.capacity + 1, sizeof(idx))
    p.starts = <int*>scratch(state, p.capacity + 1, sizeof(int))
    p.rows = <idx*>scratch(state, p.capacity, sizeof(idx))
    p.factors = <real*>scratch(state, p.capacity, sizeof(real))
    if not state.status:
        clear_block(p)


cdef inline idx hashed_slot(Product* p, idx key) noexcept nogil:
    """Counts an entry in the key's group."""
    cdef idx slot = <size_t>key * 0x9E3779B97F4A7C15ULL >> (64 - p.hash_bits)
    while p.slots[slot] and p.keys[p.slots[slot] - 1] != key:
        slot = (slot + 1) & (p.slot_count - 1)
    if not p.slots[slot]:
        p.keys[p.groups], p.starts[p.groups] = key, 0
        p.groups += 1
        p.slots[slot] = p.groups
    p.starts[p.slots[slot] - 1] += 1
    return slot


cdef inline void add_entry(State* state, Product* p, idx key, idx row, real factor) noexcept nogil:
    if p.count == p.capacity:
        add_block(state, p)
        clear_block(p)
    if not p.hash_bits:
        p.slots[key] += 1
    p.entries[p.count] = Entry(row=row, factor=factor,
                               slot=hashed_slot(p, key) if p.hash_bits else key)
    p.count += 1


cdef void sort_block(Product* p) noexcept nogil:
    """Puts the entries of each group together, in the order that they came in."""
    cdef idx groups = p.groups, key, group, k
    cdef int count, place
    cdef const Entry* entry
    for key in range(0 if p.hash_bits else p.slot_count):
        count = p.slots[key]
        p.keys[groups], p.starts[groups] = key, count
        groups += count != 0
        p.slots[key] = groups
    place = 0
    for group in range(groups):
        place += p.starts[group]
        p.starts[group] = place
    p.groups, p.starts[groups] = groups, place
    for k in range(p.count - 1, -1, -1):
        entry = &p.entries[k]
        group = p.slots[entry.slot] - 1
        place = p.starts[group] - 1
        p.starts[group], p.rows[place], p.factors[place] = place, entry.row, entry.factor


cdef inline void prefetch_row(const real* row, idx width) noexcept nogil:
    cdef idx line
    for line in range(min(17, width * <idx>sizeof(real) // 64 + 1)):
        prefetch(<const char*>row + 64 * line)


cdef void product_piece(const void* job, idx piece, int _worker) noexcept nogil:
    cdef const Product* p = <const Product*>job
    cdef idx left = piece // p.runs * p.strip, run = piece % p.runs, group, i
    cdef idx step = p.result.column_step, stop = p.groups * (run + 1) // p.runs
    cdef real* result = p.result.data + left * step
    cdef real* y
    cdef real sums[STRIDED_STRIP]
    cdef real zeros[STRIDED_STRIP]
    cdef double scale
    cdef Terms terms
    memset(zeros, 0, sizeof(zeros))
    terms.x = p.source.data + left * p.source.column_step
    terms.row_step, terms.column_step = p.source.row_step, p.source.column_step
    terms.width = min(p.strip, p.width - left)
    for group in range(p.groups * run // p.runs, stop):
        terms.rows, terms.factors = p.rows + p.starts[group], p.factors + p.starts[group]
        terms.count = p.starts[group + 1] - p.starts[group]
        terms.known = p.count - p.starts[group]
        y = result + p.keys[group] * p.result.row_step
        scale = p.scale / p.divisors[p.keys[group]] if p.divisors else p.scale
        if step == 1:
            if group + 4 < stop:
                prefetch_row(result + p.keys[group + 4] * p.result.row_step, terms.width)
            p.kernels.add_terms(y, y, scale, &terms)
            continue
        p.kernels.add_terms(sums, zeros, scale, &terms)
        for i in range(terms.width):
            y[i * step] += sums[i]


cdef void add_block(State* state, Product* p) noexcept nogil:
    """Adds the entries so far to the result. The caller does this after the last entry."""
    if not p.count:
        return
    sort_block(p)
    cdef bint strided = p.source.column_step != 1 or p.result.column_step != 1
    p.strip = min(p.width, <idx>STRIDED_STRIP if strided else 64 if p.groups < 16 else 1024)
    cdef idx strips = ceil_div(p.width, p.strip)
    cdef idx cycles = p.count * (16 + p.strip * (8 if strided else 1) // 2)
    p.runs = min(p.groups, ceil_div(cycles, PIECE_CYCLES))
    for_each(product_piece, p, strips * p.runs, threads_for(state, <double>strips * cycles))


cdef void add_row_sums(
    State* state, real* y, double scale, const real* x, idx rows, idx width
) noexcept nogil:
    """y += scale * (the sum of x's rows)."""
    cdef Terms terms = Terms(x=x, row_step=width, column_step=1, width=width, rows=NULL,
                             factors=NULL, count=rows, known=0)
    if rows:
        sparse_kernels(state.isa).add_terms(y, y, scale, &terms)


# The distinct numbers below some limit that a list holds. The list is gone through twice, first
# with `forget` and then with `note`, so that the time does not depend on the limit.
cdef struct Distinct:
    unsigned char* seen
    idx* numbers
    idx count


cdef Distinct new_distinct(State* state, idx length, idx limit) noexcept nogil:
    return Distinct(seen=<unsigned char*>scratch(state, limit // 8 + 1, 1),
                    numbers=<idx*>scratch(state, min(length, limit) + 1, sizeof(idx)), count=0)


cdef inline void forget(Distinct* distinct, idx number) noexcept nogil:
    distinct.seen[number >> 3] = 0


cdef inline void note(Distinct* distinct, idx number) noexcept nogil:
    distinct.numbers[distinct.count] = number
    distinct.count += not distinct.seen[number >> 3] >> (number & 7) & 1
    distinct.seen[number >> 3] |= 1 << (number & 7)


cdef bint expect_matrix(State* state, const Tensor* tensor, const char* expected) noexcept nogil:
    """Whether the tensor is a matrix that is not empty."""
    if tensor.ndim != 2 or not tensor.count:
        refuse_shape(state, tensor, expected)
    return state.status >= 0
