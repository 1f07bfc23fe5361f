"""Matrix products."""

from ...graph.building.layers import matrix_product
from ...graph.building.shapes import broadcast, transposed
from ...graph.operators.elementwise import apply
from ...graph.values import Value
from .registry import operator


@operator("MatMul")
def matmul(a: Value, b: Value, /) -> Value:
    return matrix_product(a, b)


@operator("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    /,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if not a.ndim or b.ndim != 2:
        raise ValueError(f"cannot multiply {a.shape} by {b.shape}, which must be a matrix")
    if transA and a.ndim > 1:
        a = transposed(a, *range(a.ndim - 2), a.ndim - 1, a.ndim - 2)
    y = matmul(a, transposed(b, 1, 0) if transB else b)
    y = scaled(y, alpha)
    if c is None or beta == 0:
        return y
    return broadcast(apply("add", y, scaled(c, beta)), y.shape)


def scaled(x: Value, factor: float) -> Value:
    if x.dtype.kind != "f" and not (factor.is_integer() and 0 <= factor < 128):
        raise TypeError(f"scaling {x.dtype} by {factor} is not supported")
    return x if factor == 1 else apply("multiply", x, factor)
