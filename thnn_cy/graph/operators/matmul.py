"""The matrix product."""

import math
from dataclasses import dataclass

import numpy as np

from ..epilogue import Fusing
from ..values import Type, Value
from ..views import Array
from .checks import common_dtype


@dataclass(frozen=True)
class Matmul(Fusing):
    """`numpy.matmul` of operands with two or more axes. The epilogue runs along the columns."""

    def infer_plain(self, a: Value, b: Value) -> Type:
        if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-2]:
            raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return Type((*batch, a.shape[-2], b.shape[-1]), common_dtype([a, b]))

    def multiply_adds(self, *inputs: Value) -> int:
        return math.prod(self.infer_plain(*inputs[:2]).shape) * inputs[0].shape[-1]

    def channel_axis(self, ndim: int) -> int:
        return ndim - 1

    def evaluate_plain(self, a: Array, b: Array) -> Array:
        return a @ b
