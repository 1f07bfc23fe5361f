"""Products, normalisations and the windows of pooling."""

from ..operators.elementwise import apply
from ..operators.matmul import Matmul
from ..operators.reductions import Reduce
from ..operators.window import Window
from ..values import Value
from .shapes import check_shape, reshaped


def matrix_product(a: Value, b: Value) -> Value:
    """As in NumPy, a vector stands for a matrix whose added axis is dropped from the result."""
    y = Matmul()(
        reshaped(a, 1, *a.shape) if a.ndim == 1 else a,
        reshaped(b, *b.shape, 1) if b.ndim == 1 else b,
    )
    *batch, rows, columns = y.shape
    return reshaped(y, *batch, *[rows] * (a.ndim > 1), *[columns] * (b.ndim > 1))


def per_channel(name: str, vector: Value, x: Value) -> Value:
    """A vector with an element for each channel of x, shaped to broadcast against it."""
    check_shape(name, vector, (x.shape[1],))
    return reshaped(vector, x.shape[1], *(1,) * (x.ndim - 2))


def affine(y: Value, scale: Value | None, bias: Value | None) -> Value:
    y = y if scale is None else apply("multiply", y, per_channel("the scale", scale, y))
    return y if bias is None else apply("add", y, per_channel("the bias", bias, y))


def batch_norm(
    x: Value, scale: Value | None, bias: Value | None, mean: Value, variance: Value, epsilon: float
) -> Value:
    """With given statistics, it is a scale and a bias for each channel."""
    scale = apply("divide", scale or 1, apply("sqrt", apply("add", variance, epsilon)))
    return affine(x, scale, apply("subtract", bias or 0, apply("multiply", mean, scale)))


def rms_norm(x: Value, axes: tuple[int, ...], epsilon: float) -> Value:
    power = Reduce("mean", axes)(apply("multiply", x, x))
    return apply("divide", x, apply("sqrt", apply("add", power, epsilon)))


def pooled_length(window: Window, length: int, ceil_mode: int) -> int:
    """In ceil mode the last window may reach past the padding, but must start before it."""
    if not ceil_mode:
        return window.outputs(length)
    count = -((window.reach - length - window.pad - window.pad_end) // window.stride) + 1
    return count - ((count - 1) * window.stride >= length + window.pad)


def trimmed(window: Window, length: int) -> Window:
    """A lone window without the taps that lie past the padding, which count for nothing."""
    window.check()
    if window.dilation > 1 or pooled_length(window, length, 1) != 1:
        return window
    return window._replace(kernel=min(window.kernel, length + window.pad + window.pad_end))
