"""Small valid models, each with its feed: the forms that ONNX's node tests leave out."""

import numpy as np

from support.onnx_models import one_node, parse

BRANCHES = """
model (float[n, 4] x, int64 rate) => (float[n, 4] y, float[n, 4] z) {
    usual = Constant<value_int = 16>()
    is_usual = Equal(rate, usual)
    shifted = Add(x, bias)
    y, z = If(is_usual) <
        then_branch = yes () => (a, b) {
            a = MatMul(shifted, weight)
            count = Size(x)
            four = Constant<value_int = 4>()
            is_row = Equal(count, four)
            b = If(is_row) <
                then_branch = row () => (c) { c = Neg(a) },
                else_branch = rows () => (d) { d = Softmax<axis = 0>(shifted) }
            >
        },
        else_branch = no () => (e, f) { e = Identity(x) f = Mul(shifted, bias) }
    >
}
"""
FUNCTIONS = """
model (float[n, 4] x) => (float[n, 4] y) {
    a = local.Block<slope = 0.3>(x, weight)
    y = local.Block(a, weight, bias)
}
<domain: "local", opset_import: ["": 17, "local": 1]>
Block <slope: float = 0.1> (x, w, b) => (y) {
    a = Gemm(x, w, b)
    y = local.Leaky<alpha: float = @slope>(a)
}
<domain: "local", opset_import: ["": 17]>
Leaky <alpha> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }
"""
CLASSIFIER = """
model (float[n, 3, h, w] image) => (float[n, 4] scores) {
    convolved = Conv<pads = [1, 1, 1, 1]>(image, filters, bias)
    normal = BatchNormalization(convolved, bias, bias, bias, variance)
    features = Relu(normal)
    pooled = GlobalAveragePool(features)
    batch = Shape<end = 1>(pooled)
    rest = Constant<value_ints = [-1]>()
    shape = Concat<axis = 0>(batch, rest)
    flat = Reshape(pooled, shape)
    logits = Gemm<transB = 1>(flat, weight, bias)
    scores = Softmax(logits)
}
"""


