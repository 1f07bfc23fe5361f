"""The poolings, unpoolings and SpatialSubSampling."""

import math
from typing import Any

import numpy as np

from thnn_cy._workloads.case import Array, Case, describe, per_axis

from . import Shape, case

# shape, kernel, stride, padding
IMAGES = [
    ((4, 6, 28, 28), 2, 2, 0),
    ((8, 256, 14, 14), 3, 1, 1),
    ((16, 256, 13, 13), 3, 2, 0),
    ((8, 64, 112, 112), 3, 2, 1),
    ((32, 128, 56, 56), 2, 2, 0),
]
VOLUMES = [
    ((1, 8, 8, 16, 16), 2, 2, 0),
    ((2, 32, 8, 28, 28), 3, 1, 1),
    ((2, 64, 16, 56, 56), 2, 2, 0),
]
WHOLE_IMAGE, WHOLE_VOLUME = ((16, 1024, 7, 7), 7, 1, 0), ((4, 512, 7, 7, 7), 7, 1, 0)
# shape, outputs on each axis
ADAPTIVE = [
    ((4, 16, 10, 10), 4),
    ((16, 256, 13, 13), 6),
    ((32, 2048, 7, 7), 1),
    ((8, 96, 56, 56), 1),
    ((8, 64, 112, 112), 24),
]
VALUES_ONLY: dict[str, Any] = {"passes": ("forward",), "with_indices": False}


def window(shape: Shape, k: int, stride: int, pad: int, pad_name: str = "pad") -> dict[str, Any]:
    return per_axis("THW"[5 - len(shape) :], k=k, d=stride, **{pad_name: pad})


def sliding(operator: str, shape: Shape, k: int, stride: int, pad: int, **more: Any) -> Case:
    sizes = window(shape, k, stride, pad, "p" if operator == "VolumetricMaxPooling" else "pad")
    note = describe((), k=k, s=stride, p=pad).strip() + " values" * ("with_indices" in more)
    return case(operator, shape, note, **sizes, **more)


def fractional(operator: str, shape: Shape, *out: int) -> Case:
    letters = "HWT"[: len(out)]
    sizes: dict[str, Any] = {f"output{axis}": n for axis, n in zip(letters, out, strict=True)}
    sizes |= per_axis(letters, poolSize=2)

    def samples(rng: np.random.Generator) -> Array:
        """PyTorch rounds in float32, so these keep every window's start clear of a tie."""
        return (rng.integers(64, size=(*shape[:2], len(out))) + 0.37) / 64

    return case(operator, shape, f"to {describe(out)}", randomSamples=samples, **sizes)


def unpooling(operator: str, shape: Shape, *names: str) -> Case:
    """Undoes a max pooling with kernel and stride 2."""
    size = [2 * length for length in shape[2:]]

    def indices(rng: np.random.Generator) -> Array:
        corners = np.indices(shape[2:])
        chosen = [2 * corner + rng.integers(2, size=shape) for corner in corners]
        return np.asarray(np.ravel_multi_index(chosen, size))

    sizes: dict[str, Any] = dict(zip(names, size, strict=True))
    return case(operator, shape, indices=indices, **sizes)


def norms(shape: Shape, power: float, width: int, stride: int) -> Case:
    return case(
        "FeatureLPPooling",
        shape,
        f"p{power} k{width} s{stride}",
        input=lambda rng: rng.random(math.prod(shape), np.float32).reshape(shape) + 0.1,
        unread=(),
        power=power,
        width=width,
        stride=stride,
        batchMode=True,
    )


CASES = [
    *(sliding("SpatialMaxPooling", *each) for each in IMAGES),
    *(sliding("SpatialMaxPooling", *each, **VALUES_ONLY) for each in IMAGES),
    *(
        sliding("SpatialDilatedMaxPooling", shape, 3, stride, 1, dilationH=2, dilationW=2)
        for shape, stride in [((4, 6, 28, 28), 1), ((8, 128, 28, 28), 1), ((8, 64, 112, 112), 2)]
    ),
    *(sliding("VolumetricMaxPooling", *each) for each in VOLUMES),
    *(
        case("TemporalMaxPooling", shape, f"k{kernel} s{stride}", kW=kernel, dW=stride)
        for shape, kernel, stride in [
            ((2, 100, 64), 2, 2),
            ((64, 100, 128), 100, 1),
            ((8, 500, 128), 3, 2),
            ((16, 2000, 256), 4, 4),
        ]
    ),
    *(sliding("SpatialAveragePooling", *each) for each in [*IMAGES, WHOLE_IMAGE]),
    *(sliding("VolumetricAveragePooling", *each) for each in [*VOLUMES, WHOLE_VOLUME]),
    *(
        case(operator, shape, f"to {out}x{out}", owidth=out, oheight=out)
        for operator in ("SpatialAdaptiveAveragePooling", "SpatialAdaptiveMaxPooling")
        for shape, out in ADAPTIVE
    ),
    fractional("SpatialFractionalMaxPooling", (4, 6, 28, 28), 20, 20),
    fractional("SpatialFractionalMaxPooling", (16, 128, 17, 17), 12, 12),
    fractional("SpatialFractionalMaxPooling", (8, 64, 94, 94), 66, 66),
    fractional("VolumetricFractionalMaxPooling", (1, 8, 8, 16, 16), 5, 11, 11),
    fractional("VolumetricFractionalMaxPooling", (2, 32, 8, 28, 28), 5, 20, 20),
    fractional("VolumetricFractionalMaxPooling", (2, 64, 16, 56, 56), 11, 40, 40),
    *(
        unpooling("SpatialMaxUnpooling", shape, "oheight", "owidth")
        for shape in [(4, 6, 14, 14), (8, 128, 14, 14), (8, 64, 56, 56)]
    ),
    *(
        unpooling("VolumetricMaxUnpooling", shape, "oT", "oH", "oW")
        for shape in [(1, 8, 4, 8, 8), (2, 32, 4, 14, 14), (2, 64, 8, 28, 28)]
    ),
    *(
        sliding("SpatialSubSampling", shape, k, stride, 0, weight=shape[1:2], bias=shape[1:2])
        for shape, k, stride, _ in IMAGES[::2]
    ),
    norms((16, 256), 2, 4, 2),
    norms((8, 64, 28, 28), 3, 5, 1),
    norms((8, 128, 56, 56), 2, 2, 2),
]
