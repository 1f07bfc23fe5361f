"""The convolutions that are not among the headline workloads, and Linear."""

import math

from thnn_cy._workloads.case import Case, per_axis, positions

from . import Shape, case


def convolution(
    operator: str,
    shape: Shape,
    planes: int,
    kernel: int,
    stride: int = 1,
    pad: int = 0,
    dilation: int = 1,
    groups: int = 1,
) -> Case:
    size, full = shape[2:], "Full" in operator
    axes = "THW"[-len(size) :]
    first, second = (shape[1], planes) if full else (planes, shape[1])
    weight = (first, second // groups, *[kernel] * len(size))
    out = size if full else [positions(n, kernel, stride, pad, dilation) for n in size]
    # THNN calls the padding p in most of its 3-D operators.
    pad_name = "pad" if len(size) == 2 or operator == "VolumetricDilatedConvolution" else "p"
    scalars = per_axis(axes, d=stride, **{pad_name: pad})
    if dilation > 1:
        scalars |= per_axis(axes, dilation=dilation)
    note = f"o{planes} k{kernel} s{stride}" + f" d{dilation}" * (dilation > 1)
    return case(
        operator,
        shape,
        note + f" g{groups}" * (groups > 1),
        flops=2 * shape[0] * math.prod(out) * math.prod(weight),
        weight=weight,
        bias=(planes,),
        groups=groups,
        **scalars,  # type: ignore[arg-type]
    )


def depthwise(shape: Shape, kernel: int, stride: int = 1) -> Case:
    return case(
        "SpatialDepthWiseConvolution",
        shape,
        f"k{kernel} s{stride}",
        flops=2 * math.prod(shape) * (kernel / stride) ** 2,
        weight=(1, shape[1], kernel, kernel),
        bias=(1, shape[1]),
        **per_axis("HW", d=stride, pad=kernel // 2),  # type: ignore[arg-type]
    )


def temporal(shape: Shape, planes: int, kernel: int) -> Case:
    flops = 2 * shape[0] * positions(shape[1], kernel, 1) * planes * kernel * shape[2]
    weight, note = (planes, kernel * shape[2]), f"o{planes} k{kernel}"
    return case("TemporalConvolution", shape, note, flops=flops, weight=weight, bias=(planes,))


def rows(shape: Shape, kernel: int, first: bool) -> Case:
    features = shape[1 if first else 2]
    return case(
        "TemporalRowConvolution",
        shape,
        f"k{kernel}" + " featFirst" * first,
        flops=2 * math.prod(shape) * kernel,
        weight=(features, 1, kernel),
        bias=(features,),
        featFirst=first,
    )


def linear(batch: int, inputs: int, outputs: int) -> Case:
    shape, weight, flops = (batch, inputs), (outputs, inputs), 2 * batch * inputs * outputs
    return case("Linear", shape, f"o{outputs}", flops=flops, weight=weight, bias=(outputs,))


CASES = [
    convolution("SpatialConvolutionMM", (1, 128, 28, 28), 128, 3, pad=1, groups=32),
    convolution("SpatialConvolutionMM", (8, 256, 28, 28), 256, 3, pad=1, groups=32),
    convolution("SpatialConvolutionMM", (8, 96, 27, 27), 256, 5, pad=2, groups=2),
    convolution("SpatialDilatedConvolution", (1, 16, 32, 32), 16, 3, pad=2, dilation=2),
    convolution("SpatialDilatedConvolution", (4, 64, 56, 56), 64, 3, pad=2, dilation=2),
    convolution("SpatialDilatedConvolution", (2, 256, 48, 48), 256, 3, pad=4, dilation=4),
    convolution("SpatialFullConvolution", (1, 16, 16, 16), 8, 4, 2, 1),
    convolution("SpatialFullConvolution", (8, 64, 32, 32), 3, 4, 2, 1),
    convolution("SpatialFullConvolution", (8, 256, 16, 16), 128, 4, 2, 1),
    convolution("SpatialFullDilatedConvolution", (1, 16, 16, 16), 16, 3, 1, 2, 2),
    convolution("SpatialFullDilatedConvolution", (4, 64, 28, 28), 32, 3, 2, 2, 2),
    convolution("SpatialFullDilatedConvolution", (4, 128, 48, 48), 128, 3, 1, 2, 2),
    convolution("VolumetricConvolution", (1, 8, 8, 16, 16), 8, 3, pad=1),
    convolution("VolumetricConvolution", (2, 3, 16, 56, 56), 32, 3, pad=1),
    convolution("VolumetricConvolution", (2, 64, 8, 28, 28), 64, 3, pad=1),
    convolution("VolumetricConvolutionMM", (1, 4, 8, 12, 12), 16, 2),
    convolution("VolumetricConvolutionMM", (2, 32, 16, 32, 32), 64, 3, 2, 1),
    convolution("VolumetricConvolutionMM", (1, 32, 32, 32, 32), 32, 3, pad=1),
    convolution("VolumetricDilatedConvolution", (1, 8, 8, 16, 16), 8, 3, pad=2, dilation=2),
    convolution("VolumetricDilatedConvolution", (1, 16, 16, 32, 32), 16, 3, pad=2, dilation=2),
    convolution("VolumetricDilatedConvolution", (1, 64, 16, 32, 32), 64, 3, pad=2, dilation=2),
    convolution("VolumetricFullConvolution", (1, 16, 4, 8, 8), 8, 2, 2),
    convolution("VolumetricFullConvolution", (2, 64, 16, 16, 16), 32, 2, 2),
    convolution("VolumetricFullConvolution", (2, 64, 8, 16, 16), 64, 4, 2, 1),
    convolution("VolumetricFullDilatedConvolution", (1, 8, 4, 8, 8), 8, 3, 1, 2, 2),
    convolution("VolumetricFullDilatedConvolution", (1, 32, 8, 16, 16), 16, 3, 2, 2, 2),
    convolution("VolumetricFullDilatedConvolution", (1, 32, 16, 32, 32), 32, 3, 1, 2, 2),
    depthwise((1, 512, 14, 14), 3),
    depthwise((8, 96, 56, 56), 7),
    depthwise((8, 64, 112, 112), 3, 2),
    depthwise((16, 128, 56, 56), 3),
    temporal((1, 100, 32), 32, 3),
    temporal((16, 200, 128), 128, 3),
    temporal((16, 500, 256), 256, 5),
    rows((1, 100, 32), 3, first=False),
    rows((16, 500, 256), 5, first=False),
    rows((16, 256, 1000), 15, first=True),
    linear(1, 4096, 1000),
    linear(8, 256, 128),
    linear(64, 1024, 1024),
    linear(1024, 1024, 1024),
]
