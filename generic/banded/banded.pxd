"""Forward convolution for inference on channels-last arrays, in chains of one or more layers.

A thread takes a box of the last layer's output and goes down it in bands of rows. It computes just
the rows of the earlier layers that each band needs, and keeps them in rings that stay in its cache.
Dense layers run on the GEMM, or as dot products if they have few outputs. Depthwise layers and max
pooling run on include/banded/sliding.h. A band with many zeros takes include/banded/skipping.h.

The first layer may be of any kind, and its input may have any strides. `can_follow` tells which
layers may come after it. The bits of a result depend neither on the thread count, nor on the other
samples, nor on where a network is cut into chains.
"""

from libc.stdint cimport uint64_t

from .border cimport Border
from .common cimport Axis, State, Workspace, idx, real
from .gemm cimport Epilogue, GemmKernels
from .reorder cimport ReorderKernels


cdef extern from "banded/sliding.h" nogil:
    enum:
        SLIDING_TILE

    ctypedef struct SlidingBand:
        idx rows, columns, channels
        idx kernel_rows, kernel, stride, dilation
        const real* input
        const idx* input_rows
        idx input_pixel, first, size
        const real* weight
        const real* initial
        real* output
        const idx* output_rows
        idx output_pixel
        Epilogue epilogue

    ctypedef struct SlidingKernels:
        void slide(const SlidingBand* band) nogil
        void copy_pixels(real* to, idx to_pixel, const real* source, idx source_pixel, idx pixels,
                         idx channels, const real* gate) nogil


cdef extern from "banded/skipping.h" nogil:
    enum:
        SKIPPING_DEPTH, SKIPPING_ROW_BYTES

    ctypedef struct SkippingBlock:
        idx rows, panels
        const uint64_t* masks
        const real* a
        const real* b
        const idx* a_rows
        idx b_panel
        const real* next_b
        bint is_first, is_last
        const real* initial
        real* partial
        real* c
        const idx* c_rows
        bint adds_c
        const Epilogue* epilogue

    ctypedef struct SkippingKernels:
        idx fewest_panels, most_panels
        bint fits_cache() nogil
        idx find_nonzeros(uint64_t* masks, const real* a, const idx* a_rows, idx rows,
                          idx depth) nogil
        bint multiply(const SkippingBlock* block) nogil
        bint is_finite(const real* x, idx count) nogil


cdef enum:
    MOST_STAGES = 8
    ISA_COUNT = 3
    FEWEST_IN_LANES = 8  # Fewer channels leave too many of the lanes empty.


# The caller sets the fields up to `is_finite`, and `create_layer` the others.
cdef struct BandedLayer:
    Axis axis[3]
    idx groups, inputs, outputs  # The last two are those of one group.
    bint transposed
    idx adjustment[3]  # lengthens a transposed layer's output
    Border border
    idx upsampling[3]  # how often each position of the input is repeated, before it is padded
    bint pools  # If so, it takes the maximum of each window, and has groups of one channel.
    bint is_finite  # whether all the weights are, which only a depthwise layer knows unpacked

    bint depthwise
    bint by_dots  # See dots.pxi.
    bint skips_padding  # If it does not, then it reads a copy of its input that holds the padding.
    idx taps
    # A transposed layer is a plain one for each stride phase of its output, and any other layer has
    # one phase. Phase f has the taps tap_order[phase_starts[f] : phase_starts[f + 1]].
    idx phases
    idx* phase_starts
    idx* tap_order
    real* packed[ISA_COUNT]  # A plan needs that of its instruction set, unless the layer pools.


# The strides of an array with the axes (N, C, T, H, W), in elements.
cdef struct Strides:
    idx sample, channel
    idx axis[3]


cdef struct ChainRequest:
    int count
    BandedLayer* layers[MOST_STAGES]
    Epilogue epilogues[MOST_STAGES]
    idx batch
    idx size[3]  # of the input
    Strides input, output, residual
    bint has_residual  # which goes to the last epilogue
    bint has_gate  # a factor for each sample and channel of the input
    idx gate_sample


# One layer of a plan.
cdef struct Stage:
    const BandedLayer* layer
    Epilogue epilogue
    # The window over the stage's source. For a transposed layer it spans the taps of all phases,
    # and its outputs are the cells that hold one position of each phase.
    Axis axis[3]
    idx extent[3]  # of the output
    const real* weight
    idx band  # the most rows that one step computes

    # The source: an array, or else a ring of rows that lies `ring` bytes into a worker's memory.
    Strides source
    idx ring, ring_rows, ring_size
    const idx* steps  # the GEMM's a_steps, or NULL
    bint by_pairs  # the GEMM's a_in_pairs
    bint skips_zeros  # where a band has enough of them


# How the output is cut into boxes of so many channels, rows and columns. A box is cut further into
# pieces of `piece_rows`.
cdef struct Cut:
    int threads
    idx channels, rows, columns, piece_rows


cdef struct ChainPlan:
    ChainRequest request
    Stage stages[MOST_STAGES]
    bint gathers  # whether the first stage reads a copy of the input
    Cut cut
    double cycles  # the estimated time
    const GemmKernels* gemm
    const SlidingKernels* sliding
    const SkippingKernels* skipping
    const ReorderKernels* reorder
    double load_slowness  # the time of a term that waits for its loads, over that on AMD's cores
    Workspace workspace
    idx tables, room, table_size  # The first two are offsets in a worker's memory.


cdef struct ChainArrays:
    const real* input
    real* output
    const real* residual
    const real* gate


cdef void create_layer(State* state, BandedLayer* layer) noexcept nogil
cdef bint can_follow(const BandedLayer* layer, const BandedLayer* previous) noexcept nogil

# Turns the size of a layer's input into that of its output.
cdef void size_output(State* state, const BandedLayer* layer, idx* size) noexcept nogil

# Fills in as much of the plan as gives its `cycles`. It allocates and packs nothing.
cdef void estimate_chain(State* state, ChainPlan* plan, const ChainRequest* request) noexcept nogil

cdef void reshape_chain(State* state, ChainPlan* plan, const ChainRequest* request) noexcept nogil
cdef void run_chain(const ChainPlan* plan, ChainArrays arrays, char* workspace) noexcept nogil
