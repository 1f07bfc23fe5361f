"""A walk over arrays of one shape and any strides, in tiles of up to three axes.

The walk follows the memory of the first array. Axes that continue one another in every array are
merged. If another array has a different innermost axis, a tile spans both.
"""

from .runnable cimport MOST_OPERANDS
from .types cimport State, idx


cdef enum:
    TILE_AXES = 3
    MOST_TILED_AXES = 64  # NumPy's own limit


cdef struct TiledAxis:
    idx size
    idx tile  # its length in a whole tile, which is 1 past the first TILE_AXES
    idx strides[MOST_OPERANDS]  # in elements


cdef struct TileGrid:
    TiledAxis* axis  # From the innermost outwards. There are at least TILE_AXES.
    int axes, arrays
    idx tiles, elements


cdef struct TileCursor:
    idx size[TILE_AXES]  # of this tile
    idx offsets[MOST_OPERANDS]  # of its first element in each array
    idx position[MOST_TILED_AXES]


# The arrays are not empty, and a tile has at most `most` >= 16 elements.
cdef TileGrid plan_tiling(State* state, arrays, idx most) except *

# Whether each tile is one run of the array's memory, in the tile's own order.
cdef bint has_dense_tiles(const TileGrid* tiling, int array) noexcept nogil


cdef inline idx pieces_for(const TileGrid* tiling, int threads) noexcept nogil:
    """The runs of tiles to share among threads. A few for each even out their speeds."""
    return min(tiling.tiles, 4 * threads) if threads > 1 else 1


cdef inline void measure_tile(const TileGrid* tiling, TileCursor* at) noexcept nogil:
    cdef int i
    for i in range(TILE_AXES):
        at.size[i] = min(tiling.axis[i].tile, tiling.axis[i].size - at.position[i])


cdef inline void move_along(
    const TileGrid* tiling, TileCursor* at, int i, idx steps
) noexcept nogil:
    cdef int array
    at.position[i] += steps
    for array in range(tiling.arrays):
        at.offsets[array] += steps * tiling.axis[i].strides[array]


cdef inline void seek_tile(const TileGrid* tiling, TileCursor* at, idx tile) noexcept nogil:
    cdef idx across
    cdef int i
    for i in range(MOST_OPERANDS):
        at.offsets[i] = 0
    for i in range(tiling.axes):
        at.position[i] = 0
        if tile:
            across = (tiling.axis[i].size - 1) // tiling.axis[i].tile + 1
            move_along(tiling, at, i, tile % across * tiling.axis[i].tile)
            tile //= across
    measure_tile(tiling, at)


cdef inline void next_tile(const TileGrid* tiling, TileCursor* at) noexcept nogil:
    cdef int i
    for i in range(tiling.axes):
        if at.position[i] + tiling.axis[i].tile < tiling.axis[i].size:
            move_along(tiling, at, i, tiling.axis[i].tile)
            break
        move_along(tiling, at, i, -at.position[i])
    measure_tile(tiling, at)
