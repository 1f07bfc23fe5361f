"""Writes a Torch7 network as an ONNX model, or as a plain Torch7 file.

The name of OUTPUT decides which. An ONNX model needs --input, an example of the input's shape.
"""

import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import thnn_cy

from .._loading import has_onnx_name
from . import common

if TYPE_CHECKING:
    from ..nn import Module

DTYPES = "float32", "float64", "uint8", "int32", "int64"
# Torch7's files have no one ending, but these belong to formats that cannot be written.
PYTORCH_SUFFIXES = {"pt", "pt2", "pth", "ckpt", "safetensors", "torchscript"}
OTHER_SUFFIXES = {
    *("caffemodel", "engine", "gguf", "h5", "hdf5", "json", "keras", "mlmodel", "mlpackage", "mnn"),
    *("npy", "npz", "ort", "param", "pb", "pickle", "pkl", "tflite", "xml"),
}


def typed_shape(text: str) -> tuple[tuple[int, ...], str]:
    sizes, colon, dtype = text.partition(":")
    if colon and dtype not in DTYPES:
        raise ArgumentTypeError(f"{dtype!r} is not one of {', '.join(DTYPES)}")
    return common.shape(sizes), dtype


def add_options(parser: ArgumentParser) -> None:
    common.add_model(parser, "a Torch7 file or a thnets folder")
    parser.add_argument("output", metavar="OUTPUT", help="the file to write, such as model.onnx")
    parser.add_argument(
        "--input",
        type=typed_shape,
        action="append",
        metavar="SHAPE[:DTYPE]",
        help="such as 1x3x224x224 or 1x20:int64; repeat it for several inputs",
    )
    parser.add_argument("--float", action="store_true", help="convert float64 weights to float32")


def example(net: "Module", inputs: list[tuple[tuple[int, ...], str]]) -> Any:
    """A network that starts by looking up its one input takes integers."""
    from ..nn import LookupTable

    first = next(layer for layer in net.listModules() if not layer.modules)
    default = np.int64 if isinstance(first, LookupTable) and len(inputs) == 1 else net._dtype()
    arrays = [np.broadcast_to(np.zeros((), dtype or default), shape) for shape, dtype in inputs]
    return arrays if arrays[1:] else arrays[0]


def run(options: Namespace) -> None:
    suffix = common.suffix(Path(options.output))
    if suffix in PYTORCH_SUFFIXES | OTHER_SUFFIXES:
        hint = "; thnn_cy.torch.to_module makes a PyTorch module" * (suffix in PYTORCH_SUFFIXES)
        raise ValueError(f"cannot write a .{suffix} file, only .onnx and .t7{hint}")
    if has_onnx_name(options.output) != bool(options.input):
        raise ValueError(
            "--input is only for an ONNX model, whose name ends in .onnx"
            if options.input
            else "an ONNX model needs the shape of an input, such as --input 1x3x224x224"
        )
    net = common.load(options)
    if common.is_model(net):
        raise ValueError(f"{options.model} is an ONNX model, and only Torch7 networks convert")
    if os.path.exists(options.output) and os.path.samefile(options.model, options.output):
        raise ValueError(f"{options.output} would replace the file that it comes from")
    net = net.float() if options.float else net
    try:
        thnn_cy.save(net, options.output, example=options.input and example(net, options.input))
    except (*common.REFUSALS, ImportError) as error:
        raise ValueError(str(error)) from None
    if suffix not in ("onnx", "t7"):
        print(f"wrote {options.output} as a Torch7 file", file=sys.stderr)
