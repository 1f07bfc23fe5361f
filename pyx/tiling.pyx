"""Chooses the order of a walk's axes and the shape of its tiles."""

cimport numpy as cnp
from libc.stdlib cimport llabs
from libc.string cimport memset

from .plan cimport raise_failure
from .scratch cimport scratch
from .types cimport ceil_div, round_up

cnp.import_array()


cdef enum:
    GRAIN = 16  # An axis is cut at multiples of this, which every vector divides.
    SMALL_TILE = 256  # A tile with fewer elements costs more to find than to work on.


cdef void move_inwards(TiledAxis* axis, int source, int target) noexcept:
    cdef TiledAxis moved = axis[source]
    cdef int i
    for i in range(source, target, -1):
        axis[i] = axis[i - 1]
    axis[target] = moved


cdef int read_axes(TiledAxis* axis, arrays) except -1:
    """Sorts the axes that are longer than 1 by the first array's strides, and counts them."""
    cdef cnp.ndarray first = arrays[0], array
    cdef int axes = 0, i, j
    for i in range(first.ndim - 1, -1, -1):
        if first.shape[i] > 1:
            axis[axes].size = first.shape[i]
            for j, array in enumerate(arrays):
                axis[axes].strides[j] = array.strides[i] // cnp.PyArray_ITEMSIZE(array)
            j = axes
            while j and llabs(axis[j - 1].strides[0]) > llabs(axis[axes].strides[0]):
                j -= 1
            move_inwards(axis, axes, j)
            axes += 1
    return axes


cdef bint continues(const TiledAxis* inner, const TiledAxis* outer, int arrays) noexcept:
    cdef int array
    for array in range(arrays):
        if outer.strides[array] != inner.size * inner.strides[array]:
            return False
    return True


cdef int merge_axes(TiledAxis* axis, int axes, int arrays) noexcept:
    cdef int merged = 0, i
    for i in range(axes):
        if merged and continues(&axis[merged - 1], &axis[i], arrays):
            axis[merged - 1].size *= axis[i].size
        else:
            axis[merged] = axis[i]
            merged += 1
    return merged


cdef int crossing_axis(const TileGrid* tiling) noexcept:
    """The innermost axis of the first array that has another one than the walk, or else 0."""
    cdef int array, i, innermost = 0
    for array in range(1, tiling.arrays):
        for i in range(1, tiling.axes):
            if 0 < llabs(tiling.axis[i].strides[array]) < llabs(
                tiling.axis[innermost].strides[array]
            ):
                innermost = i
        if innermost:
            break
    return innermost


cdef idx even_cut(idx size, idx most) noexcept:
    """The length of nearly equal parts of an axis, of at most `most` each."""
    cdef idx grain = GRAIN
    if size <= most:
        return size
    while grain > most:
        grain //= 2
    return round_up(ceil_div(size, ceil_div(size, most // grain * grain)), grain)


cdef void shape_tiles(TileGrid* tiling, idx most) noexcept:
    cdef TiledAxis* axis = tiling.axis
    cdef int crossing = crossing_axis(tiling), longest = 2, i
    cdef idx side = GRAIN
    if crossing:
        move_inwards(axis, crossing, 1)
        while 4 * side * side <= most:
            side *= 2
        if 4 * most >= side * axis[0].size:  # Whole rows stay dense, which outweighs a flat tile.
            side = min(side, most // axis[0].size)
        axis[0].tile = even_cut(axis[0].size, most // min(axis[1].size, side))
    else:
        axis[0].tile = even_cut(axis[0].size, most)
        if 4 * axis[0].size >= most:
            return  # A single row is dense in more arrays than several would be.
    axis[1].tile = even_cut(axis[1].size, most // axis[0].tile)
    if axis[0].size * axis[1].size * axis[2].size < SMALL_TILE:
        for i in range(3, tiling.axes):
            if axis[i].size > axis[longest].size:
                longest = i
        move_inwards(axis, longest, 2)
    axis[2].tile = even_cut(axis[2].size, most // (axis[0].tile * axis[1].tile))


cdef TileGrid plan_tiling(State* state, arrays, idx most) except *:
    cdef cnp.ndarray first = arrays[0]
    if not 0 < len(arrays) <= MOST_OPERANDS or not first.size:
        raise ValueError(f"expected at most {MOST_OPERANDS} arrays that are not empty")
    for array in arrays:
        if not cnp.PyArray_SAMESHAPE(first, <cnp.ndarray?>array):
            raise ValueError(f"the arrays have shapes {arrays[0].shape} and {array.shape}")
    cdef TiledAxis found[MOST_TILED_AXES]
    cdef int merged = merge_axes(found, read_axes(found, arrays), len(arrays)), i
    cdef TileGrid tiling = TileGrid(
        axis=NULL, axes=max(merged, <int>TILE_AXES), arrays=len(arrays), tiles=1,
        elements=first.size,
    )
    tiling.axis = <TiledAxis*>scratch(state, tiling.axes, sizeof(TiledAxis))
    raise_failure(state)
    for i in range(tiling.axes):
        if i >= merged:
            memset(&found[i], 0, sizeof(TiledAxis))
            found[i].size = 1
        found[i].tile = 1
        tiling.axis[i] = found[i]
    shape_tiles(&tiling, most)
    for i in range(tiling.axes):
        tiling.tiles *= ceil_div(tiling.axis[i].size, tiling.axis[i].tile)
    return tiling


cdef bint has_dense_tiles(const TileGrid* tiling, int array) noexcept nogil:
    cdef idx run = 1
    cdef bint whole = True
    cdef int i
    for i in range(TILE_AXES):
        if tiling.axis[i].tile > 1:
            if not whole or tiling.axis[i].strides[array] != run:
                return False
            run, whole = run * tiling.axis[i].tile, tiling.axis[i].tile == tiling.axis[i].size
    return True
