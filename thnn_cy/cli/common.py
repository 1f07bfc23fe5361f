"""What the commands share. `thnn_cy.nn` is imported only once a command runs."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

import thnn_cy

if TYPE_CHECKING:
    from ..nn import Module
    from ..onnx import Model, TensorInfo

# What a layer raises for an input that does not suit it.
REFUSALS = ValueError, TypeError, LookupError, RuntimeError, ArithmeticError, AttributeError


def add_model(
    parser: ArgumentParser, about: str = "an ONNX model, a Torch7 file or a thnets folder"
) -> None:
    parser.add_argument("model", metavar="MODEL", help=about)
    parser.add_argument("--key", help="which network of a checkpoint to use")


def load(options: Namespace, outputs: Sequence[str] | None = None) -> "Module":
    try:
        return thnn_cy.load(options.model, options.key, outputs=outputs)
    except (ValueError, ImportError) as error:
        raise ValueError(str(error).replace("with key=:", "with --key:")) from None


def explained(error: Exception) -> str:
    """An error's message. The system's is given as other commands give it, without its number."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def is_model(net: "Module") -> TypeGuard["Model"]:
    from ..onnx import Model

    return isinstance(net, Model)


def dtype_of(info: "TensorInfo") -> np.dtype[Any]:
    return np.dtype(np.float32) if info.dtype is None else info.dtype


def shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[1-9]\d{0,8}([x,][1-9]\d{0,8})*", text):
        raise ArgumentTypeError(f"{text!r} is not positive sizes joined by x, such as 224x224")
    return tuple(map(int, re.split("[x,]", text)))


def suffix(path: Path) -> str:
    return path.suffix[1:].lower()


@contextmanager
def watching(
    layers: Sequence["Module"], report: Callable[["Module", Any, Any, float], None]
) -> Iterator[None]:
    """Calls `report(layer, input, output, seconds)` each time that one of `layers` runs."""

    def watched(layer: "Module", input: Any) -> Any:
        start = perf_counter()
        output = type(layer)._run(layer, input)
        report(layer, input, output, perf_counter() - start)
        return output

    for layer in layers:
        vars(layer)["_run"] = partial(watched, layer)
    try:
        yield
    finally:
        for layer in layers:
            vars(layer).pop("_run", None)


def joined(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def outline(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(outline, value))}]"
    return joined(np.shape(value))