def floats(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def float_list(*items):
    return np.array(items, np.float32)


def weights(rng):
    shapes = {"weight": (4, 4), "bias": (4,), "filters": (4, 3, 3, 3)}
    arrays = {name: floats(rng, *shape) for name, shape in shapes.items()}
    return arrays | {"variance": float_list(1, 2, 3, 4)}


def classifier(rng):
    return parse(CLASSIFIER, **weights(rng))


def networks(rng):
    yield classifier(rng), {"image": floats(rng, 2, 3, 5, 6)}
    yield parse(FUNCTIONS, **weights(rng)), {"x": floats(rng, 3, 4)}
    for rows, rate in (1, 16), (3, 16), (3, 8):
        yield parse(BRANCHES, **weights(rng)), {"x": floats(rng, rows, 4), "rate": np.array(rate)}


def old_forms(rng):
    x, vector = floats(rng, 2, 4, 1, 6), floats(rng, 4)
    yield one_node("Clip", 9, x, min=-0.5, max=0.25)
    yield one_node("Clip", 9, x, max=0.25)
    yield one_node("Clip", 11, x, None, np.float32(0.5))
    yield one_node("Slice", 9, x, starts=[1, -4], ends=[3, 100], axes=[1, 3])
    yield one_node("Slice", 9, x, starts=[1, 0], ends=[2, -1])
    yield one_node("Pad", 9, x, pads=[0, 0, 1, 2, 0, 1, 0, -1], value=2.5)
    yield one_node("Pad", 10, x, pads=[0, 0, 0, 2, 0, 0, 0, 3], mode="reflect")
    yield one_node("Squeeze", 9, x)
    yield one_node("Squeeze", 11, x, axes=[-2])
    yield one_node("Unsqueeze", 11, x, axes=[-1, 0, 3])
    yield one_node("Split", 9, x, outputs=2, axis=3, split=[2, 4])
    yield one_node("Split", 11, x, outputs=3, axis=-1)
    yield one_node("Dropout", 9, x, ratio=0.3)
    yield one_node("Gemm", 9, x[0, :, 0], floats(rng, 5, 4), floats(rng, 1), transA=1, transB=1)
    yield one_node("PRelu", 9, x, floats(rng, 4, 1, 1))
    yield one_node("BatchNormalization", 7, x, vector, -vector, vector, abs(vector), spatial=1)
    statistics = vector, abs(vector)
    yield one_node(
        "BatchNormalization", 15, x, vector, -vector, *statistics, outputs=3, training_mode=1
    )
    yield one_node("GroupNormalization", 18, x, vector[:2], vector[2:], num_groups=2)
    yield one_node("Upsample", 7, x, scales=[1.0, 1.0, 2.0, 1.5])
    for name in "Softmax", "LogSoftmax":
        yield one_node(name, 9, x)
        for axis in 0, 2, -1:
            yield one_node(name, 11, x, axis=axis)
    for kind in "Mean", "Sum", "Max", "Min", "Prod", "L1", "L2", "SumSquare":
        yield one_node(f"Reduce{kind}", 11, x, axes=[-1, 1], keepdims=0)
        yield one_node(f"Reduce{kind}", 9, x)
    for mode in "nearest", "linear":
        yield one_node("Upsample", 9, x, float_list(1, 1, 3, 2.5), mode=mode)
        yield one_node("Resize", 10, x, float_list(1, 1, 2, 0.7), mode=mode)
        yield one_node("Resize", 11, x, float_list(), float_list(), [2, 4, 3, 9], mode=mode)


def rare_forms(rng):
    x, vector = floats(rng, 2, 4, 4, 6), floats(rng, 4)
    whole = rng.integers(-9, 10, (3, 4))
    yield one_node("Div", 14, whole, [2, -3, 4, -5])
    yield one_node("Mod", 13, whole, [2, -3, 4, -5])
    yield one_node("Mod", 13, x, float_list(-0.75), fmod=1)
    for name in "Atan", "Sign", "Softsign", "ThresholdedRelu", "LpNormalization":
        yield one_node(name, 13, x * (x[..., :1] > 0))
    yield one_node("Sign", 13, whole.astype(np.uint8))
    yield one_node("Celu", 12, x, alpha=0.5)
    yield one_node("Xor", 13, x > 0, vector[:, None] > 0)
    yield one_node("IsInf", 13, float_list(1, np.inf, -np.inf, np.nan), detect_negative=0)
    yield one_node("ArgMin", 13, np.int32([[3, -(2**31), 0, -(2**31)]]), axis=1)
    yield one_node("ReduceLogSum", 13, abs(x), axes=[1])
    yield one_node("ReduceLogSumExp", 13, x * 100, axes=[1, 3], keepdims=0)
    yield one_node("RMSNormalization", 23, x, floats(rng, 4, 6), axis=2)
    yield one_node("Pow", 15, x, np.int64(3))
    yield one_node("Cast", 13, x * 5, to=6)
    yield one_node("Where", 16, x > 0, x, np.float32(1), fed=2)
    yield one_node("Mean", 13, x, x[0], x[0, 0], fed=2)
    yield one_node("MatMul", 13, vector, x)
    yield one_node("Gather", 13, x, np.int64(-1), axis=2)
    yield one_node("Gather", 13, x, [[0, -2], [3, 3]], axis=-1, fed=2)
    yield one_node("Reshape", 14, x, [0, -1, 3], fed=2)
    yield one_node("Expand", 13, vector, [3, 2, 1])
    yield one_node("Tile", 13, x, [1, 2, 0, 3])
    yield one_node("Tile", 13, whole, [2, 3])
    yield one_node("Concat", 13, x, x[:, :0], x[:, :1], axis=-3, fed=2)
    yield one_node("Split", 18, x, outputs=3, axis=3, num_outputs=3)
    yield one_node("Transpose", 13, x, perm=[2, 0, 3, 1])
    yield one_node("Flatten", 13, x, axis=4)
    yield one_node("Range", 11, np.int64(7), np.int64(-2), np.int64(-3))
    yield one_node("ConstantOfShape", 9, [2, 3])
    yield one_node("ArgMax", 13, whole, axis=1, select_last_index=1, keepdims=0)
    yield one_node("DepthToSpace", 13, x, blocksize=2, mode="CRD")
    yield one_node("SpaceToDepth", 13, x, blocksize=2)
    yield one_node("LRN", 13, x, size=3, alpha=0.5)
    yield one_node("InstanceNormalization", 13, x, vector, -vector)
    yield one_node("LayerNormalization", 17, x, floats(rng, 4, 6), axis=2, outputs=3)
    yield one_node(
        "MaxUnpool", 11, x[:1, :1, :1, :2], [[[[1, 6]]]], kernel_shape=[2, 2], strides=[2, 2]
    )


def window(rng, axes, same=True):
    """Random attributes of a sliding window, which fits an axis of length 9."""
    kernel = rng.integers(1, 4, axes)
    attributes = {"kernel_shape": kernel.tolist(), "strides": rng.integers(1, 4, axes).tolist()}
    if same and rng.random() < 0.4:
        attributes["strides"] = np.minimum(attributes["strides"], kernel).tolist()
        return attributes | {"auto_pad": str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))}
    pads = rng.integers(0, np.tile(kernel, 2)).tolist()
    return attributes | {"pads": pads, "dilations": rng.integers(1, 3, axes).tolist()}


