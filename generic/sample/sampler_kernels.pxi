"""The grid sampler's C helpers. Their headers explain them."""

from .common cimport Layout, idx, real
from .sampler cimport SamplerPadding


cdef extern from "sample/sampling.h" nogil:
    ctypedef enum WindowShape:
        WINDOW_2X2, WINDOW_2X2X2, WINDOW_4X4, WINDOW_1

    enum:
        WINDOW_PIXELS, TABLE_STEP, TABLE_POINT_BYTES
        FACTOR_FILL, FACTOR_WEIGHT, FACTOR_SLOPE, FACTOR_FILL_SLOPE, FACTOR_PACE, FACTORS


cdef extern from "sample/sampler_gather.h" nogil:
    enum:
        GATHER_QUAD, PASS_PLANES

    ctypedef struct WindowSum:
        WindowShape shape
        idx pixel[WINDOW_PIXELS]
        int weights[3]
        int fill

    ctypedef struct Gather:
        const void* table
        const void* image
        idx count, planes, area, lead

    ctypedef struct Slopes:
        real* sums
        idx pitch

    ctypedef struct GatherKernels:
        idx lanes
        bint planar(real* values, idx points, const Slopes*, const Gather*, const WindowSum*) nogil
        bint wide(real* output, idx depth, const Gather*, const WindowSum*) nogil
        bint narrow(real* output, idx depth, const Gather*, const WindowSum*) nogil
        void add_products(real*, const real*, const real*, idx depth, idx planes, idx count) nogil
        void carry(real* totals, real* sums, idx n) nogil
        bint store_slopes(real*, const Slopes*, const void* table, idx count, int axes) nogil

    const GatherKernels* gather_kernels(int isa)


cdef extern from "sample/sampler_index.h" nogil:
    enum:
        LONGEST_AXIS, RUN_BUNDLES, SOME_MOVED, SOME_UNMOVED, SOME_DEFERRED

    ctypedef struct GridAxis:
        idx size, first, last, step
        double origin, scale, shift, reach, low, high

    ctypedef struct Indexing:
        GridAxis axis[3]
        int axes, taps
        SamplerPadding padding
        bint align_corners, overhangs, slopes, all_slopes, huge
        idx limit
        double fill

    ctypedef struct PointWindow:
        idx at
        bint deferred
        real factor[FACTORS]

    ctypedef struct PixelRange:
        double low, high

    ctypedef struct IndexKernels:
        int index(void* table, const real* grid, idx count, const Indexing*) nogil
        idx next_moved(PointWindow*, const void* table, idx i, idx count, const Indexing*) nogil
        PixelRange pixel_range(const real* grid, idx count, const Indexing*) nogil

    const IndexKernels* index_kernels(int isa)


cdef extern from "sample/sampler_quick.h" nogil:
    enum:
        QUICK_PLANES, QUICK_QUAD, QUICK_WORD

    ctypedef enum QuickTask:
        QUICK_PLANAR, QUICK_SLOPES, QUICK_PACKED, QUICK_CHANNELS, QUICK_BYTES

    ctypedef struct QuickTile:
        const real* grid
        void* values
        real* grad_grid
        idx points, rows, pitch

    ctypedef struct QuickKernels:
        idx gather(QuickTask, const QuickTile*, const Gather*, const Indexing*) nogil

    const QuickKernels* quick_kernels(int isa)


cdef extern from "sample/sampler_blocks.h" nogil:
    ctypedef struct BlockKernels:
        void pack(real* block, idx depth, const real*, const Layout*, idx planes, idx count) nogil
        void unpack(real*, const Layout*, const real* block, idx depth, idx planes, idx count,
                    idx rows, idx pitch) nogil

    const BlockKernels* block_kernels(int isa)


cdef extern from "sample/sampler_scatter.h" nogil:
    enum:
        SHALLOWEST_BAND, DEEPEST_BAND

    ctypedef struct ScatterBand:
        WindowShape shape
        idx pixel[WINDOW_PIXELS]
        idx pixels, depth
        bint by_window, carried
        real* sums
        unsigned char* counts
        double* totals

    ctypedef struct ScatterKernels:
        void scatter(ScatterBand*, const void* table, const real* gradient, idx count) nogil
        void scatter_quickly(ScatterBand*, const real* grid, const real* gradient, idx planes,
                             idx points, idx count, const Indexing*) nogil
        void join_windows(real* to, const real* sums, idx pitch, idx width) nogil

    const ScatterKernels* scatter_kernels(int isa)
