"""Draws ONNX models out of the patterns that the passes and the scheduler look for."""

import math

import numpy as np
from onnx import TensorProto, helper, numpy_helper

CHANNELS = [1, 2, 3, 5, 8, 12, 16, 17, 24, 33, 48]


class Drawing:
    """Each method that is named in MOVES takes an image's name and returns another's."""

    def __init__(self, rng):
        self.rng, self.nodes, self.weights = rng, [], []
        self.axes = self.pick([1, 2, 2, 2, 2, 3])
        size = rng.integers(1, [70, 30, 10][self.axes - 1], self.axes).tolist()
        self.shapes = {"x": (self.pick([1, 1, 2, 3]), self.pick(CHANNELS), *size)}

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def constant(self, elements, dtype=np.float32):
        name = f"c{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(elements, dtype), name))
        return name

    def integers(self, *elements):
        return self.constant(elements, np.int64)

    def noise(self, *shape, scale=1.0):
        return self.constant(scale * self.rng.standard_normal(shape))

    def node(self, operator, *inputs, shape=None, **attributes):
        """Only a value that is given a shape is an image, and can be picked again."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        if shape is not None:
            self.shapes[name] = tuple(map(int, shape))
        return name

    def same(self, operator, x, *others, **attributes):
        return self.node(operator, x, *others, shape=self.shapes[x], **attributes)

    def like(self, x, axes):
        """Another image, or this one, with x's lengths along the axes."""
        own = self.shapes[x]
        return self.pick([y for y, s in self.shapes.items() if all(s[i] == own[i] for i in axes)])

    def convolve(self, x, outputs=None, groups=1, kernel=None):
        batch, inputs, *size = self.shapes[x]
        outputs = outputs or self.pick([inputs, *CHANNELS])
        kernel = np.resize(kernel or self.pick([1, 1, 3, 3, 3, 2, 5, (1, 3), (3, 1)]), self.axes)
        stride, dilation = self.pick([1, 1, 1, 2]), self.pick([1, 1, 1, 2])
        reach = (kernel - 1) * dilation + 1
        before = self.pick([reach // 2, reach // 2, 0 * reach])
        after = np.maximum(self.pick([reach - 1 - before, 0 * reach]), reach - size - before).clip(
            0
        )
        size = (size + before + after - reach) // stride + 1
        terms = inputs // groups * kernel.prod()
        weight = self.noise(outputs, inputs // groups, *kernel, scale=terms**-0.5)
        return self.node(
            "Conv",
            *[x, weight, self.noise(outputs)][: self.pick([2, 3])],
            shape=(batch, outputs, *size),
            group=groups,
            strides=[stride] * self.axes,
            dilations=[dilation] * self.axes,
            pads=[*before.tolist(), *after.tolist()],
        )

    def depthwise(self, x):
        planes = self.shapes[x][1]
        groups = self.pick([planes, planes, math.gcd(planes, 4)])
        return self.convolve(x, planes * self.pick([1, 1, 1, 2]), groups, self.pick([3, 3, 5]))

    def bottleneck(self, x):
        wide = self.activate(self.convolve(x, self.pick(CHANNELS), kernel=1))
        y = self.convolve(self.activate(self.depthwise(wide)), self.shapes[x][1], kernel=1)
        return self.same("Add", y, x) if self.shapes[y] == self.shapes[x] else y

    def transposed(self, x):
        batch, inputs, *size = self.shapes[x]
        outputs, (kernel, pad) = self.pick(CHANNELS), self.pick([(2, 0), (4, 1), (3, 0)])
        weight = self.noise(inputs, outputs, *[kernel] * self.axes, scale=inputs**-0.5)
        shape = (batch, outputs, *(2 * n - 2 + kernel - 2 * pad for n in size))
        options = {"strides": [2] * self.axes, "pads": [pad] * 2 * self.axes}
        return self.node("ConvTranspose", x, weight, shape=shape, **options)

    def by_channel(self, x):
        return self.noise(self.shapes[x][1], *[1] * self.axes)

    def activate(self, x):
        def gated(gate):
            return self.same("Mul", x, gate)

        def erf_gate():
            return self.node("Add", self.node("Erf", self.node("Div", x, 2**0.5)), 1)

        plain = ["Relu", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSwish", "Elu", "Abs", "Mish"]
        spellings = [
            lambda: self.same(self.pick(plain), x),
            lambda: self.same(self.pick(plain), x),
            lambda: self.same("Clip", x, self.pick([0, -1]), self.pick([6, 0.5])),
            lambda: self.same("PRelu", x, self.by_channel(x)),
            lambda: gated(self.same("Sigmoid", x)),
            lambda: self.same("Div", gated(self.node("Clip", self.node("Add", x, 3), 0, 6)), 6),
            lambda: self.same("Mul", gated(erf_gate()), 0.5),
        ]
        return self.pick(spellings)()

    def affine(self, x):
        if self.rng.random() < 0.3:
            planes = self.shapes[x][1]
            vectors = [self.noise(planes) for _ in range(3)]
            return self.same("BatchNormalization", x, *vectors, self.rng.uniform(0.5, 2, planes))
        shape = [n if self.rng.random() < 0.3 else 1 for n in self.shapes[x]]
        operand = self.pick([self.by_channel(x), self.noise(), self.noise(*shape)])
        inputs = self.pick([(x, operand), (operand, x)])
        return self.node(self.pick(["Add", "Sub", "Mul"]), *inputs, shape=self.shapes[x])

    def combine(self, x):
        y = self.like(x, range(self.axes + 2))
        return self.same(self.pick(["Add", "Add", "Add", "Sub", "Max"]), x, y)

    def excite(self, x):
        shape = self.shapes[x][:2] + (1,) * self.axes
        pooled = self.node("GlobalAveragePool", x, shape=shape)
        y = self.same("Mul", x, self.same("HardSigmoid", self.convolve(pooled, shape[1], kernel=1)))
        return self.pick([y, self.same("Add", x, y)])

    def normalise(self, x):
        """The large epsilon keeps a few nearly equal elements from magnifying the rounding."""
        vectors = [self.noise(self.shapes[x][1]) for _ in range(2)]
        if self.rng.random() < 0.4:
            return self.same("InstanceNormalization", x, *vectors, epsilon=0.5)
        axes = self.integers(*self.pick([[1], [-1], range(2, self.axes + 2)]))
        centred = self.same("Sub", x, self.node("ReduceMean", x, axes))
        variance = self.node("ReduceMean", self.node("Pow", centred, 2), axes)
        return self.same("Div", centred, self.node("Sqrt", self.node("Add", variance, 0.5)))

    def softmax(self, x):
        return self.same("Softmax", x, axis=self.pick([1, -1]))

    def join(self, x):
        axis = self.pick([1, 1, 1, 2])
        others = [i for i in range(self.axes + 2) if i != axis]
        parts = [x, *(self.like(x, others) for _ in range(self.pick([1, 1, 2])))]
        parts = parts[:: self.pick([1, -1])]
        shape = list(self.shapes[x])
        shape[axis] = sum(self.shapes[part][axis] for part in parts)
        return self.node("Concat", *parts, axis=axis, shape=shape)

    def cut(self, x):
        shape, axis = list(self.shapes[x]), self.pick([1, 1, 2, self.axes + 1])
        start, step = int(self.rng.integers(shape[axis])), self.pick([1, 1, 1, 2, -1])
        stop = 1000 if step > 0 else -1000
        shape[axis] = len(range(shape[axis])[start:stop:step])
        return self.node("Slice", x, *map(self.integers, (start, stop, axis, step)), shape=shape)

    def shuffle(self, x):
        batch, planes, *size = self.shapes[x]
        split = self.node("Reshape", x, self.integers(batch, math.gcd(planes, 6), -1, *size))
        swapped = self.node("Transpose", split, perm=[0, 2, 1, *range(3, self.axes + 3)])
        return self.node("Reshape", swapped, self.node("Shape", x), shape=self.shapes[x])

    def linear(self, x):
        (batch, inputs, *size), last = self.shapes[x], self.axes + 1
        outputs = self.pick([inputs, *CHANNELS])
        rows = self.node("Transpose", x, perm=[0, *range(2, last + 1), 1])
        y = self.node("MatMul", rows, self.noise(inputs, outputs, scale=inputs**-0.5))
        y = self.node("Add", y, self.noise(outputs))
        back = [0, last, *range(1, last)]
        return self.node("Transpose", y, perm=back, shape=(batch, outputs, *size))

    def pad(self, x):
        shape = np.array(self.shapes[x])
        widths = np.minimum(self.rng.integers(0, 3, (2, len(shape))), shape - 1)
        widths[:, :2] = 0
        mode = self.pick(["constant", "reflect", "edge"])
        y = self.node("Pad", x, self.integers(*widths.flat), mode=mode, shape=shape + widths.sum(0))
        return self.convolve(y) if self.rng.random() < 0.7 else y

    def pool(self, x):
        (batch, planes, *size), stride = self.shapes[x], self.pick([1, 2])
        kernel, pad = self.pick([(3, 1), (2, 0), (5, 2)] if min(size) > 1 else [(3, 1)])
        return self.node(
            self.pick(["MaxPool", "AveragePool"]),
            x,
            shape=(batch, planes, *((n + 2 * pad - kernel) // stride + 1 for n in size)),
            kernel_shape=[kernel] * self.axes,
            strides=[stride] * self.axes,
            pads=[pad] * 2 * self.axes,
        )

    def enlarge(self, x):
        scales = [1, 1] + [2] * self.axes
        mode = self.pick(["nearest", "linear"] if self.axes > 1 else ["nearest"])
        return self.node(
            "Resize", x, "", scales, mode=mode, shape=np.multiply(self.shapes[x], scales)
        )


MOVES = (
    "convolve convolve convolve depthwise bottleneck transposed activate activate activate affine "
    "affine combine combine excite normalise softmax join join cut shuffle linear pad pool enlarge"
)


def random_model(rng):
    """A model and its input. Some values have several readers, and some are outputs too."""
    drawing, x = Drawing(rng), "x"
    for _ in range(rng.integers(3, 16)):
        small = [name for name, shape in drawing.shapes.items() if math.prod(shape) < 100_000]
        x = x if x in small and rng.random() < 0.75 else drawing.pick(small or ["x"])
        x = getattr(drawing, drawing.pick(MOVES.split()))(x)
    made = list(drawing.shapes)[1:]
    outputs = dict.fromkeys([x, *(drawing.pick(made) for _ in range(rng.integers(3)))])

    def described(name):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, drawing.shapes[name])

    graph = helper.make_graph(
        drawing.nodes, "random", [described("x")], list(map(described, outputs)), drawing.weights
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    return model, rng.standard_normal(drawing.shapes["x"], np.float32)
