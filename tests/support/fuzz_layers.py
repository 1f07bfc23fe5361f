"""Random layers for fuzz.py: the arguments that an operator's functions share, by name.

Most are valid. A function takes the names that it has, so a family may offer more than one needs.
"""

import math
import mmap
import re

import numpy as np

VAST = 2**31
LONG = (7, 8, 9, 15, 16, 17, 23, 31, 32, 33, 47, 64, 65, 100, 129)
MOST_ELEMENTS = 150_000
MAP_NORESERVE = 0x4000


class TooLargeError(Exception):
    """The layer that was drawn would take too long."""


def count_within(most, shape):
    """NumPy also limits the other sizes of an empty array."""
    if math.prod(shape) > most or math.prod(max(size, 1) for size in shape) >= 2**59:
        raise TooLargeError
    return math.prod(shape)


def untouched(shape, dtype):
    """Zeros that take no memory until they are written."""
    size = count_within(2**39, shape) * np.dtype(dtype).itemsize
    memory = mmap.mmap(-1, size + 1, mmap.MAP_PRIVATE | MAP_NORESERVE)
    return np.ndarray(shape, dtype, memory)


class Draw:
    """Sizes round the vector widths, and arrays. With an empty batch, a size may be 2**31."""

    def __init__(self, random, dtype):
        self.random, self.dtype = random, dtype
        self.rng = np.random.default_rng(random.getrandbits(64))
        self.batch = self.pick(0, 1, 1, 1, 2, 2, 3, 5, 8, 17, 33)
        self.long_share = self.pick(0.1, 0.3, 0.6)

    def pick(self, *values):
        return self.random.choice(values)

    def chance(self, share):
        return self.random.random() < share

    def size(self, long=LONG):
        if self.batch == 0 and self.chance(0.15):
            return VAST
        return self.pick(*long) if self.chance(self.long_share) else self.random.randint(1, 6)

    def sizes(self, count):
        return [self.size() for _ in range(count)]

    def length(self):
        return self.size((*LONG, 255, 513, 1025, 4099))

    def samples(self):
        """The optional batch axis."""
        return [] if self.batch == 1 and self.chance(0.5) else [self.batch]

    def reals(self, *shape, low=-2, high=2):
        count_within(MOST_ELEMENTS, shape)
        return self.rng.uniform(low, high, shape).astype(self.dtype)

    def indices(self, stop, *shape):
        count_within(MOST_ELEMENTS, shape)
        return self.rng.integers(min(stop, 2**20), size=shape)


