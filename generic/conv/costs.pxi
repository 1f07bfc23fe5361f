"""What the convolutions' algorithms spend their time on, and how long each such thing takes."""

from .common cimport real
from .gemm cimport GemmKernels


# How often an algorithm does each thing for one group. A *vector* is a full register of elements.
cdef struct Features:
    double multiply_adds  # of vectors
    double narrow_multiply_adds  # those of them in tiles of one vector or one row, which stall
    double distant_multiply_adds  # those by direct and im2col that wait for large filters
    double dot_multiply_adds  # those in dot products
    double col2im_multiply_adds  # which come in shallow GEMMs
    double source_loads  # of unaligned vectors, by direct and im2col
    double dot_products  # each of which ends in a sum across the lanes
    double moved_vectors  # that are packed, fetched from the weight or stored
    double transposed_vectors  # by the implicit GEMM
    double copied_rows  # each of which starts a loop
    double strided_elements  # that are copied one at a time
    double reordered_weights  # likewise
    double col2im_scatters  # of one tap's columns
    double tile_points  # vectors through Winograd's input and output transforms
    double long_points  # the same, times the pairs of points that the two axes have beyond six
    double depth_points  # the tile points that are transformed along the depth too
    double phased_points  # those whose phases are packed from planes, or read at a stride
    double row_points  # vectors through the transforms of row pairs
    double filter_points  # vectors through Winograd's filter transforms
    double guarded_taps  # vectors of its weight's gradient, which are stored, judged and added
    double winograd_frames, winograd_calls  # fixed costs: per planar frame and block, and per pass


# After changing a kernel or a count, build, run `python -m benchmarks.fit_costs` and paste the
# table that it prints. These are nanoseconds on a Zen 3 core with AVX2.
cdef Features COSTS = Features(
    multiply_adds=0.167, narrow_multiply_adds=0.0855, distant_multiply_adds=0.00315,
    dot_multiply_adds=0.00708, col2im_multiply_adds=0.223, source_loads=0.0969, dot_products=1.1,
    moved_vectors=1.02, transposed_vectors=2.41, copied_rows=1.66, strided_elements=0.44,
    reordered_weights=0.746, col2im_scatters=29.2, tile_points=2.37, long_points=0.185,
    depth_points=0.606, phased_points=0.787, row_points=1.28, filter_points=1.44, guarded_taps=9.22,
    winograd_frames=192, winograd_calls=1610,
)

# These are those of an Ice Lake core with AVX-512. Its vectors take twice as long to move, but not
# to multiply.
cdef Features AVX512_COSTS = Features(
    multiply_adds=0.189, narrow_multiply_adds=0.173, distant_multiply_adds=0,
    dot_multiply_adds=0.171, col2im_multiply_adds=0.258, source_loads=0.343, dot_products=1.61,
    moved_vectors=2.58, transposed_vectors=4.84, copied_rows=2.25, strided_elements=0.395,
    reordered_weights=0.759, col2im_scatters=47.6, tile_points=4.14, long_points=0.433,
    depth_points=2.76, phased_points=3.14, row_points=2.7, filter_points=2.69, guarded_taps=20.6,
    winograd_frames=192, winograd_calls=427,
)


cdef inline const Features* costs_of(const GemmKernels* kernels) noexcept nogil:
    return &AVX512_COSTS if kernels.lanes * sizeof(real) == 64 else &COSTS
