"""Sums and products that stay accurate, however many or large their terms.

NumPy adds pairwise only along the axis that is contiguous in memory. Along any other, and within
a matrix product, it keeps a running total, which drifts by 1% over a million like float32 terms.
"""

from math import prod

import numpy as np
from numpy.typing import DTypeLike

from ._values import Array, along, summed

RUN = 64  # The most terms in a running total.
PAIRWISE_RUN = 8192  # NumPy's buffer size, beyond which a sum may not be pairwise.
# The longest inner axis of one matrix product. At these, a running total of like terms loses half
# of the promised accuracy.
SINGLE_DEPTH, DOUBLE_DEPTH = 512, 16384
PARTIAL_PRODUCTS = 2**16  # How many elements of them one call makes, to stay in cache.


def _sum_along(terms: Array, axis: int, dtype: DTypeLike | None) -> Array:
    length, shape, strides = terms.shape[axis], terms.shape, terms.strides
    tight = [i for i in range(terms.ndim) if shape[i] > 1 and abs(strides[i]) <= terms.itemsize]
    is_pairwise = tight == [axis]
    run = PAIRWISE_RUN if is_pairwise else RUN
    if length <= run:
        sums: Array = terms.sum(axis, dtype, keepdims=True)
        return sums
    whole = length - length % run
    # The runs interleave, unless they are summed pairwise, which keeps NumPy's inner loop long.
    split = (length // run, run) if is_pairwise else (run, length // run)
    runs = terms[along(axis, slice(whole))].reshape(*shape[:axis], *split, *shape[axis + 1 :])
    sums = _sum_along(runs.sum(axis + is_pairwise, dtype), axis, dtype)
    if whole < length:
        sums += _sum_along(terms[along(axis, slice(whole, None))], axis, dtype)
    return sums


def total(
    terms: Array,
    *axes: int,
    keepdims: bool = False,
    mean: bool = False,
    dtype: DTypeLike | None = None,
) -> Array:
    """The sum or the mean along `axes`, as a new array. It overflows only if the result does."""
    count, first = prod(terms.shape[axis] for axis in axes), terms.ndim - len(axes)
    if len(axes) > 1 and axes == tuple(range(first, terms.ndim)) and not keepdims:
        terms, axes = terms.reshape(*terms.shape[:first], count), (first,)  # One long inner loop.

    def add(terms: Array) -> Array:
        for axis in axes:
            terms = _sum_along(terms, axis % terms.ndim, dtype)
        return terms / count if mean else terms

    try:
        with np.errstate(over="raise"):
            sums = add(terms) if axes else terms.astype(dtype or terms.dtype)
    except FloatingPointError:
        headroom = 2.0 ** count.bit_length()
        sums = add(terms / headroom) * headroom
    return sums if keepdims else sums.squeeze(axes)


def matmul(a: Array, b: Array) -> Array:
    """a @ b, for two matrices or two equal batches of them, of one dtype."""
    length, depth = a.shape[-1], SINGLE_DEPTH if a.itemsize < 8 else DOUBLE_DEPTH
    if length <= depth or length != b.shape[-2]:  # NumPy refuses a mismatch.
        short: Array = np.matmul(a, b, casting="equiv")
        return short
    count = length // depth
    whole = count * depth
    lefts = a[..., :whole].reshape(*a.shape[:-1], count, depth).swapaxes(-2, -3)
    rights = b[..., :whole, :].reshape(*b.shape[:-2], count, depth, b.shape[-1])
    step = PARTIAL_PRODUCTS // (prod(a.shape[:-1]) * b.shape[-1] or 1) or 1

    def partial_sum(start: int) -> Array:
        part = np.s_[..., start : start + step, :, :]
        products = matmul(lefts[part], rights[part])
        return total(products, -3) if step > 1 else products.squeeze(-3)

    sums: Array = summed(map(partial_sum, range(0, count, step)))
    if whole < length:
        sums += matmul(a[..., whole:], b[..., whole:, :])
    return sums


def add_at(target: Array, rows: Array, terms: Array) -> None:
    """Adds terms[i] to target[rows[i]] for each i. A row may come any number of times."""
    if terms.ndim == 1 and not ((ordered := np.sort(rows))[RUN:] == ordered[:-RUN]).any():
        np.add.at(target, rows, terms)  # It keeps running totals, and is quick only for scalars.
        return
    rows = rows.astype(np.int64) % (len(target) or 1)
    order = np.argsort(rows, kind="stable")
    starts = np.flatnonzero(np.diff(rows[order], prepend=-1))
    target[rows[order[starts]]] += np.add.reduceat(terms[order], starts)  # This is pairwise.