def window(draw, operator, letters):
    """The scalars of a sliding window, an image that it fits, and the kernel's shape."""
    pooling = re.search("Pooling|SubSampling", operator)
    padded = not re.search(
        "Map|SubSampling|^SpatialConvolution$|conv2D|^Temporal(?!Row|.*Local)", operator
    )
    scalars, image, kernel = {}, [], []
    square = draw.chance(0.5)
    for letter in letters:
        if not (square and kernel):
            k = draw.pick(1, 2, 2, 3, 3, 3, 3, 4, 5, *([7, 17] if len(letters) < 3 else []))
            stride = draw.pick(1, 1, 1, 1, 2, 2, 3, 4, 9, k)
            pad = draw.pick(0, k // 2, draw.random.randint(0, k // 2 if pooling else k + 2))
            dilation = draw.pick(1, 1, 2, 3, 7) if "Dilated" in operator else 1
        span = dilation * (k - 1) + 1
        room = 0 if "Full" in operator else max(span - 2 * pad * padded - 1, 0)
        image.append(room + draw.size())
        kernel.append(k)
        extra = draw.random.randrange(stride)
        names = {"k": k, "d": stride, "dilation": dilation, "pad": pad, "p": pad}
        for prefix, value in (names | {"adj": extra, "a": extra}).items():
            scalars[prefix + letter] = value
        if padded and not square and draw.chance(0.04):  # Far apart, so the output stays small.
            far = draw.pick(2**16 + 1, 2**30, VAST - 1)
            wide = ("k", "d") if pooling else ("d", "dilation")[: draw.pick(1, 2)]
            scalars |= {prefix + letter: far for prefix in wide}
            scalars |= {prefix + letter: far // 2 for prefix in ("pad", "p")}
    return scalars, image, kernel


def letters_of(operator):
    return {"Te": "W", "Vo": "THW"}.get(operator[:2], "HW")


def convolution(draw, operator):
    scalars, image, kernel = window(draw, operator, letters_of(operator))
    grouped = not re.search("Map|DepthWise|conv2D|^SpatialConvolution$", operator)
    groups = draw.pick(1, 1, 1, 2, 3, 17) if grouped else 1
    ins, outs = (1, draw.pick(1, 2)) if groups > 3 else draw.sizes(2)
    samples = {"conv2Dmv": [], "conv2Dmm": [draw.batch]}.get(operator, draw.samples())
    layer = scalars | {"groups": groups, "input": draw.reals(*samples, groups * ins, *image)}
    layer["bias"] = draw.reals(groups * outs)
    if "Map" in operator:
        rows = draw.size()
        table = np.stack([draw.indices(ins, rows), draw.indices(outs, rows)], 1)
        layer |= {"nInputPlane": ins, "nOutputPlane": outs, "connTable": table.astype(draw.dtype)}
        return layer | {"weight": draw.reals(rows, *kernel)}
    if "DepthWise" in operator:
        layer["bias"] = draw.reals(outs, ins)
    planes = (groups * ins, outs) if "Full" in operator else (groups * outs, ins)
    layer["weight"] = layer["kernel"] = draw.reals(*planes, *kernel)
    layer |= {"srow": scalars.get("dH"), "scol": scalars["dW"], "beta": 0.0, "alpha": 0.5}
    return layer | {"vf": draw.pick("V", "F"), "xc": draw.pick("X", "C")}


def local(draw, operator):
    letters = letters_of(operator)
    layer, image, kernel = window(draw, operator, letters)
    ins, outs = draw.sizes(2)
    out = []
    for letter, n, k in zip(letters, image, kernel, strict=True):
        pad = layer["pad" + letter]
        end = layer["padEnd" + letter] = draw.pick(pad, pad, pad + 1, max(k - n - pad, 0))
        out.append((n + pad + end - k) // layer["d" + letter] + 1)
    first = layer["featFirst"] = letters != "W" or draw.chance(0.5)
    layer["input"] = draw.reals(*draw.samples(), *((ins, *image) if first else (*image, ins)))
    layer["bias"] = draw.reals(*((outs, *out) if first else (*out, outs)))
    return layer | {"weight": draw.reals(*out, outs, ins, *kernel)}


def temporal(draw, operator):
    scalars, (frames,), (k,) = window(draw, operator, "W")
    groups = draw.pick(1, 1, 2) if operator == "TemporalConvolution" else 1
    features, outs = (groups * size for size in draw.sizes(2))
    frames += draw.pick(0, 0, 0, 300)
    first = "Row" in operator and draw.chance(0.5)
    shape = (features, frames) if first else (frames, features)
    layer = scalars | {"input": draw.reals(*draw.samples(), *shape), "featFirst": first}
    if operator == "TemporalConvolution":
        weight = draw.reals(outs, k * features // groups)
    else:
        weight = draw.reals(features, 1, k) if "Row" in operator else draw.reals(features)
    return layer | {"weight": weight, "bias": draw.reals(len(weight)), "groups": groups}


def pooling(draw, operator):
    scalars, image, _ = window(draw, operator, letters_of(operator))
    samples, planes = [] if operator == "unfolded" else draw.samples(), draw.size()
    layer = scalars | {"input": draw.reals(*samples, planes, *image)}
    return layer | {"weight": draw.reals(planes), "bias": draw.reals(planes)}


def resizing(draw, operator):
    letters = "HWT" if "VolumetricFractional" in operator else letters_of(operator)
    samples = [draw.batch] if "linear" in operator.lower() else draw.samples()
    planes, image, out = draw.size(), draw.sizes(len(letters)), draw.sizes(len(letters))
    layer = {"scale_factor": draw.pick(1, 2, 2, 3, 4, 5, 9)}
    words = {"T": "Depth", "H": "Height", "W": "Width"}
    sides = {"T": ("pfront", "pback"), "H": ("ptop", "pbottom", "pad_t", "pad_b")}
    for axis, letter in enumerate(letters):
        pool = layer["poolSize" + letter] = draw.pick(1, 2, 2, 3, 5)
        if "Fractional" in operator:
            image[axis] += out[axis] + pool - 1
        n, word = image[axis], words[letter]
        names = ("o" + letter, "o" + word.lower(), "output" + letter, "output" + word)
        layer |= dict.fromkeys(names, out[axis]) | {"input" + word: n}
        most = min(n - 1, 40) if "Reflection" in operator else 20
        for side in sides.get(letter, ("pleft", "pright", "pad_l", "pad_r")):
            layer[side] = draw.random.randint(-min(n // 2, 9), most)
    layer["input"] = draw.reals(*samples, planes, *image)
    layer["indices"] = draw.indices(math.prod(out), *layer["input"].shape)
    layer["randomSamples"] = draw.reals(draw.batch, planes, len(letters), low=0, high=1)
    if "Sampler" in operator:
        reach = draw.pick(0.1, 1, 1.2, 4, 1e30)
        layer["grid"] = draw.reals(draw.batch, *out, len(letters), low=-reach, high=reach)
        layer["padding_mode"] = draw.pick("zeros", "border", "reflection")
        layer["mode"] = draw.pick("bilinear", "nearest", *["bicubic"] * (len(letters) == 2))
        layer["coordinates"] = draw.pick("normalized", "pixels")
        layer["fill"] = draw.pick(0, 2.5) * (layer["padding_mode"] == "zeros")
        layer["gradients"] = draw.pick("both", "input", "grid")
    return layer


def feature_pooling(draw, operator):
    width, samples = draw.random.randint(2, 16), draw.samples()
    x = draw.reals(*samples, width - 1 + draw.size(), *draw.sizes(draw.pick(0, 1, 2)), low=0.1)
    layer = {"input": x, "width": width, "stride": draw.pick(1, 2, 3, 4)}
    return layer | {"power": draw.pick(1, 2, 2.5, 3), "batchMode": bool(samples)}


def normalization(draw, operator):
    planes = draw.size()
    layer = {"input": draw.reals(draw.batch, planes, *draw.sizes(draw.pick(0, 1, 2, 3)))}
    names = ("weight", "bias", "running_mean", "running_var")
    return layer | {name: draw.reals(planes, low=0.5) for name in names}


def response_normalization(draw, operator):
    x = draw.reals(*draw.samples(), *draw.sizes(3))
    return {"input": x, "size": draw.size(), "alpha": 0.5, "beta": draw.pick(0.5, 0.75, 1.3)}


def linear(draw, operator):
    ins, outs = draw.length(), draw.length()
    x = draw.reals(*draw.samples(), ins)
    return {"input": x, "weight": draw.reals(outs, ins), "bias": draw.reals(outs)}


def cell(draw, operator):
    samples, width = draw.samples(), draw.length()
    gates = width * (3 if operator == "GRUFused" else 4)
    layer = {name: draw.reals(*samples, gates) for name in ("input", "hidden", "storage")}
    layer |= {name: draw.reals(*samples, width) for name in ("hx", "cell", "cx", "cy")}
    return layer | {name: draw.reals(gates) for name in ("bias1", "bias2")}


def classes(draw, operator):
    count, image = draw.length(), draw.sizes(2) if "Spatial" in operator else []
    x = draw.reals(*([draw.batch] if image else draw.samples()), count, *image)
    target = draw.indices(count, draw.batch, *image)
    if "MultiLabel" in operator:
        target = draw.indices(count + 1, *x.shape) - 1
    layer = {"input": x, "target": target, "weights": draw.reals(count, low=0.1)}
    return layer | {"p": draw.pick(1, 2), "ignore_index": draw.pick(-100, 0)}


def sparse(draw, operator):
    ins, outs, batch = draw.length(), draw.size(), draw.batch
    entries = draw.length() if batch else 0
    layer = {"bias": draw.reals(outs), "learningRate": 0.1, "weightDecay": draw.pick(0, 0.1)}
    keys, values = draw.indices(ins, entries), draw.reals(entries)
    owners = draw.indices(max(batch, 1), entries)
    if operator == "LookupTable":
        x = draw.indices(ins, *draw.samples(), draw.size())
        layer |= {"input": x, "output": draw.reals(*x.shape, outs), "idx": keys, "maxNorm": 1.0}
        return layer | {"weight": draw.reals(ins, outs), "normType": draw.pick(1, 2, 3.5)}
    if operator == "IndexLinear":
        sizes, extra = np.bincount(owners, minlength=batch), draw.pick(0, 4)
        layer |= {"keys": keys, "runningKeys": keys, "values": values, "sizes": sizes}
        return layer | {"cumSumSizes": sizes.cumsum(), "weight": draw.reals(ins, extra + outs)}
    x = np.stack([owners, keys, values], 1).astype(draw.dtype)
    shape = (batch, draw.size())
    pairs = np.stack([draw.indices(ins, *shape), draw.reals(*shape)], 2).astype(draw.dtype)
    layer |= {"input": x, "lastInput": x, "legacy": {"input": pairs, "lastInput": pairs}}
    return layer | {"output": draw.reals(batch, outs), "weight": draw.reals(outs, ins)}


def elementwise(draw, operator):
    shape = [*draw.samples(), draw.length(), *draw.sizes(draw.pick(0, 0, 1, 2))]
    dim = draw.random.randrange(len(shape))
    if operator == "GatedLinear":
        shape[dim] *= 2
    limits = {"low": 0.01, "high": 0.99} if re.search("BCE|KLDiv|Sqrt", operator) else {}
    layer = {name: draw.reals(*shape, **limits) for name in ("input", "target", "weights")}
    planes = draw.pick(0, shape[len(shape) > 1])
    return layer | {"dim": dim, "weight": draw.reals(planes or 1), "nOutputPlane": planes}


FAMILIES = {
    "Local": local,
    "^Temporal": temporal,
    "Convolution|conv2D": convolution,
    "FeatureLP": feature_pooling,
    "Adaptive|Fractional|Unpooling|Padding|UpSampling|Sampler": resizing,
    "Pooling|SubSampling|unfolded": pooling,
    "BatchNormalization": normalization,
    "LRN": response_normalization,
    "^Linear": linear,
    "Fused": cell,
    "NLL|Multi": classes,
    "Lookup|Sparse|Index": sparse,
    "": elementwise,
}


def draw_layer(draw, operator):
    family = next(family for pattern, family in FAMILIES.items() if re.search(pattern, operator))
    return family(draw, operator)