def images(rng, planes, axes):
    return floats(rng, rng.integers(1, 3), planes, *rng.integers(6, 10, axes))


def convolutions(rng):
    for axes in [1, 2, 3] * 8:
        groups, attributes = int(rng.integers(1, 4)), window(rng, axes)
        kernel, bias = attributes["kernel_shape"], floats(rng, 3 * groups)
        x, attributes["group"] = images(rng, 2 * groups, axes), groups
        yield one_node("Conv", 11, x, floats(rng, 3 * groups, 2, *kernel), bias, **attributes)
        attributes["output_padding"] = rng.integers(0, attributes["strides"]).tolist()
        yield one_node(
            "ConvTranspose", 11, x, floats(rng, 2 * groups, 3, *kernel), bias, **attributes
        )
    for size in [8, 9], [7, 6]:
        x, weight = floats(rng, 1, 2, 4, 4), floats(rng, 2, 3, 3, 3)
        yield one_node("ConvTranspose", 11, x, weight, strides=[2, 2], output_shape=size)


def poolings(rng):
    for axes in [1, 2, 3] * 8:
        x, attributes = images(rng, 3, axes), window(rng, axes)
        attributes["ceil_mode"], option = rng.integers(0, 2, 2).tolist()
        yield one_node("MaxPool", 12, x, **attributes)
        yield one_node("MaxPool", 12, x, outputs=2, storage_order=option, **attributes)
        yield one_node("LpPool", 18, x, p=2 + option, **attributes)
        if option and attributes["ceil_mode"]:
            attributes.pop("dilations", None)
        yield one_node("AveragePool", 19, x, count_include_pad=option, **attributes)


def resizings(rng):
    rules = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"]
    for rule in [*rules, "asymmetric", "tf_crop_and_resize"]:
        for mode in ["nearest", "nearest", "linear", "cubic"] * 2:
            attributes = {"mode": mode, "coordinate_transformation_mode": rule}
            if mode == "nearest":
                roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
                attributes["nearest_mode"] = str(rng.choice(roundings))
            elif rule != "tf_crop_and_resize":
                attributes["antialias"] = int(rng.integers(2))
            if mode == "cubic":
                attributes |= {"exclude_outside": int(rng.integers(2)), "cubic_coeff_a": -0.5}
            x = images(rng, 2, 2)
            roi = float_list(0, 0, 0.1, -0.2, 1, 1, 0.9, 1.1) if rule.startswith("tf") else None
            scales = float_list(1, 1, *rng.choice([0.5, 0.7, 1.5, 2, 2.3], 2))
            yield one_node("Resize", 19, x, roi, scales, **attributes)
            sizes = [*x.shape[:2], *rng.choice([1, 2, 5, 12, 14], 2)]
            yield one_node("Resize", 19, x, roi, None, sizes, **attributes)
    yield one_node(
        "Resize", 13, images(rng, 2, 3), None, float_list(1, 1, 2, 0.5, 1.5), mode="linear"
    )
    yield one_node(
        "Resize", 13, floats(rng, 1, 4, 5, 3), None, float_list(1, 2, 2, 1), mode="linear"
    )


def samplings(rng):
    for mode, axes in ("linear", 2), ("linear", 3), ("nearest", 2), ("nearest", 3), ("cubic", 2):
        for padding in "zeros", "border", "reflection":
            for corners in 0, 1:
                x = images(rng, 3, axes)
                grid = 1.5 * floats(rng, len(x), *[4] * axes, axes)
                attributes = {"mode": mode, "padding_mode": padding, "align_corners": corners}
                yield one_node("GridSample", 20, x, grid, fed=2, **attributes)


