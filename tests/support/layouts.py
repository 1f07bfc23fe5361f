"""Each layout gives an array's values another arrangement in memory."""

import tempfile

import numpy as np


def filled(view, array):
    view[...] = array
    return view


def fortran(array):
    return array.copy(order="F")


def sliced(array):
    whole = np.zeros([2 * length + 1 for length in array.shape], array.dtype)
    return filled(whole[(slice(1, None, 2),) * array.ndim], array)


def reversed_strides(array):
    return np.flip(np.flip(array).copy())


def unaligned(array):
    return filled(np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), 1), array)


def byte_swapped(array):
    return array.astype(array.dtype.newbyteorder())


def memory_mapped(array):
    with tempfile.TemporaryFile() as file:
        return filled(np.memmap(file, array.dtype, "w+", shape=array.shape), array)


def buffer(array):
    return memoryview(array.copy())


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def broadcast(array):
    return np.broadcast_to(array[:1], array.shape)


WRITABLE = (fortran, sliced, reversed_strides, unaligned, byte_swapped, memory_mapped, buffer)
