"""The product of many arrays."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from ..values import Operator, Type, Value
from ..views import Array
from .checks import broadcast_shape, common_dtype


def product(factors: list[Array]) -> Array:
    """Of arrays, element by element. It leaves the range only if the result does."""
    try:
        with np.errstate(over="raise", under="raise"):
            return reduce(np.multiply, factors)
    except FloatingPointError:
        fractions, exponents = np.frexp(factors[0])
        for fraction, exponent in map(np.frexp, factors[1:]):
            fractions, carry = np.frexp(fractions * fraction)
            exponents += exponent + carry
        products: Array = np.ldexp(fractions, exponents)
        return products


@dataclass(frozen=True)
class Product(Operator):
    """`product`, with NumPy's broadcasting. A chain of multiplications could overflow midway."""

    def infer(self, *inputs: Value) -> Type:
        return Type(broadcast_shape(*[x.shape for x in inputs]), common_dtype(inputs))

    def evaluate(self, *inputs: Array) -> Array:
        return product(list(np.broadcast_arrays(*inputs)))