def selections(rng):
    x = floats(rng, 3, 5, 4)
    for _ in range(30):
        starts, ends = rng.choice([-(2**62), -7, -5, -2, 0, 1, 4, 5, 2**62], (2, 2))
        yield one_node("Slice", 13, x, starts, ends, [-1, 1], rng.choice([-3, -1, 1, 2], 2))
    for mode in ["constant", "edge", "reflect", "wrap"] * 2:
        pads = rng.integers(-1, 2, 4)
        yield one_node("Pad", 19, x, pads, np.float32(3), [2, -2], mode=mode)


def indexings(rng):
    x, tied = floats(rng, 3, 5, 4), rng.integers(-2, 3, (3, 20))
    picks, places = rng.integers(-5, 5, (2, 7, 4)), [[[0, -1], [2, 3]], [[1, 1], [-1, 0]]]
    yield one_node("GatherElements", 13, x, picks, axis=1, fed=2)
    yield one_node("GatherND", 13, x, places)
    yield one_node("GatherND", 13, x, rng.integers(-4, 4, (3, 6, 2)), batch_dims=1, fed=2)
    yield one_node("ScatterND", 13, x, places, floats(rng, 2, 2, 4), fed=3)
    for reduction in "add", "mul", "max", "min":
        updates = floats(rng, *picks.shape)
        yield one_node("ScatterElements", 18, x, picks, updates, axis=-2, reduction=reduction)
    yield one_node("TopK", 9, x, outputs=2, k=2, axis=1)
    for flag in 0, 1:
        yield one_node("TopK", 11, tied, [7], outputs=2, largest=flag)
        yield one_node("Trilu", 14, x, np.int64(-1), upper=flag, fed=1 + flag)
        yield one_node("OneHot", 11, picks, np.int64(4), float_list(-1, 2), axis=flag - 1)
        yield one_node("CumSum", 14, x, np.int64(1), exclusive=flag)
        yield one_node("CumSum", 14, tied, np.int32(-1), exclusive=flag, reverse=1)


def contractions(rng):
    for equation, *shapes in [
        ("bhid,bhjd->bhij", (2, 3, 4, 5), (2, 3, 6, 5)),
        ("bchw, bkc -> bkhw", (2, 3, 4, 5), (1, 6, 3)),
        ("...ij,...jk->...ki", (2, 3, 4, 5), (2, 1, 5, 6)),
        ("ij,jk,kl->li", (2, 3), (3, 4), (4, 5)),
        ("ia,jb->ji", (2, 3), (4, 5)),
        ("kj,ji", (2, 3), (3, 4)),
        ("i,i", (3,), (3,)),
        ("b...a", (2, 3, 4)),
        ("ijk->kj", (2, 3, 4)),
    ]:
        yield one_node("Einsum", 12, *(floats(rng, *s) for s in shapes), equation=equation, fed=2)


def recurrences(rng):
    steps, batch, features, hidden = 4, 3, 2, 5
    for name, gates in ("LSTM", 4), ("GRU", 3), ("RNN", 1):
        for direction in ["forward", "reverse", "bidirectional"] * 4:
            count = 1 + (direction == "bidirectional")
            optional = [
                floats(rng, count, 2 * gates * hidden),
                rng.integers(1, steps + 1, batch, np.int32),
                floats(rng, count, batch, hidden),
                *[floats(rng, count, batch, hidden), floats(rng, count, 3 * hidden)] * (gates - 3),
            ]
            attributes = {"direction": direction, "hidden_size": hidden}
            if option := {"LSTM": "input_forget", "GRU": "linear_before_reset"}.get(name):
                attributes[option] = int(rng.integers(2))
            if rng.random() < 0.3:
                attributes["clip"] = 0.8
            if rng.random() < 0.3:
                attributes["activations"] = ["Sigmoid", "Relu", "Tanh"][: max(gates - 1, 1)] * count
            yield one_node(
                name,
                14,
                floats(rng, steps, batch, features),
                floats(rng, count, gates * hidden, features),
                floats(rng, count, gates * hidden, hidden) / 2,
                *(array if rng.random() < 0.6 else None for array in optional),
                fed=int(rng.choice([1, 9])),
                outputs=max(gates - 1, 2),
                **attributes,
            )


FAMILIES = (
    networks,
    old_forms,
    rare_forms,
    convolutions,
    poolings,
    resizings,
    samplings,
    selections,
    indexings,
    contractions,
    recurrences,
)
