"""Draws graphs that no exporter would write: any rank, strange strides and empty axes."""

import numpy as np

from thnn_cy.graph.operators.convolution import Convolution, TransposedConvolution
from thnn_cy.graph.operators.elementwise import Cast, apply, clip
from thnn_cy.graph.operators.indexing import Gather, Pad
from thnn_cy.graph.operators.matmul import Matmul
from thnn_cy.graph.operators.norms import LocalResponse, Normalize
from thnn_cy.graph.operators.pooling import Pool
from thnn_cy.graph.operators.rearranging import Broadcast, Concatenate, Reshape, Slice, Transpose
from thnn_cy.graph.operators.reductions import ArgMax, Reduce, Softmax
from thnn_cy.graph.operators.sampling import Resample, Taps
from thnn_cy.graph.operators.window import Window
from thnn_cy.graph.values import constant

LENGTHS = [1, 1, 1, 2, 2, 3, 4, 5, 8, 9, 17, 33]
LARGEST = 20_000


class Drawing:
    """Each method that is named in MOVES takes a value and returns another, or None."""

    def __init__(self, rng, x):
        self.rng, self.values = rng, [x]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def axis(self, x):
        return int(self.rng.integers(x.ndim))

    def axes(self, x):
        return tuple(sorted({self.axis(x) for _ in range(self.pick([1, 1, 2, 4]))}))

    def noise(self, x, *shape, scale=1):
        return constant(scale * self.rng.standard_normal(shape), x.dtype)

    def transpose(self, x):
        last = (0, *range(2, x.ndim), 1)[: x.ndim]
        axes = self.pick([self.rng.permutation(x.ndim), last, np.argsort(last)])
        return Transpose(tuple(map(int, axes)))(x)

    def cut(self, x):
        axis = self.axis(x)
        start, step = self.pick([None, None, 1, 2]), self.pick([1, 1, 1, 2, -1])
        return Slice(axis, range(x.shape[axis])[start : self.pick([None, -1]) : step])(x)

    def reshape(self, x):
        shape, axis = list(x.shape), self.axis(x)
        if self.rng.random() < 0.4 and x.ndim > 1:
            shape[axis : axis + 2] = [int(np.prod(shape[axis : axis + 2]))]
        else:
            factor = int(np.gcd(shape[axis], self.pick([1, 2, 3])))
            shape[axis : axis + 1] = [factor, shape[axis] // factor][:: self.pick([1, -1])]
        return Reshape(tuple(shape))(x)

    def broadcast(self, x):
        return Broadcast(tuple(self.pick([1, 3, 8]) if n == 1 else n for n in x.shape))(x)

    def gather(self, x):
        axis = self.axis(x)
        if length := x.shape[axis]:
            windows = np.add.outer(np.arange(length // 2), np.arange(length - length // 2))
            indices = self.pick([windows, self.rng.integers(-length, length, 4)])
            return Gather(axis)(x, constant(indices))

    def join(self, x):
        axis = self.pick([self.axis(x), min(1, x.ndim - 1)])
        rest = x.shape[:axis], x.shape[axis + 1 :], x.ndim
        fitting = [y for y in self.values if (y.shape[:axis], y.shape[axis + 1 :], y.ndim) == rest]
        parts = [x, *(self.pick(fitting) for _ in range(self.pick([1, 2])))]
        return Concatenate(axis)(*parts[:: self.pick([1, -1])])

    def pad(self, x):
        widths = self.rng.integers(0, 4, (x.ndim, 2)) * (self.rng.random((x.ndim, 1)) < 0.6)
        widths[: self.pick([0, 2])] = 0
        mode = self.pick(["constant", "reflect", "edge", "wrap"]) if x.size else "constant"
        return Pad(tuple(map(tuple, widths.tolist())), mode, self.pick([0, 1]))(x)

    def operand(self, x):
        """A constant or an earlier value that can be broadcast to x."""
        fitting = [
            y
            for y in self.values
            if y.ndim == x.ndim and all(n in (1, m) for n, m in zip(y.shape, x.shape, strict=True))
        ]
        axis = self.pick([self.axis(x), 1, x.ndim - 1])
        vector = self.noise(x, *(n if i == axis else 1 for i, n in enumerate(x.shape)))
        return self.pick([self.pick(fitting), self.pick(fitting), vector, self.noise(x)])

    def combine(self, x):
        function = self.pick(["add", "add", "multiply", "multiply", "subtract", "maximum", "leaky"])
        return apply(function, *(x, self.operand(x))[:: self.pick([1, 1, -1])])

    def activate(self, x):
        function = self.pick(["tanh", "silu", "hard_swish", "absolute", "clip"])
        return clip(x, -1, 2) if function == "clip" else apply(function, x)

    def reduce(self, x):
        return Reduce(self.pick(["sum", "mean", "max", "min"]), self.axes(x))(x) if x.size else None

    def argmax(self, x):
        """Only the input is free of near ties."""
        if (x := self.values[0]).size:
            return Cast(x.dtype)(ArgMax(self.axis(x))(self.transpose(x)))

    def softmax(self, x):
        return Softmax(self.axis(x), self.pick([False, True]))(x)

    def normalise(self, x):
        axes = self.pick([self.axes(x), tuple(range(min(self.pick([1, 2]), x.ndim - 1), x.ndim))])
        groups = int(np.gcd(x.shape[1], self.pick([1, 6]))) if 1 in axes else 1
        return Normalize(axes, 0.5, groups)(x)

    def local_response(self, x):
        return LocalResponse(self.pick([1, 2, 5]), 0.5, 0.75, 1)(x) if x.ndim > 1 else None

    def resample(self, x):
        def taps(axis):
            if self.rng.random() < 0.4:
                return Taps(axis, np.arange(x.shape[axis]).repeat(2)[:, None])
            shape = self.pick(LENGTHS[:9]), self.pick([1, 2, 3])
            indices = self.rng.integers(x.shape[axis], size=shape)
            return Taps(axis, indices, self.noise(x, *shape).array)

        axes = self.pick([self.axes(x), range(2, x.ndim)])
        return Resample(tuple(map(taps, axes)))(x) if x.size else None

    def multiply(self, x):
        if x.ndim > 1:
            own = Transpose((*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))(apply("tanh", x))
            weight = self.noise(x, x.shape[-1], self.pick(LENGTHS), scale=0.3)
            left = self.noise(x, self.pick(LENGTHS), x.shape[-2], scale=0.3)
            return Matmul()(*self.pick([(x, own), (own, x), (x, weight), (x, weight), (left, x)]))

    def windows(self, x):
        """None unless x is a batch of images."""
        if 3 <= x.ndim <= 5 and all(x.shape[1:]):
            kernel, stride = self.pick([1, 1, 2, 3]), self.pick([1, 1, 2])
            pads = [self.pick([0, kernel // 2]) if n >= kernel else kernel - 1 for n in x.shape[2:]]
            return tuple(Window(kernel, stride, pad, pad) for pad in pads)

    def convolve(self, x):
        if windows := self.windows(x):
            planes, kernel = x.shape[1], [window.kernel for window in windows]
            groups, outputs = self.pick([(1, planes), (1, self.pick(LENGTHS)), (planes, planes)])
            scale = (planes // groups * np.prod(kernel)) ** -0.5
            weight = self.noise(x, outputs, planes // groups, *kernel, scale=scale)
            return Convolution(windows, groups)(x, weight)

    def transposed(self, x):
        if windows := self.windows(x):
            windows = tuple(Window(window.kernel, window.stride) for window in windows)
            kernel = [window.kernel for window in windows]
            weight = self.noise(x, x.shape[1], self.pick(LENGTHS), *kernel, scale=0.3)
            return TransposedConvolution(windows, (0,) * len(kernel))(x, weight)

    def pool(self, x):
        if windows := self.windows(x):
            size = tuple(w.outputs(n) for w, n in zip(windows, x.shape[2:], strict=True))
            return Pool(self.pick(["max", "max", "sum", "mean", "padded mean"]), windows, size)(x)


MOVES = (
    "transpose transpose cut cut reshape broadcast gather join join pad combine combine combine "
    "activate reduce argmax softmax normalise normalise local_response resample multiply convolve "
    "convolve convolve transposed pool"
)


def odd_input(rng):
    shape = rng.choice(LENGTHS, rng.choice([1, 2, 3, 3, 4, 4, 4, 5, 6]))
    while shape.prod() > LARGEST // 4:
        shape[shape.argmax()] //= 2
    return rng.standard_normal(shape).astype(rng.choice([np.float32, np.float64]))


def odd_outputs(seed, x):
    """The same seed draws the same graph, whether x is an input or a constant."""
    rng = np.random.default_rng(seed)
    drawing, y = Drawing(rng, x), x
    for _ in range(rng.integers(2, 14)):
        x = y if rng.random() < 0.75 else drawing.pick(drawing.values)
        result = getattr(drawing, drawing.pick(MOVES.split()))(x)
        if result and result.size <= LARGEST:
            drawing.values.append(y := result)
    return [y, *(drawing.pick(drawing.values) for _ in range(rng.integers(3)))]
